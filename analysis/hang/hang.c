#include "analysis/hang/hang.h"

#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/clock.h"

#define DEFAULT_AFTER_NS (5 * NS_PER_S)

struct search {
    struct hang_model model;
    struct report *report;
    bool brief;
};

static void free_objects(struct map *map)
{
    MAP_EACH (slot, map)
        free(slot->pointer);
    map_free(map);
}

static void destroy(void *state)
{
    struct search *search = state;
    struct hang_model *model = &search->model;

    knots_free(model);
    free(model->ranks);
    free(model->tallies.items);
    free(model->calls.items);
    map_free(&model->tally_by_key);
    free(model->connecting.items);
    free_objects(&model->lives);
    free_objects(&model->flushed);
    map_free(&model->replayed);
    map_free(&model->streams);
    map_free(&model->mailboxes);
    sorter_destroy(model->operations);
    free(search);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    const struct hang_request *request = options;
    struct search *search = calloc(1, sizeof(*search));

    if (!search)
        return error_no_memory(err);
    struct hang_model *model = &search->model;

    search->report = context->report;
    search->brief = context->brief;
    model->trace = &context->report->trace;
    model->after_ns =
        request && request->after_ns ? MIN(request->after_ns, EVENT_MAX_NS) : DEFAULT_AFTER_NS;
    model->ranks = calloc(context->report->trace.ranks.count + 1, sizeof(*model->ranks));
    model->operations = sorter_create(context->budget, ANALYSIS_PERCENT);
    if (!model->ranks || !model->operations) {
        destroy(search);
        return error_no_memory(err);
    }
    for (size_t i = 0; i < context->report->trace.ranks.count; i++) {
        model->ranks[i] =
            (struct rank_state){.gap_ns = NONE, .gpu_gap_ns = NONE, .knot = NONE, .gpu_knot = NONE};
        model->any_may_wait |= ranks_may_wait(model->trace, (int)i);
    }
    *state = search;
    return 0;
}

/* A receive whose request was freed has no end either, but nobody can wait for it. */
static bool is_open_in_mpi(const struct event *event)
{
    return (event->category == CATEGORY_MPI || event->category == CATEGORY_REMOTE_FETCH) &&
           fields_has(&event->fields, FIELD_UNFINISHED) &&
           !(event_op(event) == OP_RECV && fields_has(&event->fields, FIELD_SLACK_NS));
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct hang_model *model = &((struct search *)state)->model;

    if (event->shape > SHAPE_MARK || event->category == CATEGORY_SAMPLE)
        return 0;
    ranks_take(model, event);
    tallies_take(model, event);
    flushes_take(model, event);
    if (is_open_in_mpi(event))
        HANG_PUSH(model, model->calls, call_of(model->trace, event));
    return event->category == CATEGORY_NCCL ? queue_take(model, event, err) : 0;
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    (void)err;
    partners_take(&((struct search *)state)->model, match);
    return 0;
}

static void add_lacks(const struct search *search)
{
    const struct hang_model *model = &search->model;

    if (model->unexamined)
        report_lack(search->report,
                    "%lld more stuck operations are not listed, since their communicators have "
                    "many older ones.",
                    (long long)model->unexamined);
    if (model->has_unreported_replays && model->any_may_wait && !model->knots.count)
        report_lack(
            search->report,
            "The trace shows a graph replay that uses no network only once it has ended, so "
            "it cannot show a hang in one. Record with CLUSTERTRACE_NCCL_TIMING=1.");
    if (!search->brief && !model->tallies.count && !model->knots.count)
        report_lack(
            search->report,
            "The trace has no MPI or NCCL operations, so it cannot show a hang. Record them "
            "with gpuagent.");
}

static int finish(void *state, struct error *err)
{
    struct search *search = state;
    struct hang_model *model = &search->model;

    tallies_settle(model);
    ranks_find_ends(model);
    flushes_settle(model);
    calls_find_waits(model);
    int rc = queue_find_calls(model, err);

    if (rc < 0)
        return rc;
    members_find_blind_spots(model);
    ranks_find_presence(model);
    knots_form(model);
    for (const struct call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->has_returned && model->ranks[call->rank].knot != NONE)
            tallies_remove_end(model, call);
    }
    if (!model->trace->failed)
        causes_find(model);
    if (!model->trace->failed)
        tables_add_hangs(model, search->brief, &search->report->answer);
    add_lacks(search);
    return trace_check(model->trace, err);
}

const struct analysis hang_analysis = {
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .on_match = on_match,
    .finish = finish,
};
