/* Judges a knot whose calls are inferred rather than seen to be open. */
#include "analysis/hang/model.h"

/* In a tree a rank may send nothing until it has received, so its silence proves nothing. But if
 * all the others have begun a collective, the one whose proxy still waits is the likeliest cause.
 * So is one whose kernel had not come by its exit, when an abort had made the others' return. */
void guesses_suspect_lone_unseen(struct hang_model *model, struct knot *knot, struct party party)
{
    if (knot->call->kind != CALL_COLLECTIVE || knot->unseen.count != 1 || knot->waiting.count < 2 ||
        knot_misses_ranks(knot))
        return;
    int rank = knot->unseen.items[0];
    const struct rank_state *state = &model->ranks[rank];
    bool is_waiting = knot->call->has_returned && state->has_gpu_work && !state->gpu_busy_ns &&
                      model->trace->ranks.items[rank].end == RANK_EXIT;
    size_t kept = 0;

    for (const struct call *call = party.calls; call < party.end; call++)
        is_waiting |= call->rank == rank && call->is_unseen && call->state == CALL_INSIDE &&
                      (!call->is_guess || call->has_open_proxy);
    if (!is_waiting)
        return;
    for (size_t i = 0; i < knot->waiting.count; i++) {
        if (knot->waiting.items[i] != rank)
            knot->waiting.items[kept++] = knot->waiting.items[i];
    }
    knot->waiting.count = kept;
    HANG_PUSH(model, knot->unstarted, rank);
    knot_doubt_if(knot, true, DOUBT_LONE_UNSEEN);
}

static enum doubt doubt_of_guess(const struct call *call)
{
    if (!call->is_nccl)
        return DOUBT_POLLED;
    return call->was_aborted ? DOUBT_ABORTED : DOUBT_UNSEEN;
}

/* One rank that surely waits for one that is surely missing is proof enough, whatever is inferred
 * of others. */
void guesses_weigh(const struct hang_model *model, struct knot *knot, struct party party)
{
    bool has_waiter = false, has_missing = knot->absent.count, has_later = false;
    bool has_sign = knot->vanished.count; /* that it is open, beside a kernel that has not come */
    int64_t flushed_ns = 0;

    for (const struct call *call = party.calls; call < party.end; call++) {
        if (!call->is_nccl || call->state == CALL_FINISHED)
            continue;
        has_waiter |= call->state == CALL_INSIDE && !call->is_guess;
        has_missing |= call->state == CALL_QUEUED && !call->is_guess;
        has_sign |=
            !call->is_guess || call->lacks_partner || call->has_open_proxy || call->has_returned;
        has_later |= model->ranks[call->rank].enqueued_ns > call->start_ns;
        flushed_ns = MAX(flushed_ns, call->flushed_ns);
    }
    if (has_waiter && has_missing)
        return;
    knot->flushed_ns = has_sign ? 0 : flushed_ns;
    knot->may_be_later = !has_sign && has_later && !flushed_ns;
    knot_doubt_if(knot, knot->flushed_ns, DOUBT_FLUSHED);
    knot_doubt_if(knot, !knot_misses_ranks(knot) && knot->unseen.count, DOUBT_UNSEEN);
    for (const struct call *call = party.calls; call < party.end; call++)
        knot_doubt_if(knot, call->is_guess, doubt_of_guess(call));
}

/* A long run before a job's bad end is no abort if it only waited for a rank that came late, and
 * whose own run was therefore short. */
bool guesses_was_only_late(const struct knot *knot, struct party party)
{
    bool has_send = false, has_receive = false;

    for (const struct call *call = party.calls; call < party.end; call++) {
        if (!call->was_aborted || call->lacks_partner || call->has_open_proxy)
            return false;
        has_send |= call_sends(call);
        has_receive |= !call_sends(call);
    }
    return knot->call->kind == CALL_MESSAGE ? !has_send || !has_receive : knot->has_ended_somewhere;
}
