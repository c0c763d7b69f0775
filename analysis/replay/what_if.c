#include "analysis/replay/what_if.h"

#include "analysis/steps/model.h"
#include "base/hash.h"

static uint64_t bits_of(double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

/* Returns 0 if no flag is set. */
static uint64_t hash_flags(const bool *flags, size_t count)
{
    return flags && memchr(flags, true, count) ? hash_bytes(flags, count) : 0;
}

static uint64_t hash_links(const struct what_if *change)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < CHANGE_MAX_LINKS; i++) {
        const struct link_change *link = &change->links[i];
        const uint64_t parts[] = {hash, (uint64_t)link->host, (uint64_t)link->peer, link->direction,
                                  bits_of(link->speed)};

        if (link->speed > 0)
            hash = hash_bytes(parts, sizeof(parts));
    }
    return hash;
}

static uint64_t hash_groups(const struct map *speeds)
{
    uint64_t hash = 0;

    MAP_EACH (slot, speeds)
        hash += hash_pair(slot->key, slot->number);
    return hash;
}

/* The stages are measured again once the faults are known. */
static uint64_t hash_stages(const struct step_model *model)
{
    uint64_t hash = 1;

    for (int i = 0; i < model->stage_count; i++)
        hash = hash_pair(hash, (uint64_t)model->stages[i].work_ns);
    return hash;
}

uint64_t what_if_key(const struct what_if *change, const struct step_model *model, size_t faults)
{
    const uint64_t parts[] = {
        hash_flags(change->fixed, model->rank_count),
        hash_flags(change->mended, faults),
        change->even_batches,
        change->usual_transfers,
        change->even_stages ? hash_stages(model) : 0,
        change->without_idling,
        change->fast_launches,
        bits_of(change->compute_speed),
        bits_of(change->stage_speed),
        (uint64_t)change->stage,
        hash_links(change),
        bits_of(change->network_speed),
        change->group_speeds ? hash_groups(change->group_speeds) : 0,
        change->instant,
        (uint64_t)change->ranks,
        change->ranks ? change->exchange : 0,
    };

    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (parts[i])
            return hash_bytes(parts, sizeof(parts)) | 1;
    }
    return 0;
}
