#include "agent/probe/cuda/correlation.h"

#include <stdatomic.h>

#include "base/clock.h"

#define ID_RANGE (INT64_C(1) << 32)

/* A call gets its id as it begins, so ids rise with time. Racing threads break that order by less
 * than this. */
#define RACE_NS (100 * NS_PER_MS)

/* A driver call may carry the id of a slow runtime call that encloses it, and so lag behind other
 * threads' ids by up to this many. */
#define MOST_IDS_DURING_CALL (INT64_C(1) << 20)

/* Acquire and release throughout: a thread that sees one value also sees those stored before it. */
static struct {
    _Atomic int64_t highest;
    _Atomic int64_t last_call_ns, last_call;
    /* The last wrap that went unrecorded. Work that began before wrap_ns has an id near
     * before_wrap, the highest id at that time. */
    _Atomic int64_t before_wrap, wrap_ns;
} ids;

#define LOAD_ACQUIRE(member) atomic_load_explicit(&ids.member, memory_order_acquire)

static void raise_to(_Atomic int64_t *word, int64_t value)
{
    int64_t seen = atomic_load_explicit(word, memory_order_acquire);

    while (seen < value && !atomic_compare_exchange_weak_explicit(
                               word, &seen, value, memory_order_release, memory_order_acquire))
        continue;
}

/* The 64-bit number closest to `known` that has `id` as its low bits. */
static int64_t nearest(int64_t known, uint32_t id)
{
    int64_t wide = known + (int32_t)(id - (uint32_t)known);

    return wide > 0 ? wide : id;
}

int64_t correlation_widen(uint32_t id, uint64_t start_ns)
{
    if (!id)
        return 0;
    if (start_ns && (int64_t)start_ns < LOAD_ACQUIRE(wrap_ns))
        return nearest(LOAD_ACQUIRE(before_wrap), id);
    int64_t wide = nearest(LOAD_ACQUIRE(highest), id);

    raise_to(&ids.highest, wide);
    return wide;
}

int64_t correlation_learn(uint32_t id, uint64_t start_ns, bool is_runtime_call)
{
    int64_t wide = correlation_widen(id, start_ns);
    int64_t behind = LOAD_ACQUIRE(last_call) - wide;
    int64_t race_end_ns = LOAD_ACQUIRE(last_call_ns) + RACE_NS;

    /* A later call with a lower id means that the ids wrapped, as they can during a long pause. */
    if (id && (int64_t)start_ns > race_end_ns &&
        behind >= (is_runtime_call ? 0 : MOST_IDS_DURING_CALL)) {
        raise_to(&ids.before_wrap, wide + behind);
        raise_to(&ids.wrap_ns, race_end_ns);
        wide += ID_RANGE;
        raise_to(&ids.highest, wide);
    }
    raise_to(&ids.last_call_ns, (int64_t)start_ns);
    raise_to(&ids.last_call, wide);
    return wide;
}

int64_t correlation_highest(void)
{
    return LOAD_ACQUIRE(highest);
}
