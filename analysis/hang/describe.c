/* Writes the sentences that explain a stuck operation: who has waited in what and for how long, the
 * cause, and any reasons for doubt. */
#include <assert.h>
#include <ctype.h>

#include "analysis/hang/model.h"
#include "analysis/report/failure.h"
#include "base/text.h"

/* At most this many operations of a deadlock are named. */
#define MAX_CYCLE_STEPS 8

static struct quantity ago(const struct hang_model *model, int64_t time_ns)
{
    return text_duration((double)(model->end_ns - time_ns));
}

static const char *has(const struct rank_list *ranks)
{
    return ranks->count == 1 ? "has" : "have";
}

/* Appends the peer and the tag of a message or one-sided call. */
static void add_envelope(struct buffer *out, const struct op_call *call)
{
    buffer_add_string(out, call_sends(call) ? " to " : " from ");
    if (call_peer(call) != NONE)
        buffer_printf(out, "rank %d", call_peer(call));
    else if (call->is_nccl)
        buffer_printf(out, "member %d", call->group_peer);
    else
        buffer_add_string(out, "any rank");
    if (call->tag != NONE && !call->is_nccl)
        buffer_printf(out, " with tag %lld", (long long)call->tag);
}

/* Appends a phrase such as "MPI_Allreduce #3 of 16 bytes on world". */
static void describe_call(struct buffer *out, const struct trace *trace, const struct op_call *call)
{
    const char *name = trace_name(trace, call->name);

    if (call->is_nccl)
        buffer_add_string(out, "NCCL ");
    /* The probe gives lower-case names to persistent requests and to the half of an exchange. */
    else if (!call->is_hooked && islower((unsigned char)*name))
        buffer_add_string(out, "a ");
    buffer_add_string(out, name);
    if (call->kind == CALL_COLLECTIVE)
        buffer_printf(out, " #%lld", (long long)call->seq);
    if (call->bytes != UNKNOWN && call->op != OP_BARRIER)
        buffer_printf(out, " of %s bytes", text_count(call->bytes).text);
    if (call->root != NONE)
        buffer_printf(out, " with root %d", call->root);
    if (call->kind == CALL_MESSAGE || call->kind == CALL_ONE_SIDED)
        add_envelope(out, call);
    if (call->is_nccl && call->tag != NONE)
        buffer_add_string(out, " in a CUDA graph");
    if (call->has_group)
        buffer_printf(out, " on %.8s", report_group_name(call->group).text);
    if (call->group_name && strcmp(trace_name(trace, call->group_name), "default_pg") != 0)
        buffer_printf(out, " (%s)", trace_name(trace, call->group_name));
}

/* Starts a sentence with "Rank 3" or "Ranks 0-2". */
static void add_subject(struct buffer *out, const struct rank_list *ranks)
{
    buffer_add_string(out, out->size ? " " : "");
    size_t at = out->size;

    rank_list_add_text(out, ranks);
    if (at < out->size)
        out->data[at] = (char)toupper(out->data[at]);
}

static void add_wait(struct buffer *out, const struct hang_model *model,
                     const struct stuck_op *stuck)
{
    struct quantity waited = text_duration((double)stuck->waited_ns);

    if (stuck->waiting.count) {
        add_subject(out, &stuck->waiting);
        const char *verb = stuck_may_have_ended(model, stuck) ? "may have" : has(&stuck->waiting);

        buffer_printf(out, " %s waited %s in ", verb, waited.text);
    } else {
        buffer_printf(out, "There has been no progress for %s in ", waited.text);
    }
    describe_call(out, model->trace, stuck->call);
    if (stuck->may_be_later)
        buffer_add_string(out, " or in a later operation: while one kernel is stuck, CUPTI also "
                               "withholds those that ended before it");
    buffer_add_char(out, '.');
    if (stuck->flushed_ns)
        buffer_printf(out, " A forced flush of CUPTI's records last found it unfinished %s ago.",
                      ago(model, stuck->flushed_ns).text);
    if (stuck->call->is_connecting)
        buffer_add_string(out, " The call is still inside ncclGroupEnd, where NCCL connects ranks "
                               "the first time they communicate.");
}

/* Says what a culprit is doing instead, or did last. */
static void add_activity(struct buffer *out, const struct hang_model *model, int number)
{
    const struct hang_rank *rank = &model->ranks[number];
    const struct trace *trace = model->trace;

    if (rank->inside.name)
        buffer_printf(out, " Rank %d is in %s", number, trace_name(trace, rank->inside.name));
    else if (rank->last.name)
        buffer_printf(out, " Rank %d's last activity was %s, %s ago", number,
                      trace_name(trace, rank->last.name), ago(model, rank->last.end_ns).text);
    else if (rank->range.name)
        buffer_printf(out, " Rank %d has not finished any call", number);
    else
        return;
    if (rank->range.name)
        buffer_printf(out, "; it is within the range \"%s\"", trace_name(trace, rank->range.name));
    buffer_add_char(out, '.');
    if (rank->destroyed_ns > rank->last.end_ns)
        buffer_printf(out, " It returned from ncclCommDestroy or ncclCommAbort %s ago.",
                      ago(model, rank->destroyed_ns).text);
}

static void add_culprits(struct buffer *out, const struct hang_model *model,
                         const struct stuck_op *stuck)
{
    add_subject(out, &stuck->culprits);
    rank_list_add_hosts(out, model->trace, &stuck->culprits);
}

static void explain_mismatch(struct buffer *out, const struct hang_model *model,
                             const struct stuck_op *stuck)
{
    buffer_printf(out, " The calls do not match: rank %d called ", stuck->odd->rank);
    describe_call(out, model->trace, stuck->odd);
    buffer_add_char(out, '.');
}

static void explain_death(struct buffer *out, const struct hang_model *model,
                          const struct stuck_op *stuck)
{
    int first = stuck->culprits.items[0];
    const struct hang_rank *rank = &model->ranks[first];
    uint32_t call = rank->inside.name ? rank->inside.name : rank->last.name;

    add_culprits(out, model, stuck);
    buffer_printf(out, " %s ended: rank %d ", has(&stuck->culprits), first);
    failure_add_end(out, &model->trace->ranks.items[first]);
    buffer_printf(out, " at %.3f s.", (double)rank->until_ns / 1e9);
    if (call)
        buffer_printf(out, " Its last call was %s.", trace_name(model->trace, call));
}

static void explain_silence(struct buffer *out, const struct hang_model *model,
                            const struct stuck_op *stuck)
{
    int first = stuck->culprits.items[0];

    add_culprits(out, model, stuck);
    if (model->trace->ranks.items[first].host < 0)
        buffer_printf(out, " %s never reported", has(&stuck->culprits));
    else
        buffer_printf(out, " %s not reported for %s", has(&stuck->culprits),
                      ago(model, model->ranks[first].until_ns).text);
    buffer_add_string(out, ": the node or its gpuagent is down, or cut off from the collector.");
}

static const char *missing_action(const struct op_call *call)
{
    if (call->kind == CALL_MESSAGE)
        return call_sends(call) ? "posted the receive" : "sent the message";
    return call->is_nccl && call->tag != NONE ? "launched it" : "called it";
}

static void explain_absence(struct buffer *out, const struct hang_model *model,
                            const struct stuck_op *stuck)
{
    const struct op_call *call = stuck->call;

    if (!stuck->culprits.count) {
        buffer_printf(out, " The trace has no events from %lld of the communicator's members.",
                      (long long)stuck->unknown_members);
        return;
    }
    add_culprits(out, model, stuck);
    buffer_printf(out, " never %s.", missing_action(call));
    if (call->is_connecting && call->kind == CALL_CREATION && stuck->culprits.count > 1)
        buffer_add_string(out, " NCCL does not report which of them are needed.");
    add_activity(out, model, stuck->culprits.items[0]);
}

static void explain_queue(struct buffer *out, const struct hang_model *model,
                          const struct stuck_op *stuck)
{
    add_culprits(out, model, stuck);
    if (stuck->call->is_nccl)
        buffer_add_string(out, " enqueued it, but the GPU has not started it: earlier work or an "
                               "event is blocking its stream.");
    else
        buffer_printf(out, " %s made no MPI call since, and MPI advances it only inside one.",
                      has(&stuck->culprits));
    add_activity(out, model, stuck->culprits.items[0]);
}

/* Returns a rank that the operation is missing because the rank is blocked in the next one. */
static int awaited_rank(const struct hang_model *model, const struct stuck_op *waiter)
{
    for (size_t i = 0; i < waiter->absent.count; i++) {
        if (model->ranks[waiter->absent.items[i]].stuck_in == waiter->next)
            return waiter->absent.items[i];
    }
    return model->stuck.items[waiter->next].call->rank;
}

static void explain_cycle(struct buffer *out, const struct hang_model *model,
                          const struct stuck_op *stuck)
{
    const struct stuck_op *waiter = stuck, *at = &model->stuck.items[stuck->next];

    if (at == stuck) {
        buffer_add_string(out, " Every rank that could end this wait is itself blocked in it.");
        return;
    }
    buffer_add_string(out, " This is a deadlock: that operation waits for");
    for (int step = 0; at != stuck && step < MAX_CYCLE_STEPS; step++) {
        buffer_printf(out, " rank %d in ", awaited_rank(model, waiter));
        describe_call(out, model->trace, at->call);
        buffer_add_string(out, ", which waits for");
        waiter = at;
        at = &model->stuck.items[at->next];
    }
    buffer_add_string(out, at == stuck ? " the first operation."
                                       : " others, and finally for the first operation.");
}

static void explain_stall(struct buffer *out, const struct hang_model *model,
                          const struct stuck_op *stuck)
{
    (void)model;
    if (stuck->call->is_connecting && stuck->unseen.count == stuck->waiting.count) {
        buffer_add_string(out, " All ranks are in it, so suspect the network, unless connecting "
                               "simply takes this long.");
    } else if (stuck->unseen.count) {
        buffer_add_string(out, " The trace does not show whether the GPU has started it on ");
        rank_list_add_text(out, &stuck->unseen);
        buffer_add_string(out, ", but would with CLUSTERTRACE_NCCL_TIMING=1. If it has, suspect "
                               "the network or a device, unless it simply takes this long.");
    } else if (call_names_no_peer(stuck->call)) {
        buffer_add_string(out, " The trace does not show which rank it waits for.");
    } else {
        buffer_add_string(out, " All ranks have started it, so suspect the network or a device, "
                               "unless it simply takes this long.");
    }
}

static void explain_victim(struct buffer *out, const struct hang_model *model,
                           const struct stuck_op *stuck)
{
    const struct rank_list *missing = stuck->absent.count ? &stuck->absent : &stuck->unstarted;

    add_subject(out, missing);
    buffer_printf(out, " %s blocked in another operation. The root cause is the hang in ",
                  missing->count == 1 ? "is" : "are");
    describe_call(out, model->trace, model->stuck.items[stuck->root_cause].call);
    buffer_add_char(out, '.');
}

static void add_doubts(struct buffer *out, const struct stuck_op *stuck)
{
    static const char *const reasons[DOUBT_COUNT] = {
        [DOUBT_UNRECORDED_CALL] = ("a missing rank lost events, or was not being recorded, when it "
                                   "could have made the call"),
        [DOUBT_LOST_EVENTS] = "a rank lost events after its call began",
        [DOUBT_UNKNOWN_MEMBERS] = "those members may simply not have been traced",
        [DOUBT_POLLED] = "the wait is inferred from polling",
        [DOUBT_ABORTED] = "the operation is over, and the abort that ended it is inferred",
        [DOUBT_FLUSHED] = "the flush hides the operation's end, if that has come",
        [DOUBT_UNSEEN] = "NCCL does not report every rank's progress in it",
        [DOUBT_LONE_UNSEEN] = "a rank can start it without showing any sign",
        [DOUBT_UNKNOWN_PEER] = "only some of those ranks may be needed",
        [DOUBT_UNEXAMINED] = "there are too many stuck operations to follow them all",
    };
    const char *lead = " This is not certain, since ";

    for (enum hang_doubt doubt = 0; doubt < DOUBT_COUNT; doubt++) {
        if (!(stuck->doubts >> doubt & 1))
            continue;
        buffer_printf(out, "%s%s", lead, reasons[doubt]);
        lead = ", and since ";
    }
    if (stuck->doubts)
        buffer_add_char(out, '.');
}

void describe_hang(struct buffer *out, const struct hang_model *model, const struct stuck_op *stuck)
{
    static void (*const explain[CAUSE_COUNT])(struct buffer *, const struct hang_model *,
                                              const struct stuck_op *) = {
        [CAUSE_MISMATCH] = explain_mismatch,   [CAUSE_DEAD_PROCESS] = explain_death,
        [CAUSE_SILENT_NODE] = explain_silence, [CAUSE_NEVER_CALLED] = explain_absence,
        [CAUSE_NOT_STARTED] = explain_queue,   [CAUSE_CYCLE] = explain_cycle,
        [CAUSE_STALLED] = explain_stall,       [CAUSE_WAITS_ELSEWHERE] = explain_victim,
    };

    add_wait(out, model, stuck);
    assert(stuck->root_cause != NONE);
    explain[stuck->cause](out, model, stuck);
    if (stuck->call->stray_tag != NONE && stuck->cause != CAUSE_MISMATCH && !stuck->call->is_paired)
        buffer_printf(out, " Rank %d has sent a message with tag %lld, which no receive matches.",
                      stuck->call->src, (long long)stuck->call->stray_tag);
    add_doubts(out, stuck);
}
