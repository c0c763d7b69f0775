/* A hang in a few sentences. */
#include <ctype.h>

#include "analysis/hang/model.h"
#include "analysis/report/failure.h"
#include "base/text.h"

#define MAX_CYCLE_STEPS 8

static const char *has(const struct rank_list *ranks)
{
    return ranks->count == 1 ? "has" : "have";
}

static void add_envelope(struct buffer *out, const struct call *call)
{
    buffer_add_string(out, call_sends(call) ? " to " : " from ");
    if (call_peer(call) != NONE)
        buffer_printf(out, "rank %d", call_peer(call));
    else if (call->is_nccl)
        buffer_printf(out, "member %d", call->peer_place);
    else
        buffer_add_string(out, "any rank");
    if (call->tag != NONE && !call->is_nccl)
        buffer_printf(out, " with tag %lld", (long long)call->tag);
}

void words_add_operation(struct buffer *out, const struct trace *trace, const struct call *call)
{
    const char *name = trace_name(trace, call->name);

    /* The probe has its own names for persistent requests and for the half of an exchange. */
    buffer_printf(out, "%s%s",
                  call->is_nccl                   ? "NCCL "
                  : islower((unsigned char)*name) ? "a "
                                                  : "",
                  name);
    if (call->kind == CALL_COLLECTIVE)
        buffer_printf(out, " #%lld", (long long)call->seq);
    if (call->bytes != UNKNOWN && call->op != OP_BARRIER)
        buffer_printf(out, " of %s bytes", text_count(call->bytes).text);
    if (call->root != NONE)
        buffer_printf(out, " with root %d", call->root);
    if (call->kind == CALL_MESSAGE || call->kind == CALL_ONE_SIDED)
        add_envelope(out, call);
    if (call->is_nccl && call->tag != NONE)
        buffer_add_string(out, " in a graph");
    if (call->has_group)
        buffer_printf(out, " on %.8s", report_group_name(call->group).text);
}

/* Starts a sentence with the ranks. */
static void add_subject(struct buffer *out, const struct rank_list *ranks)
{
    buffer_add_string(out, out->size ? " " : "");
    size_t at = out->size;

    rank_list_add_text(out, ranks);
    if (at < out->size)
        out->data[at] = (char)toupper(out->data[at]);
}

static void add_wait(struct buffer *out, const struct hang_model *model, const struct knot *knot)
{
    if (knot->waiting.count) {
        add_subject(out, &knot->waiting);
        buffer_printf(out, " %s waited %s in ",
                      knot_may_have_ended(model, knot) ? "may have" : has(&knot->waiting),
                      text_duration((double)knot->waited_ns).text);
    } else {
        buffer_printf(out, "Nothing has moved for %s in ",
                      text_duration((double)knot->waited_ns).text);
    }
    words_add_operation(out, model->trace, knot->call);
    if (knot->may_be_later)
        buffer_add_string(out, " or in a later operation, since CUPTI holds back the kernels that "
                               "ended before a stuck one");
    buffer_add_char(out, '.');
    if (knot->flushed_ns)
        buffer_printf(out,
                      " It was last seen unfinished %s ago, by a forced flush of CUPTI's records.",
                      text_duration((double)(model->end_ns - knot->flushed_ns)).text);
    if (knot->call->is_connecting)
        buffer_add_string(out, " The call is still inside ncclGroupEnd, where NCCL connects ranks "
                               "at their first use.");
}

static void add_doing(struct buffer *out, const struct hang_model *model, int number)
{
    const struct rank_state *rank = &model->ranks[number];
    const struct trace *trace = model->trace;

    if (rank->inside.name)
        buffer_printf(out, " Rank %d is in %s", number, trace_name(trace, rank->inside.name));
    else if (rank->last.name)
        buffer_printf(out, " The last that rank %d did was %s, %s ago", number,
                      trace_name(trace, rank->last.name),
                      text_duration((double)(model->end_ns - rank->last.end_ns)).text);
    else if (rank->range.name)
        buffer_printf(out, " Rank %d has finished nothing", number);
    else
        return;
    if (rank->range.name)
        buffer_printf(out, "; it is within the range \"%s\"", trace_name(trace, rank->range.name));
    buffer_add_char(out, '.');
    if (rank->destroyed_ns > rank->last.end_ns)
        buffer_printf(out, " It returned from ncclCommDestroy or ncclCommAbort %s ago.",
                      text_duration((double)(model->end_ns - rank->destroyed_ns)).text);
}

static void add_culprits(struct buffer *out, const struct hang_model *model,
                         const struct knot *knot)
{
    add_subject(out, &knot->culprits);
    rank_list_add_hosts(out, model->trace, &knot->culprits);
}

static void explain_mismatch(struct buffer *out, const struct hang_model *model,
                             const struct knot *knot)
{
    buffer_printf(out, " The calls do not match: rank %d called ", knot->odd->rank);
    words_add_operation(out, model->trace, knot->odd);
    buffer_add_char(out, '.');
}

static void explain_death(struct buffer *out, const struct hang_model *model,
                          const struct knot *knot)
{
    int first = knot->culprits.items[0];

    add_culprits(out, model, knot);
    buffer_printf(out, " %s gone: rank %d ", knot->culprits.count == 1 ? "is" : "are", first);
    failure_add_end(out, &model->trace->ranks.items[first]);
    buffer_printf(out, " at %.3f s.", (double)model->ranks[first].until_ns / 1e9);
    if (model->ranks[first].inside.name || model->ranks[first].last.name)
        buffer_printf(out, " Its last call was %s.",
                      trace_name(model->trace, model->ranks[first].inside.name
                                                   ? model->ranks[first].inside.name
                                                   : model->ranks[first].last.name));
}

static void explain_silence(struct buffer *out, const struct hang_model *model,
                            const struct knot *knot)
{
    int first = knot->culprits.items[0];

    add_culprits(out, model, knot);
    if (model->trace->ranks.items[first].host < 0)
        buffer_printf(out, " %s never reported", has(&knot->culprits));
    else
        buffer_printf(out, " %s not reported for %s", has(&knot->culprits),
                      text_duration((double)(model->end_ns - model->ranks[first].until_ns)).text);
    buffer_add_string(out, ": the node is down or cut off, or its agent is.");
}

static const char *missing_deed(const struct call *call)
{
    if (call->kind == CALL_MESSAGE)
        return call_sends(call) ? "posted the receive" : "sent the message";
    return call->is_nccl && call->tag != NONE ? "launched it" : "called it";
}

static void explain_absence(struct buffer *out, const struct hang_model *model,
                            const struct knot *knot)
{
    const struct call *call = knot->call;

    if (!knot->culprits.count) {
        buffer_printf(out, " The trace has nothing of %lld of the communicator's members.",
                      (long long)knot->unknown_members);
        return;
    }
    add_culprits(out, model, knot);
    buffer_printf(out, " never %s.", missing_deed(call));
    if (call->is_connecting && call->kind == CALL_CREATION && knot->culprits.count > 1)
        buffer_add_string(out, " NCCL does not say which of them should have.");
    add_doing(out, model, knot->culprits.items[0]);
}

static void explain_queue(struct buffer *out, const struct hang_model *model,
                          const struct knot *knot)
{
    add_culprits(out, model, knot);
    if (knot->call->is_nccl)
        buffer_add_string(out, " enqueued it, but the GPU has not started it: earlier work or an "
                               "event holds up its stream.");
    else
        buffer_printf(out, " %s not been in MPI since, which is where it would advance.",
                      has(&knot->culprits));
    add_doing(out, model, knot->culprits.items[0]);
}

static void explain_cycle(struct buffer *out, const struct hang_model *model,
                          const struct knot *knot)
{
    const struct knot *at = &model->knots.items[knot->next];

    if (at == knot) {
        buffer_add_string(out, " Every rank that could end that wait is in it itself.");
        return;
    }
    buffer_add_string(out, " It is a deadlock: that waits for");
    for (int step = 0; at != knot && step < MAX_CYCLE_STEPS; step++) {
        buffer_printf(out, " rank %d in ", at->call->rank);
        words_add_operation(out, model->trace, at->call);
        buffer_add_string(out, ", which waits for");
        at = &model->knots.items[at->next];
    }
    buffer_add_string(out, at == knot ? " the first." : " others, and in the end for the first.");
}

static void explain_stall(struct buffer *out, const struct hang_model *model,
                          const struct knot *knot)
{
    (void)model;
    if (knot->call->is_connecting && knot->unseen.count == knot->waiting.count) {
        buffer_add_string(out, " All are in it, so suspect the network, unless connecting simply "
                               "takes this long.");
        return;
    }
    if (knot->unseen.count) {
        buffer_add_string(out, " The trace does not show whether the GPU has started it on ");
        rank_list_add_text(out, &knot->unseen);
        buffer_add_string(out, ", as CLUSTERTRACE_NCCL_TIMING=1 would. If so, suspect the network "
                               "or a device, unless it simply takes this long.");
        return;
    }
    buffer_add_string(out, knot->call->kind == CALL_WAIT || knot->call->kind == CALL_OTHER
                               ? " The trace does not show for whom."
                               : " All have started it, so suspect the network or a device, "
                                 "unless it simply takes this long.");
}

static void explain_detour(struct buffer *out, const struct hang_model *model,
                           const struct knot *knot)
{
    const struct rank_list *missing = knot->absent.count ? &knot->absent : &knot->unstarted;

    add_subject(out, missing);
    buffer_printf(out, " %s held up elsewhere, in the end by ", missing->count == 1 ? "is" : "are");
    words_add_operation(out, model->trace, model->knots.items[knot->first_cause].call);
    buffer_add_char(out, '.');
}

static void add_doubts(struct buffer *out, const struct knot *knot)
{
    static const char *const reasons[DOUBT_COUNT] = {
        [DOUBT_UNRECORDED_CALL] =
            "a missing rank lost events or was not recorded when it could have made the call",
        [DOUBT_LOST_EVENTS] = "a rank lost events after its call began",
        [DOUBT_UNKNOWN_MEMBERS] = "those members may only not have been traced",
        [DOUBT_POLLED] = "the wait is inferred from polling",
        [DOUBT_ABORTED] = "the operation is over, and the abort that ended it is inferred",
        [DOUBT_FLUSHED] = "the flush hides the operation's end, if that has come",
        [DOUBT_UNSEEN] = "NCCL does not report every rank's progress in it",
        [DOUBT_LONE_UNSEEN] = "a rank can have started it and shown no sign",
        [DOUBT_UNKNOWN_PEER] = "only some of those ranks may be needed",
        [DOUBT_UNEXAMINED] = "there are too many stuck operations to follow them all",
    };
    const char *lead = " This is not certain, since ";

    for (enum doubt doubt = 0; doubt < DOUBT_COUNT; doubt++) {
        if (!(knot->doubts >> doubt & 1))
            continue;
        buffer_printf(out, "%s%s", lead, reasons[doubt]);
        lead = ", and since ";
    }
    if (knot->doubts)
        buffer_add_char(out, '.');
}

void words_add_detail(struct buffer *out, const struct hang_model *model, const struct knot *knot)
{
    static void (*const explain[CAUSE_COUNT])(struct buffer *, const struct hang_model *,
                                              const struct knot *) = {
        [CAUSE_MISMATCH] = explain_mismatch,   [CAUSE_DEAD_PROCESS] = explain_death,
        [CAUSE_SILENT_NODE] = explain_silence, [CAUSE_NEVER_CALLED] = explain_absence,
        [CAUSE_NOT_STARTED] = explain_queue,   [CAUSE_CYCLE] = explain_cycle,
        [CAUSE_STALLED] = explain_stall,       [CAUSE_WAITS_ELSEWHERE] = explain_detour,
    };

    add_wait(out, model, knot);
    explain[knot->cause](out, model, knot);
    if (knot->call->stray_tag != NONE && knot->cause != CAUSE_MISMATCH && !knot->call->is_paired)
        buffer_printf(out, " Rank %d has sent one with tag %lld, which nothing receives.",
                      knot->call->src, (long long)knot->call->stray_tag);
    add_doubts(out, knot);
}
