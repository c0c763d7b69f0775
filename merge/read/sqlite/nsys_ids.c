/* Maps the global ids of Nsight Systems to the processes and threads of the import. */
#include "base/hash.h"
#include "merge/read/sqlite/nsys.h"

size_t nsys_process(struct nsys *nsys, int64_t global_id)
{
    size_t at = import_process(nsys->import, (uint64_t)global_id >> NSYS_THREAD_BITS);
    struct import_process *process = &nsys->import->processes.items[at];

    process->pid = global_id >> NSYS_THREAD_BITS & NSYS_ID_MASK;
    process->host = nsys->host;
    return at;
}

uint32_t nsys_thread(struct nsys *nsys, int64_t global_id, const char *track)
{
    struct import *import = nsys->import;
    uint64_t key = track ? hash_pair((uint64_t)global_id, hash_string(track)) : (uint64_t)global_id;
    const struct map_slot *known = map_find(&nsys->threads, key);

    if (known)
        return (uint32_t)known->number;
    uint64_t named = map_get(&nsys->thread_names, (uint64_t)global_id);
    const char *name = named ? trace_name(import->trace, named) : "thread";
    long long tid = global_id & NSYS_ID_MASK;
    uint32_t label;

    if (!track)
        label = import_namef(import, "%s %lld", name, tid);
    else
        label =
            tid ? import_namef(import, "%s %lld %s", name, tid, track) : import_name(import, track);
    uint32_t thread = import_thread(import, nsys_process(nsys, global_id), 0, label);

    import_map_set(import, &nsys->threads, key, thread);
    return thread;
}
