/* NCCL runs several operations in one kernel launch, and ends them together. If one of them waits
 * for a missing rank, the others are open only because of that. They are then treated as queued
 * behind it, so that they are not reported as hangs of their own. */
#include "analysis/hang/model.h"

static uint64_t launch_key(const struct op_call *call)
{
    return hash_pair((uint64_t)call->rank, (uint64_t)call->launch);
}

static bool waits_in_nccl(const struct op_call *call)
{
    return call->is_nccl && call->state == CALL_INSIDE;
}

bool nccl_launches_release(struct hang_model *model)
{
    struct map blocked = {0}; /* by key: NCCL's operations that miss ranks; 1 if one is not stuck */
    struct map launches = {0}; /* by launch_key(): those that have a call in such an operation */
    struct map ranks = {0};    /* the ranks that wait for a rank that is not stuck itself */
    bool has_changed = false;

    for (size_t i = 0; i < model->stuck.count; i++) {
        const struct stuck_op *stuck = &model->stuck.items[i];

        if (!stuck->call->is_nccl || !stuck_misses_ranks(stuck))
            continue;
        uint64_t *misses_free_rank = hang_map_number(model, &blocked, stuck->call->key);

        for (size_t at = 0; at < stuck->absent.count; at++)
            *misses_free_rank |= model->ranks[stuck->absent.items[at]].stuck_in == NONE;
    }
    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        const struct map_slot *slot = waits_in_nccl(call) ? map_find(&blocked, call->key) : NULL;

        if (slot)
            hang_map_number(model, &launches, launch_key(call));
        if (slot && slot->number)
            hang_map_number(model, &ranks, (uint64_t)call->rank);
    }
    for (struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (!waits_in_nccl(call) || map_find(&blocked, call->key))
            continue;
        if (map_find(&launches, launch_key(call)))
            call->state = CALL_QUEUED;
        /* Its kernel has probably ended, and CUPTI withholds the record behind the stuck one's. */
        else if (call->is_inferred && map_find(&ranks, (uint64_t)call->rank))
            call->state = CALL_FINISHED;
        has_changed |= call->state != CALL_INSIDE;
    }
    map_free(&blocked);
    map_free(&launches);
    map_free(&ranks);
    return has_changed;
}
