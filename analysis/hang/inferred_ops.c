/* Judges stuck operations whose calls are inferred to be open, rather than seen to be. That is the
 * usual case for NCCL without channel timing, and after an abort. */
#include "analysis/hang/model.h"

/* In a tree, a rank may send nothing until it has received, so its silence proves nothing. But if
 * all other ranks have started a collective, the one whose proxy is still waiting is the likeliest
 * cause. So is a rank that exited without its kernel ever appearing, when an abort made the other
 * ranks' kernels return. */
void inferred_suspect_lone_unseen(struct hang_model *model, struct stuck_op *stuck,
                                  struct call_range calls)
{
    if (stuck->call->kind != CALL_COLLECTIVE || stuck->unseen.count != 1 ||
        stuck->waiting.count < 2 || stuck_misses_ranks(stuck))
        return;
    int rank = stuck->unseen.items[0];
    const struct hang_rank *state = &model->ranks[rank];
    bool is_waiting = stuck->call->has_returned && state->has_gpu_work && !state->gpu_busy_ns &&
                      model->trace->ranks.items[rank].end == RANK_EXIT;
    size_t kept = 0;

    for (const struct op_call *call = calls.first; call < calls.end; call++)
        is_waiting |= call->rank == rank && call->is_unseen && call->state == CALL_INSIDE &&
                      (!call->is_inferred || call->has_open_proxy);
    if (!is_waiting)
        return;
    for (size_t i = 0; i < stuck->waiting.count; i++) {
        if (stuck->waiting.items[i] != rank)
            stuck->waiting.items[kept++] = stuck->waiting.items[i];
    }
    stuck->waiting.count = kept;
    HANG_PUSH(model, stuck->unstarted, rank);
    doubt_if(stuck, true, DOUBT_LONE_UNSEEN);
}

static enum hang_doubt doubt_of(const struct op_call *call)
{
    if (!call->is_nccl)
        return DOUBT_POLLED;
    return call->was_aborted ? DOUBT_ABORTED : DOUBT_UNSEEN;
}

/* No doubt is added if one rank is seen to wait and another is seen to be missing. That proves the
 * hang, whatever is inferred about the rest. */
void inferred_add_doubts(const struct hang_model *model, struct stuck_op *stuck,
                         struct call_range calls)
{
    bool has_waiter = false, has_missing = stuck->absent.count, has_later = false;
    bool has_sign = stuck->vanished.count; /* that it is open, other than a missing kernel */
    int64_t flushed_ns = 0;

    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        if (!call->is_nccl || call->state == CALL_FINISHED)
            continue;
        has_waiter |= call->state == CALL_INSIDE && !call->is_inferred;
        has_missing |= call->state == CALL_QUEUED && !call->is_inferred;
        has_sign |=
            !call->is_inferred || call->lacks_partner || call->has_open_proxy || call->has_returned;
        has_later |= model->ranks[call->rank].enqueued_ns > call->start_ns;
        flushed_ns = MAX(flushed_ns, call->flushed_ns);
    }
    if (has_waiter && has_missing)
        return;
    stuck->flushed_ns = has_sign ? 0 : flushed_ns;
    stuck->may_be_later = !has_sign && has_later && !flushed_ns;
    doubt_if(stuck, stuck->flushed_ns, DOUBT_FLUSHED);
    doubt_if(stuck, !stuck_misses_ranks(stuck) && stuck->unseen.count, DOUBT_UNSEEN);
    for (const struct op_call *call = calls.first; call < calls.end; call++)
        doubt_if(stuck, call->is_inferred, doubt_of(call));
}

/* A long run just before a job fails looks like an abort. It was none if a partner has finished the
 * operation normally: that rank came late, so its own run was short and is not among the calls. */
bool inferred_was_only_late(const struct stuck_op *stuck, struct call_range calls)
{
    bool has_send = false, has_receive = false;

    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        if (!call->was_aborted || call->lacks_partner || call->has_open_proxy)
            return false;
        has_send |= call_sends(call);
        has_receive |= !call_sends(call);
    }
    return stuck->call->kind == CALL_MESSAGE ? !has_send || !has_receive
                                             : stuck->has_ended_somewhere;
}
