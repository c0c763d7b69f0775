#include "analysis/analyse.h"

#include <assert.h>
#include <stdlib.h>

#include "analysis/hang/hang.h"
#include "analysis/links/collectives.h"
#include "analysis/links/device_links.h"
#include "analysis/links/occupancy.h"
#include "analysis/links/rank_links.h"
#include "analysis/links/socket_links.h"
#include "analysis/report/failure.h"
#include "analysis/report/reduced.h"
#include "analysis/write_timeline.h"
#include "base/cli/progress.h"
#include "base/file.h"
#include "base/ordered_pool.h"
#include "merge/trimmed.h"

/* Shares of the sort budget, in percent. All these sorters fill at the same time, together with the
 * reader's, which take 15. */
#define TIMELINE_PERCENT 35
#define TEXTS_PERCENT 5
#define MATCHER_PERCENT 25
#define OCCUPANCY_PERCENT 10
#define LINKS_PERCENT 5
#define DEVICE_LINKS_PERCENT 4
#define SOCKET_LINKS_PERCENT 1

#define MAX_ANALYSES 16

/* The analyses that take some kind of event. */
struct event_takers {
    struct {
        int (*on_event)(void *state, const struct event *event, struct error *err);
        void *state;
    } items[MAX_ANALYSES];
    size_t count;
};

struct analysis_pass {
    struct report *report;
    struct trace *trace;       /* the report's */
    struct timeline *timeline; /* NULL if neither a timeline nor an export is wanted */
    struct matcher *matcher;
    struct occupancy *occupancy;
    struct links *links;
    struct collectives collectives;
    struct rank_links rank_links;
    struct socket_links sockets;
    struct sorter *device_links;
    struct timeline_extras extras;
    struct analysis_context context;
    const struct analysis *chosen[MAX_ANALYSES];
    void *states[MAX_ANALYSES];
    size_t analysis_count;
    struct event_takers of_compute, of_others; /* see analysis.skips_compute */
};

/* Calls one callback of every chosen analysis that has it, and stops at the first failure. */
#define CALL_EACH(rc, pass, function, ...)                                      \
    for (size_t i = 0; (rc) == 0 && i < (pass)->analysis_count; i++) {          \
        if ((pass)->chosen[i]->function)                                        \
            (rc) = (pass)->chosen[i]->function((pass)->states[i], __VA_ARGS__); \
    }

static int on_device_transfer(void *context, const struct device_transfer *transfer,
                              struct error *err)
{
    struct analysis_pass *pass = context;
    int rc = device_links_add(pass->device_links, pass->trace, transfer, err);

    CALL_EACH(rc, pass, on_device_transfer, transfer, err)
    return rc;
}

/* Records when a rank was inside MPI or Gloo. A transfer can be timed only while both its ends are.
 */
static int count_library_call(struct analysis_pass *pass, uint32_t rank, const struct event *event,
                              struct error *err)
{
    uint64_t owner = (uint64_t)fields_get(&event->fields, FIELD_DST, -1);
    int64_t inside_ns = event->end_ns - event->start_ns;
    int rc = 0;

    /* A non-blocking operation keeps the rank inside the library only until its call returns. */
    if (fields_has(&event->fields, FIELD_ASYNC))
        inside_ns = CLAMP(fields_get(&event->fields, FIELD_CALL_NS, 0), 0, inside_ns);
    if (inside_ns)
        rc = occupancy_add(pass->occupancy, rank, ACTIVITY_IN_LIBRARY, event->start_ns,
                           event->start_ns + inside_ns, err);
    if (rc == 0 && event_op(event) == OP_UNLOCK && owner < pass->trace->ranks.count)
        rc = occupancy_add_release(pass->occupancy, (uint32_t)owner, rank, event->start_ns, err);
    if (rc == 0 && event_op(event) == OP_PROBE)
        rc = occupancy_add(pass->occupancy, rank, ACTIVITY_AWAITING, event->start_ns, event->end_ns,
                           err);
    return rc;
}

static void count_fetch(struct rank_totals *totals, const struct event *event)
{
    totals->fetches++;
    totals->fetch_ns += event->end_ns - event->start_ns;
    if (totals->fetch_bytes == UNKNOWN || !fields_has(&event->fields, FIELD_BYTES))
        totals->fetch_bytes = UNKNOWN;
    else
        totals->fetch_bytes = MIN(totals->fetch_bytes + event_bytes(event), EVENT_MAX_NS);
}

/* Adds an event to its rank's totals, and to the rank's activity over time. */
static int count_event(struct analysis_pass *pass, const struct event *event, struct error *err)
{
    uint32_t rank = trace_rank_of(pass->trace, event);
    struct rank_totals *totals = &pass->report->ranks[rank];
    enum activity activity = ACTIVITY_GPU_MEMORY;

    totals->events++;
    if (event_op(event) == OP_GET)
        count_fetch(totals, event);
    if (event_op(event) == OP_NETWORK)
        return rank_links_add(&pass->rank_links, pass->links, pass->trace, event, err);
    if (event_op(event) == OP_MIGRATE) {
        struct device_transfer transfer = match_device_transfer(pass->trace, event, "migration");

        return on_device_transfer(pass, &transfer, err);
    }
    if (event->category == CATEGORY_MPI || event_op(event) == OP_GET || event_is_hooked(event))
        return count_library_call(pass, rank, event, err);
    if (!event_is_on_gpu(event))
        return 0;
    if (event->category == CATEGORY_KERNEL) {
        totals->kernels++;
        totals->kernel_ns += event->end_ns - event->start_ns;
        activity =
            trace_is_nccl_kernel(pass->trace, event->name) ? ACTIVITY_COMM : ACTIVITY_COMPUTE;
    }
    int rc = occupancy_add(pass->occupancy, rank, activity, event->start_ns, event->end_ns, err);

    if (rc < 0 || !trace_waits_unpaired(pass->trace, event))
        return rc;
    return occupancy_add(pass->occupancy, rank, ACTIVITY_GPU_AWAITING, event->start_ns,
                         event->end_ns, err);
}

static int on_slice(void *context, const struct event *event, const struct arrows *arrows,
                    struct error *err)
{
    struct analysis_pass *pass = context;
    return pass->timeline ? timeline_add(pass->timeline, event, arrows, err) : 0;
}

static bool is_compute(const struct event *event)
{
    return (event->category == CATEGORY_CPU_OP || event->category == CATEGORY_KERNEL ||
            event_is_cuda_call(event)) &&
           event_op(event) == OP_NONE && !fields_has(&event->fields, FIELD_NEW_GROUP);
}

/* Receives each event from the reader. The matcher keeps the events that it wants, and returns them
 * through on_slice() once their flow arrows are known. */
static int on_event(void *context, struct event *event, struct error *err)
{
    struct analysis_pass *pass = context;
    int rc = event_is_counted(event) ? count_event(pass, event, err) : 0;

    if (event->category == CATEGORY_SAMPLE)
        rc = socket_links_add(&pass->sockets, pass->trace, event, err);
    if (event->category == CATEGORY_TRACER && trimmed_is_gap(pass->trace, event))
        pass->report->ranks[trace_rank_of(pass->trace, event)].is_trimmed = true;
    if (event->category == CATEGORY_TRACER && rc == 0 &&
        !strcmp(trace_name(pass->trace, event->name), "no GPU events"))
        rc = occupancy_add(pass->occupancy, trace_rank_of(pass->trace, event), ACTIVITY_UNRECORDED,
                           event->start_ns, event->end_ns, err);
    failure_watch(pass->trace, event);
    const struct event_takers *takers = is_compute(event) ? &pass->of_compute : &pass->of_others;

    for (size_t i = 0; rc == 0 && i < takers->count; i++)
        rc = takers->items[i].on_event(takers->items[i].state, event, err);
    if (rc == 0 && (rc = matcher_add(pass->matcher, event, err)) == 0)
        rc = on_slice(pass, event, NULL, err);
    return MIN(rc, 0);
}

/* Adds a matched transfer to the link between its hosts. If its timing depends on both ranks having
 * been inside the library, the occupancy sweep checks that first. */
static int count_transfer(struct analysis_pass *pass, const struct transfer *transfer,
                          struct error *err)
{
    const struct trace *trace = pass->trace;

    if (transfer->bytes == UNKNOWN || !trace_host_of(trace, transfer->src) ||
        !trace_host_of(trace, transfer->dst))
        return 0;
    struct link_sample sample = links_sample_of(trace, transfer);

    /* NCCL's network steps already count these bytes. */
    if (transfer->has_steps && sample.src != sample.dst)
        return 0;
    if (sample.allowance_ns < 0)
        return links_add(pass->links, &sample, err);
    int rc = occupancy_check(pass->occupancy, transfer->src, transfer->src_until_ns, &sample, err);

    if (rc == 0)
        rc = occupancy_check(pass->occupancy, transfer->dst, transfer->end_ns, &sample, err);
    return rc;
}

static int on_transfer(void *context, const struct transfer *transfer, struct error *err)
{
    struct analysis_pass *pass = context;
    int rc = count_transfer(pass, transfer, err);

    CALL_EACH(rc, pass, on_transfer, transfer, err)
    return rc;
}

static int on_collective(void *context, const struct collective *collective, struct error *err)
{
    struct analysis_pass *pass = context;
    int rc = collectives_add(&pass->collectives, collective, err);

    CALL_EACH(rc, pass, on_collective, collective, err)
    return rc;
}

static int on_match(void *context, const struct match *match, struct error *err)
{
    struct analysis_pass *pass = context;
    int rc = 0;

    CALL_EACH(rc, pass, on_match, match, err)
    return rc;
}

/* Records the part of an event during which its rank only waited for a peer. */
static int on_wait(void *context, const struct event *event, int64_t until_ns, struct error *err)
{
    struct analysis_pass *pass = context;
    bool is_in_calls = event->category == CATEGORY_MPI || event_is_hooked(event);

    return occupancy_add(pass->occupancy, trace_rank_of(pass->trace, event),
                         is_in_calls ? ACTIVITY_AWAITING : ACTIVITY_GPU_AWAITING, event->start_ns,
                         until_ns, err);
}

static bool writes_timeline(const struct analysis_request *request)
{
    return request->timeline || exports_are_wanted(&request->exports);
}

static void add_taker(struct event_takers *takers, const struct analysis *analysis, void *state)
{
    takers->items[takers->count].on_event = analysis->on_event;
    takers->items[takers->count++].state = state;
}

static int start_analysis(struct analysis_pass *pass, const struct analysis *analysis,
                          const void *options, struct error *err)
{
    assert(pass->analysis_count < MAX_ANALYSES);
    int rc = analysis->create(options, &pass->context, &pass->states[pass->analysis_count], err);

    if (rc != 0)
        return rc;
    if (analysis->on_event)
        add_taker(&pass->of_others, analysis, pass->states[pass->analysis_count]);
    if (analysis->on_event && !analysis->skips_compute)
        add_taker(&pass->of_compute, analysis, pass->states[pass->analysis_count]);
    pass->chosen[pass->analysis_count++] = analysis;
    return 0;
}

/* Every result and summary opens with a hang, so one is looked for even if nobody asked. That costs
 * nothing for a job that ended well. One process of a team sees too few of the events. */
static bool needs_hang_summary(const struct analysis_request *request, const struct trace *trace)
{
    for (const struct analysis_entry *entry = request->analyses; entry && entry->analysis;
         entry++) {
        if (entry->analysis == &hang_analysis || entry->analysis == &hang_summary_analysis)
            return false;
    }
    return (request->analyses || writes_timeline(request)) && !request->team &&
           hang_is_conceivable(trace);
}

/* Creates the sorters and the chosen analyses, once the ranks are known. */
static int start(struct analysis_pass *pass, const struct analysis_request *request,
                 const struct sort_budget *budget, struct error *err)
{
    struct report *report = pass->report;

    report->slow_fraction = request->slow_fraction;
    report->ranks = calloc(report->trace.ranks.count, sizeof(*report->ranks));
    pass->matcher = matcher_create(&report->trace, budget, MATCHER_PERCENT);
    pass->occupancy = occupancy_create(budget, OCCUPANCY_PERCENT);
    pass->links = links_create(budget, LINKS_PERCENT);
    pass->device_links = sorter_create(budget, DEVICE_LINKS_PERCENT);
    pass->sockets.sorter = sorter_create(budget, SOCKET_LINKS_PERCENT);
    if (writes_timeline(request))
        pass->timeline = timeline_create(&report->trace, budget, TIMELINE_PERCENT);
    if (!report->ranks || !pass->matcher || !pass->occupancy || !pass->links ||
        !pass->device_links || !pass->sockets.sorter ||
        (writes_timeline(request) && !pass->timeline))
        return error_no_memory(err);
    if (request->team)
        timeline_share(pass->timeline, request->team, &request->input.selection);
    for (size_t i = 0; i < report->trace.ranks.count; i++) {
        struct rank_totals *totals = &report->ranks[i];
        totals->compute_ns = totals->comm_ns = totals->overlap_ns = totals->idle_ns = UNKNOWN;
    }
    buffer_add_char(&report->result, '{');
    pass->context =
        (struct analysis_context){report, budget, &request->input.selection, request->brief};
    const char *options = request->options;
    int rc = 0;

    if (needs_hang_summary(request, &report->trace))
        rc = start_analysis(pass, &hang_summary_analysis, NULL, err);
    for (const struct analysis_entry *entry = request->analyses;
         rc == 0 && entry && entry->analysis; entry++)
        rc = start_analysis(pass, entry->analysis, options ? options + entry->options_offset : NULL,
                            err);
    return rc;
}

/* Runs the matcher and the sweeps over what was read, and completes the report. */
static int finish(struct analysis_pass *pass, bool is_selection, struct error *err)
{
    const struct match_observer observer = {
        pass, on_slice, on_match, on_transfer, on_collective, on_device_transfer, on_wait};
    struct report *report = pass->report;
    int rc = matcher_run(pass->matcher, &observer, &pass->extras.totals, err);

    /* Destroy each sorter as soon as it is done, which frees its temporary file. */
    matcher_destroy(pass->matcher);
    pass->matcher = NULL;
    progress_stage("analysing");
    report->matches = pass->extras.totals.matches;
    report->unmatched = pass->extras.totals.unmatched;
    report->reversed = pass->extras.totals.reversed;
    if (rc == 0)
        rc = occupancy_run(pass->occupancy, report->ranks, pass->links, err);
    occupancy_destroy(pass->occupancy);
    pass->occupancy = NULL;
    if (rc == 0)
        rc = socket_links_run(&pass->sockets, pass->links, err);
    if (rc == 0)
        rc = links_run(pass->links, report, err);
    if (rc == 0)
        rc = rank_links_finish(&pass->rank_links, report, err);
    if (rc == 0)
        rc = device_links_run(pass->device_links, report, err);
    if (rc == 0)
        rc = collectives_finish(&pass->collectives, report, err);
    reduced_restore_totals(report, is_selection);
    CALL_EACH(rc, pass, finish, err)
    return rc < 0 ? rc : trace_check(&report->trace, err);
}

/* Whether to keep the arguments of imported events, which costs memory and disk. */
static bool needs_args(const struct analysis_request *request)
{
    for (const struct analysis_entry *entry = request->analyses; entry && entry->analysis;
         entry++) {
        if (entry->analysis->needs_args)
            return true;
    }
    return writes_timeline(request);
}

int analyse(const struct analysis_request *request, struct report *report, struct error *err)
{
    struct analysis_pass pass = {.report = report, .trace = &report->trace};
    /* Spill beside the timeline, where there must be room. /tmp is often small or in memory. */
    struct path directory = exports_directory(&request->exports, request->timeline);
    struct sort_budget budget = {(size_t)request->memory_bytes, directory.text};
    struct input *input = NULL;
    int rc = exports_check(&request->exports, request->timeline, err);

    if (rc == 0 && needs_args(request) &&
        !(report->trace.texts = spill_buffer_create(&budget, TEXTS_PERCENT)))
        rc = error_no_memory(err);
    ordered_pool_choose_threads((int)MIN(request->exports.threads, ORDERED_POOL_MAX_THREADS));
    progress_open();
    progress_stage("reading");
    if (rc == 0)
        rc = input_open(&request->input, &budget, &report->trace, &input, err);
    if (rc == 0)
        rc = start(&pass, request, &budget, err);
    progress_stage("sorting");
    if (rc == 0)
        rc = input_read(input, &(struct event_sink){on_event, &pass}, err);
    input_close(input);
    progress_stage("matching");
    if (rc == 0)
        rc = finish(&pass, selection_is_partial(&request->input.selection), err);
    if (rc == 0 && pass.timeline)
        rc = links_count_over_time(pass.links, report, &pass.extras.counters,
                                   &pass.extras.counter_count, err);
    if (rc == 0 && pass.timeline)
        rc = write_timeline(request, report, pass.timeline, &pass.extras, err);
    progress_close();

    for (size_t i = 0; i < pass.analysis_count; i++)
        pass.chosen[i]->destroy(pass.states[i]);
    spill_buffer_destroy(report->trace.texts);
    report->trace.texts = NULL;
    timeline_destroy(pass.timeline);
    matcher_destroy(pass.matcher);
    occupancy_destroy(pass.occupancy);
    links_destroy(pass.links);
    collectives_free(&pass.collectives);
    socket_links_free(&pass.sockets);
    rank_links_free(&pass.rank_links);
    sorter_destroy(pass.device_links);
    return rc;
}
