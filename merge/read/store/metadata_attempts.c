/* Gives all nodes of an elastic job the same attempt numbers. A node that joins late counts from 0,
 * while the others have already restarted. Its first workers are assigned to the first attempt that
 * has their world size and does not have their ranks yet. */
#include <stdlib.h>

#include "merge/read/store/metadata.h"

struct launcher_worker {
    struct meta_process *process;
    int64_t launched_ns; /* when its launcher's first worker started, by the wall clock */
};

struct attempts {
    struct map sizes; /* world sizes, by attempt */
    struct map taken; /* the set of (attempt, rank) */
};

static int64_t started_unix_ns(const struct meta_process *process)
{
    const struct clock_pair *anchor = &process->stream->clock->anchor;

    /* Unsigned arithmetic, since a damaged store may hold any numbers. */
    return (int64_t)((uint64_t)process->info.started_ns - (uint64_t)anchor->raw_ns +
                     (uint64_t)anchor->unix_ns);
}

static int compare_workers(const void *left, const void *right)
{
    const struct launcher_worker *a = left, *b = right;
    const Ct__Process *x = &a->process->info, *y = &b->process->info;

    if (a->launched_ns != b->launched_ns)
        return COMPARE(a->launched_ns, b->launched_ns);
    if (x->launch != y->launch)
        return COMPARE(x->launch, y->launch);
    return x->attempt != y->attempt ? COMPARE(x->attempt, y->attempt) : COMPARE(x->id, y->id);
}

/* Returns the end of the workers that have the same launcher as the first. */
static struct launcher_worker *end_of_launch(struct launcher_worker *first,
                                             const struct launcher_worker *end)
{
    struct launcher_worker *at = first;

    while (at < end && at->process->info.launch == first->process->info.launch)
        at++;
    return at;
}

/* Sorts the launchers by when they started, and each one's workers by attempt. */
static void sort_by_launch(struct launcher_worker *workers, size_t count)
{
    array_sort(workers, count, sizeof(*workers), compare_workers);
    for (struct launcher_worker *first = workers, *end; first < workers + count; first = end) {
        int64_t earliest_ns = INT64_MAX;

        end = end_of_launch(first, workers + count);
        for (const struct launcher_worker *each = first; each < end; each++)
            earliest_ns = MIN(earliest_ns, started_unix_ns(each->process));
        for (struct launcher_worker *each = first; each < end; each++)
            each->launched_ns = earliest_ns;
    }
    array_sort(workers, count, sizeof(*workers), compare_workers);
}

static bool has_room(const struct attempts *attempts, uint32_t attempt, const Ct__Process *info)
{
    const struct map_slot *size = map_find(&attempts->sizes, attempt);

    return !size || (size->number == info->size &&
                     !map_find(&attempts->taken, hash_pair(attempt, (uint64_t)info->rank)));
}

/* Shifts the attempts of one launcher's workers by the least amount that makes its first fit. */
static bool shift_launch(struct attempts *attempts, const struct launcher_worker *first,
                         const struct launcher_worker *end)
{
    const Ct__Process *info = &first->process->info;
    uint32_t shift = 0;

    while (!has_room(attempts, info->attempt + shift, info))
        shift++;
    for (const struct launcher_worker *each = first; each < end; each++) {
        Ct__Process *process = &each->process->info;

        process->attempt += shift;
        if (!map_set(&attempts->sizes, process->attempt, process->size) ||
            !map_insert(&attempts->taken, hash_pair(process->attempt, (uint64_t)process->rank)))
            return false;
    }
    return true;
}

bool metadata_number_attempts(struct metadata *meta)
{
    ARRAY(struct launcher_worker) workers = {0};
    struct attempts attempts = {0};
    bool done = true;

    MAP_EACH (slot, &meta->processes) {
        struct meta_process *process = slot->pointer;
        const struct meta_launch *launch = launch_of(meta, process);

        if (launch && launch->info.is_launcher && process->info.rank >= 0)
            done = done && ARRAY_PUSH(workers, (struct launcher_worker){process, 0});
    }
    if (workers.count)
        sort_by_launch(workers.items, workers.count);
    for (size_t at = 0, end; done && at < workers.count; at = end) {
        end = (size_t)(end_of_launch(workers.items + at, ARRAY_END(workers)) - workers.items);
        done = shift_launch(&attempts, workers.items + at, workers.items + end);
    }
    free(workers.items);
    map_free(&attempts.sizes);
    map_free(&attempts.taken);
    return done;
}
