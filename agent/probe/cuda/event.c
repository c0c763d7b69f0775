#include "agent/probe/cuda/event.h"

#include "agent/probe/capture.h"
#include "agent/probe/cuda/gaps.h"
#include "agent/probe/cuda/late_work.h"
#include "base/clock.h"

/* No host has been up for 31 years, so a larger timestamp must be Unix time, CUPTI's default. */
#define LATEST_RAW_NS UINT64_C(1000000000000000000)

/* Far more than the error with which CUPTI converts the GPU's times. */
#define CLOCK_MARGIN_NS (10 * NS_PER_S)

/* When CUPTI was last switched back to the probe's clock, or 0. Relaxed: it guards no data. */
static _Atomic int64_t clock_restored_ns;

void cupti_event_note_clock_change(void)
{
    STORE_RELAXED(clock_restored_ns, clock_now_ns());
}

bool cupti_event_is_time(uint64_t time_ns)
{
    int64_t restored_ns = LOAD_RELAXED(clock_restored_ns);

    if (!time_ns || time_ns > LATEST_RAW_NS)
        return false;
    /* Kineto's clock counts CPU cycles, and no fixed limit separates those values from ours. */
    return !restored_ns || ((int64_t)time_ns > restored_ns - CLOCK_MARGIN_NS &&
                            (int64_t)time_ns < clock_now_ns() + CLOCK_MARGIN_NS);
}

/* CUPTI leaves the times 0 if it had no memory for timing, or if the work had not finished. */
static bool has_times(uint64_t start_ns, uint64_t end_ns)
{
    return start_ns != 0 && start_ns <= end_ns;
}

static bool admit(const struct label *name, uint64_t start_ns, uint64_t end_ns)
{
    if (!has_times(start_ns, end_ns)) {
        cupti_gap_take_untimed(NULL);
        return false;
    }
    if (!cupti_event_is_time(start_ns) || !cupti_event_is_time(end_ns)) {
        recorder_count_lost(1);
        NOTE_ONCE("GPU events are missing: CUPTI timed them on its own clock or another tool's, as "
                  "it can when that tool has used it before; run one tool at a time");
        return false;
    }
    if (!name)
        recorder_count_lost(1);
    return name;
}

void cupti_event_slice(enum category category, struct label *name, uint64_t start_ns,
                       uint64_t end_ns, const struct fields *fields)
{
    if (admit(name, start_ns, end_ns))
        recorder_slice(category, name, (int64_t)start_ns, (int64_t)end_ns, fields);
}

void cupti_event_mark(enum category category, struct label *name, uint64_t time_ns,
                      const struct fields *fields)
{
    if (admit(name, time_ns, time_ns))
        recorder_mark(category, name, (int64_t)time_ns, fields);
}

void cupti_event_work(enum category category, struct label *name, uint64_t start_ns,
                      uint64_t end_ns, const struct fields *fields)
{
    if (!has_times(start_ns, end_ns)) {
        cupti_gap_take_untimed(fields);
        return;
    }
    if (!admit(name, start_ns, end_ns))
        return;
    cupti_gap_see_work(fields, (int64_t)start_ns);
    if (capture_needs_call((int64_t)start_ns, fields->value[FIELD_CORRELATION]))
        late_work_hold(category, name, (int64_t)start_ns, (int64_t)end_ns, fields);
    else
        recorder_slice(category, name, (int64_t)start_ns, (int64_t)end_ns, fields);
}

struct label *cupti_event_cache_name(_Atomic(struct label *) *slot, const char *text)
{
    static struct label_quota unlimited = {.limit_bytes = SIZE_MAX};
    struct label *label = label_intern(text, &unlimited);

    atomic_store_explicit(slot, label, memory_order_release);
    return label;
}
