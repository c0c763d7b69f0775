/* What NCCL's marks tell of each member of a communicator, and the hangs that could then go unseen:
 * in a graph's replay, and in ncclCommDestroy. */
#include "analysis/hang/model.h"
#include "base/model/nccl_events.h"

void members_take_mark(struct hang_model *model, const struct event *mark)
{
    const char *name = trace_name(model->trace, mark->name);
    struct call call = call_of(model->trace, mark);
    struct member_life *life = map_find_or_add(&model->lives, member_key(&call), sizeof(*life));
    struct rank_state *rank = &model->ranks[call.rank];

    model->trace->failed |= !life;
    if (!life)
        return;
    life->group = call.group;
    life->rank = call.rank;
    life->is_timed |= !strcmp(name, NCCL_TIMED);
    if (!strcmp(name, NCCL_FIRST_CAPTURE))
        life->captured_ns = MAX(life->captured_ns, mark->start_ns);
    if (!strcmp(name, NCCL_DESTROYED)) {
        life->destroyed_ns = MAX(life->destroyed_ns, mark->start_ns);
        rank->destroyed_ns = MAX(rank->destroyed_ns, mark->start_ns);
    }
}

int64_t members_destroyed_ns(const struct hang_model *model, const struct call *call)
{
    const struct member_life *life = map_pointer(&model->lives, member_key(call));
    return life ? life->destroyed_ns : 0;
}

void members_find_blind_spots(struct hang_model *model)
{
    MAP_EACH (slot, &model->lives) {
        const struct member_life *life = slot->pointer;
        struct rank_state *rank = &model->ranks[life->rank];
        int64_t active_ns = MAX(MAX(rank->gpu_ns, rank->enqueued_ns), life->captured_ns);

        if (life->destroyed_ns || !ranks_may_wait(model->trace, life->rank) ||
            rank->until_ns - active_ns < model->after_ns)
            continue;
        rank->may_be_destroying |= life->is_timed && rank->enqueued_ns;
        rank->is_unconfirmed |=
            life->captured_ns && !life->is_timed && !map_find(&model->replayed, life->group);
    }
}
