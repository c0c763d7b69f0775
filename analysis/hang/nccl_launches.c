/* NCCL ends the operations of one launch together. So where one of them waits for a missing rank,
 * the others are open only because of it. */
#include "analysis/hang/model.h"
#include "base/hash.h"

struct release {
    struct hang_model *model;
    struct map blocked;  /* the knots that miss ranks, by key; 1 if one of those is not stuck */
    struct map launches; /* that have a call in one of those, by rank and launch */
    struct map ranks;    /* that wait for a rank which is not stuck */
};

static uint64_t launch_key(const struct call *call)
{
    return hash_pair((uint64_t)call->rank, (uint64_t)call->launch);
}

static bool waits_in_nccl(const struct call *call)
{
    return call->is_nccl && call->state == CALL_INSIDE;
}

static void note_knot(struct release *release, const struct knot *knot)
{
    struct hang_model *model = release->model;
    struct map_slot *slot = map_insert(&release->blocked, knot->call->key);

    model->trace->failed |= !slot;
    for (size_t i = 0; slot && i < knot->absent.count; i++)
        slot->number |= model->ranks[knot->absent.items[i]].knot == NONE;
}

static void note_call(struct release *release, const struct call *call)
{
    const struct map_slot *knot = map_find(&release->blocked, call->key);

    if (knot)
        release->model->trace->failed |=
            !map_insert(&release->launches, launch_key(call)) ||
            (knot->number && !map_insert(&release->ranks, (uint64_t)call->rank));
}

static bool release_call(const struct release *release, struct call *call)
{
    if (map_find(&release->blocked, call->key))
        return false;
    if (map_find(&release->launches, launch_key(call)))
        call->state = CALL_QUEUED;
    /* Its kernel has probably ended, and CUPTI holds the record back behind the one that hangs. */
    else if (call->is_guess && map_find(&release->ranks, (uint64_t)call->rank))
        call->state = CALL_FINISHED;
    return call->state != CALL_INSIDE;
}

bool batches_release(struct hang_model *model)
{
    struct release release = {.model = model};
    bool has_changed = false;

    for (const struct knot *knot = model->knots.items; knot < ARRAY_END(model->knots); knot++) {
        if (knot->call->is_nccl && knot_misses_ranks(knot))
            note_knot(&release, knot);
    }
    for (const struct call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (waits_in_nccl(call))
            note_call(&release, call);
    }
    for (struct call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (waits_in_nccl(call))
            has_changed |= release_call(&release, call);
    }
    map_free(&release.blocked);
    map_free(&release.launches);
    map_free(&release.ranks);
    return has_changed;
}
