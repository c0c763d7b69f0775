#include "analysis/analyse.h"

#include <stdlib.h>

#include "analysis/links/collectives.h"
#include "analysis/links/device_links.h"
#include "analysis/links/occupancy.h"
#include "analysis/links/rank_links.h"
#include "analysis/report/failure.h"
#include "analysis/report/reduced.h"
#include "analysis/write_timeline.h"
#include "base/cli/progress.h"
#include "base/file.h"
#include "base/ordered_pool.h"
#include "merge/trimmed.h"

/* Shares of the memory for sorting. All sorters fill at once, with the reader's, which take 15. */
#define TIMELINE_PERCENT 35
#define TEXTS_PERCENT 5
#define MATCHER_PERCENT 25
#define OCCUPANCY_PERCENT 10
#define LINKS_PERCENT 5
#define DEVICE_LINKS_PERCENT 5

struct analysis {
    struct report *report;
    struct timeline *timeline; /* NULL if none is wanted */
    struct matcher *matcher;
    struct occupancy *occupancy;
    struct links *links;
    struct collectives collectives;
    struct rank_links rank_links;
    struct sorter *device_links;
    struct match_totals totals;
    const struct question *const *questions;
    void *states[ANALYSE_MAX_QUESTIONS];
    size_t question_count;
};

/* Calls a function of each question that has it, while `rc` is 0. */
#define ASK_EACH(rc, analysis, function, ...)                                              \
    for (size_t q = 0; (rc) == 0 && q < (analysis)->question_count; q++) {                 \
        if ((analysis)->questions[q]->function)                                            \
            (rc) = (analysis)->questions[q]->function((analysis)->states[q], __VA_ARGS__); \
    }

static int on_device_transfer(void *context, const struct device_transfer *transfer,
                              struct error *err)
{
    struct analysis *analysis = context;
    int rc = device_links_add(analysis->device_links, &analysis->report->trace, transfer, err);

    ASK_EACH(rc, analysis, on_device_transfer, transfer, err)
    return rc;
}

static int count_migration(struct analysis *analysis, const struct event *event, struct error *err)
{
    struct device_transfer transfer =
        match_device_transfer(&analysis->report->trace, event, "migration");
    return on_device_transfer(analysis, &transfer, err);
}

static int count_library_call(struct analysis *analysis, uint32_t rank, const struct event *event,
                              struct error *err)
{
    uint64_t owner = (uint64_t)fields_get(&event->fields, FIELD_DST, -1);
    int64_t inside_ns = event->end_ns - event->start_ns;
    int rc = 0;

    /* An operation that outlasts its call is in the library only during that. */
    if (fields_has(&event->fields, FIELD_ASYNC))
        inside_ns = CLAMP(fields_get(&event->fields, FIELD_CALL_NS, 0), 0, inside_ns);
    if (inside_ns)
        rc = occupancy_add(analysis->occupancy, rank, ACTIVITY_IN_LIBRARY, event->start_ns,
                           event->start_ns + inside_ns, err);
    if (rc == 0 && event_op(event) == OP_UNLOCK && owner < analysis->report->trace.ranks.count)
        rc =
            occupancy_add_release(analysis->occupancy, (uint32_t)owner, rank, event->start_ns, err);
    if (rc == 0 && event_op(event) == OP_PROBE)
        rc = occupancy_add(analysis->occupancy, rank, ACTIVITY_AWAITING, event->start_ns,
                           event->end_ns, err);
    return rc;
}

static void count_fetch(struct rank_totals *totals, const struct event *event)
{
    totals->fetches++;
    totals->fetch_ns += event->end_ns - event->start_ns;
    totals->fetch_bytes = totals->fetch_bytes == UNKNOWN || !fields_has(&event->fields, FIELD_BYTES)
                              ? UNKNOWN
                              : MIN(totals->fetch_bytes + event_bytes(event), EVENT_MAX_NS);
}

static int count_event(struct analysis *analysis, const struct event *event, struct error *err)
{
    uint32_t rank = trace_rank_of(&analysis->report->trace, event);
    struct rank_totals *totals = &analysis->report->ranks[rank];
    enum activity activity = ACTIVITY_GPU_MEMORY;

    totals->events++;
    if (event_op(event) == OP_GET)
        count_fetch(totals, event);
    if (event_op(event) == OP_NETWORK)
        return rank_links_add(&analysis->rank_links, analysis->links, &analysis->report->trace,
                              event, err);
    if (event_op(event) == OP_MIGRATE)
        return count_migration(analysis, event, err);
    if (event->category == CATEGORY_MPI || event_op(event) == OP_GET)
        return count_library_call(analysis, rank, event, err);
    if (!event_is_on_gpu(event))
        return 0;
    if (event->category == CATEGORY_KERNEL) {
        totals->kernels++;
        totals->kernel_ns += event->end_ns - event->start_ns;
        activity = trace_is_nccl_kernel(&analysis->report->trace, event->name) ? ACTIVITY_COMM
                                                                               : ACTIVITY_COMPUTE;
    }
    return occupancy_add(analysis->occupancy, rank, activity, event->start_ns, event->end_ns, err);
}

static int on_slice(void *context, const struct event *event, const struct arrows *arrows,
                    struct error *err)
{
    struct analysis *analysis = context;
    return analysis->timeline ? timeline_add(analysis->timeline, event, arrows, err) : 0;
}

static int on_event(void *context, struct event *event, struct error *err)
{
    struct analysis *analysis = context;
    int rc = event_is_counted(event) ? count_event(analysis, event, err) : 0;

    if (event->category == CATEGORY_TRACER && trimmed_is_gap(&analysis->report->trace, event))
        analysis->report->ranks[trace_rank_of(&analysis->report->trace, event)].is_trimmed = true;
    failure_watch(&analysis->report->trace, event);
    ASK_EACH(rc, analysis, on_event, event, err)
    if (rc == 0 && (rc = matcher_add(analysis->matcher, event, err)) == 0)
        rc = on_slice(analysis, event, NULL, err);
    return MIN(rc, 0);
}

static int count_transfer(struct analysis *analysis, const struct transfer *transfer,
                          struct error *err)
{
    const struct trace *trace = &analysis->report->trace;

    if (transfer->bytes == UNKNOWN || !trace_host_of(trace, transfer->src) ||
        !trace_host_of(trace, transfer->dst))
        return 0;
    struct link_sample sample = links_sample_of(trace, transfer);

    if (transfer->has_steps && sample.src != sample.dst)
        return 0;
    if (sample.allowance_ns < 0)
        return links_add(analysis->links, &sample, err);
    int rc =
        occupancy_check(analysis->occupancy, transfer->src, transfer->src_until_ns, &sample, err);
    return rc < 0 ? rc
                  : occupancy_check(analysis->occupancy, transfer->dst, transfer->end_ns, &sample,
                                    err);
}

static int on_transfer(void *context, const struct transfer *transfer, struct error *err)
{
    struct analysis *analysis = context;
    int rc = count_transfer(analysis, transfer, err);

    ASK_EACH(rc, analysis, on_transfer, transfer, err)
    return rc;
}

static int on_collective(void *context, const struct collective *collective, struct error *err)
{
    struct analysis *analysis = context;
    int rc = collectives_add(&analysis->collectives, collective, err);

    ASK_EACH(rc, analysis, on_collective, collective, err)
    return rc;
}

static int on_match(void *context, const struct match *match, struct error *err)
{
    struct analysis *analysis = context;
    int rc = 0;

    ASK_EACH(rc, analysis, on_match, match, err)
    return rc;
}

static int on_wait(void *context, const struct event *event, int64_t until_ns, struct error *err)
{
    struct analysis *analysis = context;

    return occupancy_add(analysis->occupancy, trace_rank_of(&analysis->report->trace, event),
                         event->category == CATEGORY_MPI ? ACTIVITY_AWAITING
                                                         : ACTIVITY_GPU_AWAITING,
                         event->start_ns, until_ns, err);
}

static bool draws(const struct analysis_request *request)
{
    return request->timeline || exports_are_wanted(&request->exports);
}

static int start(struct analysis *analysis, const struct analysis_request *request,
                 const struct sort_budget *budget, struct error *err)
{
    struct report *report = analysis->report;

    report->slow_fraction = request->slow_fraction;
    report->ranks = calloc(report->trace.ranks.count, sizeof(*report->ranks));
    analysis->matcher = matcher_create(&report->trace, budget, MATCHER_PERCENT);
    analysis->occupancy = occupancy_create(budget, OCCUPANCY_PERCENT);
    analysis->links = links_create(budget, LINKS_PERCENT);
    analysis->device_links = sorter_create(budget, DEVICE_LINKS_PERCENT);
    if (draws(request))
        analysis->timeline = timeline_create(&report->trace, budget, TIMELINE_PERCENT);
    if (!report->ranks || !analysis->matcher || !analysis->occupancy || !analysis->links ||
        !analysis->device_links || (draws(request) && !analysis->timeline))
        return error_no_memory(err);
    if (request->team)
        timeline_share(analysis->timeline, request->team, &request->input.selection);
    for (size_t i = 0; i < report->trace.ranks.count; i++) {
        struct rank_totals *totals = &report->ranks[i];
        totals->compute_ns = totals->comm_ns = totals->overlap_ns = totals->idle_ns = UNKNOWN;
    }
    int rc = 0;

    buffer_add_char(&report->answer, '{');
    analysis->questions = request->questions;
    for (size_t q = 0; rc == 0 && q < ANALYSE_MAX_QUESTIONS && request->questions[q]; q++) {
        rc = request->questions[q]->create(request, report, budget, &analysis->states[q], err);
        analysis->question_count += rc == 0;
    }
    return rc;
}

static int answer(struct analysis *analysis, bool is_selection, struct error *err)
{
    const struct match_observer observer = {
        analysis, on_slice, on_match, on_transfer, on_collective, on_device_transfer, on_wait};
    struct report *report = analysis->report;
    struct match_totals totals = {0};
    int rc = matcher_run(analysis->matcher, &observer, &totals, err);

    /* Each sort gives back its temporary file as soon as it can. */
    matcher_destroy(analysis->matcher);
    analysis->matcher = NULL;
    progress_stage("analysing");
    report->matches = totals.matches;
    report->unmatched = totals.unmatched;
    report->reversed = totals.reversed;
    analysis->totals = totals;
    if (rc == 0)
        rc = occupancy_run(analysis->occupancy, report->ranks, analysis->links, err);
    occupancy_destroy(analysis->occupancy);
    analysis->occupancy = NULL;
    if (rc == 0)
        rc = links_run(analysis->links, report, err);
    if (rc == 0)
        rc = rank_links_finish(&analysis->rank_links, report, err);
    if (rc == 0)
        rc = device_links_run(analysis->device_links, report, err);
    if (rc == 0)
        rc = collectives_finish(&analysis->collectives, report, err);
    reduced_restore_totals(report, is_selection);
    ASK_EACH(rc, analysis, answer, err)
    return rc < 0 ? rc : trace_check(&report->trace, err);
}

static int write_timeline(struct analysis *analysis, const struct analysis_request *request,
                          struct error *err)
{
    struct timeline_extras extras = {.totals = analysis->totals};
    int rc = links_count_over_time(analysis->links, analysis->report, &extras.counters,
                                   &extras.counter_count, err);

    return rc < 0 ? rc : drawing_write(request, analysis->report, analysis->timeline, &extras, err);
}

static bool needs_args(const struct analysis_request *request)
{
    for (size_t q = 0; q < ANALYSE_MAX_QUESTIONS && request->questions[q]; q++) {
        if (request->questions[q]->needs_args)
            return true;
    }
    return draws(request);
}

int analyse(const struct analysis_request *request, struct report *report, struct error *err)
{
    struct analysis analysis = {.report = report};
    /* Beside the timeline there is room for it, while /tmp is often small or in memory. */
    struct path directory = exports_directory(&request->exports, request->timeline);
    struct sort_budget budget = {(size_t)request->memory_bytes, directory.text};
    struct spill_buffer *texts =
        needs_args(request) ? spill_buffer_create(&budget, TEXTS_PERCENT) : NULL;
    struct input *input = NULL;
    int rc = needs_args(request) && !texts
                 ? error_no_memory(err)
                 : exports_check(&request->exports, request->timeline, err);

    report->trace.texts = texts;
    ordered_pool_choose_threads((int)MIN(request->exports.threads, ORDERED_POOL_MAX_THREADS));
    progress_open();
    progress_stage("reading");
    if (rc == 0)
        rc = input_open(&request->input, &budget, &report->trace, &input, err);
    if (rc == 0)
        rc = start(&analysis, request, &budget, err);
    progress_stage("sorting");
    if (rc == 0)
        rc = input_read(input, &(struct event_sink){on_event, &analysis}, err);
    input_close(input);
    progress_stage("matching");
    if (rc == 0)
        rc = answer(&analysis, selection_is_partial(&request->input.selection), err);
    if (rc == 0 && draws(request))
        rc = write_timeline(&analysis, request, err);
    progress_close();

    for (size_t q = 0; q < analysis.question_count; q++)
        analysis.questions[q]->destroy(analysis.states[q]);
    report->trace.texts = NULL;
    spill_buffer_destroy(texts);
    timeline_destroy(analysis.timeline);
    matcher_destroy(analysis.matcher);
    occupancy_destroy(analysis.occupancy);
    links_destroy(analysis.links);
    collectives_free(&analysis.collectives);
    rank_links_free(&analysis.rank_links);
    sorter_destroy(analysis.device_links);
    return rc;
}
