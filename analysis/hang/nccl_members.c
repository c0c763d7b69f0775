/* Keeps what NCCL's marks say about each member of a communicator: whether its channels are timed,
 * whether it has captured calls into a CUDA graph, and when it was destroyed. From that it finds
 * the two kinds of hang that a trace cannot show: in a graph replay that NCCL does not report, and
 * in ncclCommDestroy. */
#include "analysis/hang/model.h"
#include "base/model/nccl_events.h"

struct member_marks {
    uint64_t group;
    int rank;
    int64_t captured_ns, destroyed_ns; /* or 0 */
    bool is_timed;
};

void nccl_members_take_mark(struct hang_model *model, const struct event *mark)
{
    const char *name = trace_name(model->trace, mark->name);
    struct op_call call = call_of(model->trace, mark);
    struct member_marks *marks =
        hang_map_object(model, &model->nccl_members, member_key(&call), sizeof(*marks));
    struct hang_rank *rank = &model->ranks[call.rank];

    if (!marks)
        return;
    marks->group = call.group;
    marks->rank = call.rank;
    marks->is_timed |= !strcmp(name, NCCL_TIMED);
    if (!strcmp(name, NCCL_FIRST_CAPTURE))
        marks->captured_ns = MAX(marks->captured_ns, mark->start_ns);
    if (!strcmp(name, NCCL_DESTROYED)) {
        marks->destroyed_ns = MAX(marks->destroyed_ns, mark->start_ns);
        rank->destroyed_ns = MAX(rank->destroyed_ns, mark->start_ns);
    }
}

int64_t nccl_members_destroyed_ns(const struct hang_model *model, const struct op_call *call)
{
    const struct member_marks *marks = map_pointer(&model->nccl_members, member_key(call));
    return marks ? marks->destroyed_ns : 0;
}

void nccl_members_find_blind_spots(struct hang_model *model)
{
    MAP_EACH (slot, &model->nccl_members) {
        const struct member_marks *marks = slot->pointer;
        struct hang_rank *rank = &model->ranks[marks->rank];
        int64_t active_ns = MAX(MAX(rank->gpu_ns, rank->enqueued_ns), marks->captured_ns);

        if (marks->destroyed_ns || !ranks_may_wait(model->trace, marks->rank) ||
            rank->until_ns - active_ns < model->after_ns)
            continue;
        rank->may_be_destroying |= marks->is_timed && rank->enqueued_ns;
        rank->is_unconfirmed |=
            marks->captured_ns && !marks->is_timed && !map_find(&model->replayed, marks->group);
    }
}
