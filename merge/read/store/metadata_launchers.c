/* A pod's operator may give its launcher the node's number as RANK. The probe knows torchrun by its
 * command line, and any other launcher shows here: a process that started other ranks has the same
 * rank as one that was started so. A rank that starts its own siblings causes no such clash. */
#include "base/hash.h"
#include "merge/read/store/metadata.h"

struct families {
    struct map members; /* by place and rank */
    struct map places;  /* of all processes; the number says that it started other ranks */
    struct map started; /* the ranks that were started by a process with another */
};

/* Several pods of a node can have the same pid. */
static uint64_t place_of(const struct metadata_process *process, uint32_t pid)
{
    return hash_pair((uintptr_t)process->stream, pid);
}

static uint64_t member_key(const struct metadata_process *process, uint32_t pid)
{
    return hash_pair(place_of(process, pid), (uint64_t)process->told.rank);
}

static bool is_ranked_by_pod(const struct metadata *survey, const struct metadata_process *process)
{
    const struct metadata_launch *launch = map_pointer(&survey->launches, process->told.launch);
    return !launch && process->told.rank >= 0 && !process->told.is_host;
}

/* Its parent's slot in `places`, if that has a rank and it is not the same. */
static struct map_slot *find_starter(const struct families *families,
                                     const struct metadata_process *process)
{
    if (map_find(&families->members, member_key(process, process->told.parent)))
        return NULL;
    return map_find(&families->places, place_of(process, process->told.parent));
}

static bool find_families(const struct metadata *survey, struct families *families)
{
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;

        if (is_ranked_by_pod(survey, process) &&
            !(map_insert(&families->members, member_key(process, process->told.pid)) &&
              map_insert(&families->places, place_of(process, process->told.pid))))
            return false;
    }
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;
        struct map_slot *starter =
            is_ranked_by_pod(survey, process) ? find_starter(families, process) : NULL;

        if (!starter)
            continue;
        starter->number = true;
        if (!map_insert(&families->started, (uint64_t)process->told.rank))
            return false;
    }
    return true;
}

static bool only_starts_others(const struct metadata *survey, const struct families *families,
                               const struct metadata_process *process)
{
    return is_ranked_by_pod(survey, process) && !find_starter(families, process) &&
           map_find(&families->places, place_of(process, process->told.pid))->number;
}

bool metadata_unrank_launchers(struct metadata *survey)
{
    struct families families = {0};
    bool done = find_families(survey, &families), has_clash = false;

    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;

        has_clash |= done && only_starts_others(survey, &families, process) &&
                     map_find(&families.started, (uint64_t)process->told.rank);
    }
    MAP_EACH (slot, &survey->processes) {
        struct metadata_process *process = slot->pointer;

        if (has_clash && only_starts_others(survey, &families, process))
            process->told.rank = -1;
    }
    map_free(&families.members);
    map_free(&families.places);
    map_free(&families.started);
    return done;
}
