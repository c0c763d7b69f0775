/* Finds launchers that only seem to be ranks, because a Kubernetes operator has set RANK to the
 * pod's number. The probe recognises torchrun by its command line; any other launcher is found
 * here.
 *
 * The sign is a clash: a process that started other ranks has the same rank as one that was started
 * in that way. A rank that starts its own siblings causes no such clash. */
#include "merge/read/store/metadata.h"

struct process_families {
    struct map members; /* the set of (node, pid, rank) */
    /* All processes by (node, pid); the number is 1 if it started other ranks. */
    struct map by_pid;
    struct map started; /* the set of ranks whose parent has a different rank */
};

/* The key has no pod, so several processes can share it: pods on one node can have the same
 * pids. */
static uint64_t pid_key(const struct meta_process *process, uint32_t pid)
{
    return hash_pair((uintptr_t)process->stream, pid);
}

static uint64_t member_key(const struct meta_process *process, uint32_t pid)
{
    return hash_pair(pid_key(process, pid), (uint64_t)process->info.rank);
}

static bool is_ranked_by_pod(const struct metadata *meta, const struct meta_process *process)
{
    return !launch_of(meta, process) && process->info.rank >= 0 && !process->info.is_host;
}

/* Returns its parent's slot among the processes if the parent has a different rank, or else
 * NULL. */
static struct map_slot *find_starter(const struct process_families *families,
                                     const struct meta_process *process)
{
    if (map_find(&families->members, member_key(process, process->info.parent)))
        return NULL;
    return map_find(&families->by_pid, pid_key(process, process->info.parent));
}

static bool find_families(const struct metadata *meta, struct process_families *families)
{
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;

        if (is_ranked_by_pod(meta, process) &&
            !(map_insert(&families->members, member_key(process, process->info.pid)) &&
              map_insert(&families->by_pid, pid_key(process, process->info.pid))))
            return false;
    }
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;
        struct map_slot *starter =
            is_ranked_by_pod(meta, process) ? find_starter(families, process) : NULL;

        if (!starter)
            continue;
        starter->number = true;
        if (!map_insert(&families->started, (uint64_t)process->info.rank))
            return false;
    }
    return true;
}

static bool only_starts_others(const struct metadata *meta, const struct process_families *families,
                               const struct meta_process *process)
{
    return is_ranked_by_pod(meta, process) && !find_starter(families, process) &&
           map_find(&families->by_pid, pid_key(process, process->info.pid))->number;
}

bool metadata_unrank_launchers(struct metadata *meta)
{
    struct process_families families = {0};
    bool done = find_families(meta, &families), has_clash = false;

    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;

        has_clash |= done && only_starts_others(meta, &families, process) &&
                     map_find(&families.started, (uint64_t)process->info.rank);
    }
    MAP_EACH (slot, &meta->processes) {
        struct meta_process *process = slot->pointer;

        if (has_clash && only_starts_others(meta, &families, process))
            process->info.rank = -1;
    }
    map_free(&families.members);
    map_free(&families.by_pid);
    map_free(&families.started);
    return done;
}
