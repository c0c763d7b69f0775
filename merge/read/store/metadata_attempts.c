/* A node that joins an elastic job counts its attempts from 0, while the others have had some. Its
 * first workers belong to the first attempt that has their world size, and room for their ranks. */
#include <stdlib.h>

#include "base/hash.h"
#include "merge/read/store/metadata.h"

struct worker {
    struct metadata_process *process;
    int64_t launched_ns; /* when its launcher's first worker began, by the wall clock */
};

struct rounds {
    struct map sizes; /* by attempt */
    struct map taken; /* by attempt and rank */
};

static int64_t started_unix_ns(const struct metadata_process *process)
{
    const struct clock_pair *anchor = &process->stream->clock->anchor;

    /* Unsigned, since a store may hold any numbers. */
    return (int64_t)((uint64_t)process->told.started_ns - (uint64_t)anchor->raw_ns +
                     (uint64_t)anchor->unix_ns);
}

static int compare_workers(const void *left, const void *right)
{
    const struct worker *a = left, *b = right;
    const Ct__Process *x = &a->process->told, *y = &b->process->told;

    if (a->launched_ns != b->launched_ns)
        return COMPARE(a->launched_ns, b->launched_ns);
    if (x->launch != y->launch)
        return COMPARE(x->launch, y->launch);
    return x->attempt != y->attempt ? COMPARE(x->attempt, y->attempt) : COMPARE(x->id, y->id);
}

/* Returns the end of those that share the first one's launcher. */
static struct worker *end_of_launch(struct worker *first, const struct worker *end)
{
    struct worker *at = first;

    while (at < end && at->process->told.launch == first->process->told.launch)
        at++;
    return at;
}

static void sort_by_launch(struct worker *workers, size_t count)
{
    array_sort(workers, count, sizeof(*workers), compare_workers);
    for (struct worker *first = workers, *end; first < workers + count; first = end) {
        int64_t earliest_ns = INT64_MAX;

        end = end_of_launch(first, workers + count);
        for (const struct worker *each = first; each < end; each++)
            earliest_ns = MIN(earliest_ns, started_unix_ns(each->process));
        for (struct worker *each = first; each < end; each++)
            each->launched_ns = earliest_ns;
    }
    array_sort(workers, count, sizeof(*workers), compare_workers);
}

static bool has_room(const struct rounds *rounds, uint32_t attempt, const Ct__Process *told)
{
    const struct map_slot *size = map_find(&rounds->sizes, attempt);

    return !size || (size->number == told->size &&
                     !map_find(&rounds->taken, hash_pair(attempt, (uint64_t)told->rank)));
}

static bool place_launch(struct rounds *rounds, const struct worker *first,
                         const struct worker *end)
{
    const Ct__Process *told = &first->process->told;
    uint32_t shift = 0;

    while (!has_room(rounds, told->attempt + shift, told))
        shift++;
    for (const struct worker *each = first; each < end; each++) {
        Ct__Process *process = &each->process->told;

        process->attempt += shift;
        struct map_slot *size = map_insert(&rounds->sizes, process->attempt);
        if (!size ||
            !map_insert(&rounds->taken, hash_pair(process->attempt, (uint64_t)process->rank)))
            return false;
        size->number = process->size;
    }
    return true;
}

bool metadata_number_rounds(struct metadata *survey)
{
    ARRAY(struct worker) workers = {0};
    struct rounds rounds = {0};
    bool done = true;

    MAP_EACH (slot, &survey->processes) {
        struct metadata_process *process = slot->pointer;
        const struct metadata_launch *launch = map_pointer(&survey->launches, process->told.launch);

        if (launch && launch->told.is_launcher && process->told.rank >= 0)
            done = done && ARRAY_PUSH(workers, (struct worker){process, 0});
    }
    if (workers.count)
        sort_by_launch(workers.items, workers.count);
    for (size_t at = 0, end; done && at < workers.count; at = end) {
        end = (size_t)(end_of_launch(workers.items + at, ARRAY_END(workers)) - workers.items);
        done = place_launch(&rounds, workers.items + at, workers.items + end);
    }
    free(workers.items);
    map_free(&rounds.sizes);
    map_free(&rounds.taken);
    return done;
}
