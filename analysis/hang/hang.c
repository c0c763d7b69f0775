#include "analysis/hang/hang.h"

#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/clock.h"

#define DEFAULT_AFTER_NS (5 * NS_PER_S)

/* The share of the sort budget without a request. A timeline may need nearly all of it then. */
#define UNASKED_PERCENT 2

static void destroy(void *state)
{
    struct hang_model *model = state;

    stuck_ops_free(model);
    hang_stacks_free(&model->stacks);
    free(model->ranks);
    free(model->counters.items);
    free(model->calls.items);
    map_free(&model->counter_by_key);
    free(model->nccl_calls.items);
    hang_free_objects(&model->progress);
    hang_free_objects(&model->channels);
    hang_free_objects(&model->reaches);
    hang_free_objects(&model->nccl_members);
    hang_free_objects(&model->flushed);
    map_free(&model->replayed);
    map_free(&model->streams);
    map_free(&model->mailboxes);
    sorter_destroy(model->operations);
    free(model);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    const struct hang_request *request = options;
    struct hang_model *model = calloc(1, sizeof(*model));

    if (!model)
        return error_no_memory(err);

    model->report = context->report;
    model->brief = context->brief;
    model->trace = &context->report->trace;
    model->after_ns =
        request && request->after_ns ? MIN(request->after_ns, EVENT_MAX_NS) : DEFAULT_AFTER_NS;
    model->ranks = calloc(context->report->trace.ranks.count + 1, sizeof(*model->ranks));
    model->operations =
        sorter_create(context->budget, request ? ANALYSIS_PERCENT : UNASKED_PERCENT);
    if (!model->ranks || !model->operations) {
        destroy(model);
        return error_no_memory(err);
    }
    for (size_t i = 0; i < model->trace->ranks.count; i++) {
        model->ranks[i].gap_ns = model->ranks[i].gpu_gap_ns = NONE;
        model->any_may_wait |= ranks_may_wait(model->trace, (int)i);
    }
    *state = model;
    return 0;
}

/* Whether an event is an MPI call or request that has not ended. A receive whose request was freed
 * has no end either, but nothing can wait for it; FIELD_SLACK_NS marks those. */
static bool is_open_in_mpi(const struct event *event)
{
    return (event->category == CATEGORY_MPI || event->category == CATEGORY_REMOTE_FETCH) &&
           fields_has(&event->fields, FIELD_UNFINISHED) &&
           !(event_op(event) == OP_RECV && fields_has(&event->fields, FIELD_SLACK_NS));
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct hang_model *model = state;

    if (event_is_python_stack(event))
        hang_stacks_take(model, event);
    if (event->shape > SHAPE_MARK || event->category == CATEGORY_SAMPLE ||
        event_is_python_stack(event))
        return 0;
    ranks_take(model, event);
    comms_take(model, event);
    flushes_take(model, event);
    if (is_open_in_mpi(event) || (event_is_hooked(event) && call_is_incomplete(event)))
        HANG_PUSH(model, model->calls, call_of(model->trace, event));
    return event->category == CATEGORY_NCCL ? nccl_queue_take(model, event, err) : 0;
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    (void)err;
    open_receives_take(state, match);
    return 0;
}

/* Returns a collective of the hooks that has long been open without a recorded wait, or NULL. */
static const struct op_call *find_unawaited(const struct hang_model *model)
{
    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        const struct hang_rank *rank = &model->ranks[call->rank];

        if (call->is_hooked && call->kind == CALL_COLLECTIVE && call->state == CALL_POSTED &&
            ranks_may_wait(model->trace, call->rank) &&
            rank->until_ns - MAX(call->start_ns, rank->transferred_ns) >= model->after_ns)
            return call;
    }
    return NULL;
}

/* Tells the user what the trace or this analysis could not show. */
static void add_caveats(const struct hang_model *model)
{
    const struct op_call *unawaited = model->stuck.count ? NULL : find_unawaited(model);

    if (unawaited)
        report_add_missing(model->report,
                           "Rank %d began %s long ago, and it has not ended. The trace cannot show "
                           "a wait for it on a Future or in C++, so the job may hang there.",
                           unawaited->rank, trace_name(model->trace, unawaited->name));
    if (model->unexamined)
        report_add_missing(
            model->report,
            "%lld more stuck operations are not listed, since their communicators have "
            "many older ones.",
            (long long)model->unexamined);
    if (model->has_unreported_replays && model->any_may_wait && !model->stuck.count)
        report_add_missing(
            model->report,
            "A CUDA graph replay that uses no network appears in the trace only once it has ended, "
            "so the trace cannot show a hang in one. Record with CLUSTERTRACE_NCCL_TIMING=1.");
    if (!model->brief && !model->counters.count && !model->stuck.count)
        report_add_missing(
            model->report,
            "The trace has no MPI or NCCL operations, so it cannot show a hang. Record them "
            "with gpuagent, and Gloo's with gpuagent --pytorch.");
}

static int finish_summary(void *state, struct error *err)
{
    struct hang_model *model = state;

    comms_finish(model);
    ranks_find_ends(model);
    flushes_finish(model);
    calls_find_waits(model);
    int rc = nccl_queue_find_calls(model, err);

    if (rc < 0)
        return rc;
    nccl_members_find_blind_spots(model);
    ranks_find_presence(model);
    stuck_ops_find(model);
    /* A kernel that returned only because of an abort has not finished its operation. */
    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->has_returned && model->ranks[call->rank].stuck_in != NONE)
            comms_remove_end(model, call);
    }
    if (!model->trace->failed)
        wait_graph_find_causes(model);
    if (!model->trace->failed)
        hang_sum_up(model);
    return trace_check(model->trace, err);
}

static int finish(void *state, struct error *err)
{
    struct hang_model *model = state;
    int rc = finish_summary(model, err);

    if (rc < 0)
        return rc;
    hang_add_tables(model);
    add_caveats(model);
    return trace_check(model->trace, err);
}

bool hang_is_conceivable(const struct trace *trace)
{
    for (size_t i = 0; i < trace->ranks.count; i++) {
        const struct rank *rank = &trace->ranks.items[i];

        if (rank->heard_unix_ns && ranks_may_wait(trace, (int)i))
            return true;
    }
    return false;
}

const struct analysis hang_summary_analysis = {
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .on_match = on_match,
    .finish = finish_summary,
};

const struct analysis hang_analysis = {
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .on_match = on_match,
    .finish = finish,
};
