/* NCCL runs several operations in one kernel launch, and ends them together. If one of them waits
 * for a missing rank, the others are open only because of that. They are then treated as queued
 * behind it, so that they are not reported as hangs of their own. */
#include "analysis/hang/model.h"

struct launch_release {
    struct hang_model *model;
    /* By key, the operations that miss ranks; 1 if an absent rank is not stuck. */
    struct map blocked;
    struct map launches; /* by launch_key(), the launches that have a call in one of those */
    struct map ranks;    /* the ranks that wait for a rank that is not stuck itself */
};

static uint64_t launch_key(const struct op_call *call)
{
    return hash_pair((uint64_t)call->rank, (uint64_t)call->launch);
}

static bool waits_in_nccl(const struct op_call *call)
{
    return call->is_nccl && call->state == CALL_INSIDE;
}

static void note_stuck_op(struct launch_release *release, const struct stuck_op *stuck)
{
    struct hang_model *model = release->model;
    uint64_t *misses_free_rank = hang_map_number(model, &release->blocked, stuck->call->key);

    for (size_t i = 0; i < stuck->absent.count; i++)
        *misses_free_rank |= model->ranks[stuck->absent.items[i]].stuck_in == NONE;
}

static void note_call(struct launch_release *release, const struct op_call *call)
{
    const struct map_slot *stuck = map_find(&release->blocked, call->key);

    if (stuck)
        hang_map_number(release->model, &release->launches, launch_key(call));
    if (stuck && stuck->number)
        hang_map_number(release->model, &release->ranks, (uint64_t)call->rank);
}

/* Stops counting a call as waiting if another explains why it is open. Returns whether it did. */
static bool release_call(const struct launch_release *release, struct op_call *call)
{
    if (map_find(&release->blocked, call->key))
        return false;
    if (map_find(&release->launches, launch_key(call)))
        call->state = CALL_QUEUED;
    /* Its kernel has probably ended, and CUPTI withholds the record behind the stuck kernel's. */
    else if (call->is_inferred && map_find(&release->ranks, (uint64_t)call->rank))
        call->state = CALL_FINISHED;
    return call->state != CALL_INSIDE;
}

bool nccl_launches_release(struct hang_model *model)
{
    struct launch_release release = {.model = model};
    bool has_changed = false;

    for (const struct stuck_op *stuck = model->stuck.items; stuck < ARRAY_END(model->stuck);
         stuck++) {
        if (stuck->call->is_nccl && stuck_misses_ranks(stuck))
            note_stuck_op(&release, stuck);
    }
    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (waits_in_nccl(call))
            note_call(&release, call);
    }
    for (struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (waits_in_nccl(call))
            has_changed |= release_call(&release, call);
    }
    map_free(&release.blocked);
    map_free(&release.launches);
    map_free(&release.ranks);
    return has_changed;
}
