/* Turns what the matcher finds into samples, and hands them to each table. */
#include "analysis/bandwidth/bandwidth.h"

#include <stdlib.h>

#include "analysis/bandwidth/by_size.h"
#include "analysis/bandwidth/input_waits.h"
#include "analysis/bandwidth/link_series.h"
#include "analysis/bandwidth/slow_table.h"
#include "analysis/bandwidth/versus_baseline.h"
#include "analysis/links/links.h"
#include "analysis/report/json_writer.h"
#include "base/text.h"

#define EXAMPLES_PERCENT 1

struct traffic {
    struct bandwidth_request request;
    bool brief;
    struct report *report;
    struct baseline baseline;
    struct by_size kinds;
    struct spill_buffer *examples; /* for the slow places */
    struct input_waits waits;
    struct link_series *links; /* NULL in a brief answer */
    int64_t unsized;

    /* These are kept until their match, which comes next, shows their events. */
    struct transfer message;
    struct collective collective;
    bool has_message, has_collective;
};

static void destroy(void *state)
{
    struct traffic *traffic = state;

    if (!traffic)
        return;
    baseline_free(&traffic->baseline);
    by_size_free(&traffic->kinds);
    spill_buffer_destroy(traffic->examples);
    input_waits_free(&traffic->waits);
    link_series_destroy(traffic->links);
    free(traffic);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    struct traffic *traffic = calloc(1, sizeof(*traffic));
    int rc = 0;

    if (!traffic)
        return error_no_memory(err);
    if (options)
        traffic->request = *(const struct bandwidth_request *)options;
    traffic->brief = context->brief;
    traffic->report = context->report;
    if (traffic->request.baseline)
        rc = baseline_read(traffic->request.baseline, &traffic->baseline, err);
    if (rc == 0 && !(traffic->examples = spill_buffer_create(context->budget, EXAMPLES_PERCENT)))
        rc = error_no_memory(err);
    if (rc == 0 && !context->brief &&
        !(traffic->links =
              link_series_create(context->budget, ANALYSIS_PERCENT - EXAMPLES_PERCENT)))
        rc = error_no_memory(err);
    if (rc < 0) {
        destroy(traffic);
        return rc;
    }
    context->report->baseline_bytes_per_s = traffic->baseline.peak_bytes_per_s;
    *state = traffic;
    return 0;
}

static int count_passage(struct traffic *traffic, const struct traffic_passage *passage,
                         struct error *err)
{
    slow_table_add(traffic->examples, passage->src, passage->dst, &passage->sample);
    return traffic->links ? link_series_add(traffic->links, passage, err) : 0;
}

static int count_steps(struct traffic *traffic, const struct event *event, struct error *err)
{
    const struct trace *trace = &traffic->report->trace;
    uint64_t src = (uint64_t)fields_get(&event->fields, FIELD_SRC, -1);
    uint64_t dst = (uint64_t)fields_get(&event->fields, FIELD_DST, -1);

    if (src >= trace->ranks.count || dst >= trace->ranks.count)
        return 0;
    struct link_sample link = links_sample_of_steps(trace, (uint32_t)src, (uint32_t)dst, event);
    bool timed = link.error_ns != UNKNOWN && !link.waited;
    struct traffic_passage passage = {
        {link.bytes, link.start_ns, link.end_ns,
         .time_ns = timed ? MIN(link.busy_ns, EVENT_MAX_NS) : UNKNOWN},
        link.src,
        link.dst,
        SOURCE_NETWORK_STEPS,
        MAX(fields_get(&event->fields, FIELD_CALLS, 1), 1),
    };
    struct traffic_kind kind = {TRAFFIC_STEPS_OF_NCCL, .library = LIBRARY_NCCL};
    int rc = by_size_add(&traffic->kinds, trace, kind, 0, &passage.sample, err);

    return rc < 0 || link.src < 0 || link.dst < 0 ? rc : count_passage(traffic, &passage, err);
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct traffic *traffic = state;

    if (event_op(event) == OP_NONE || !event_is_counted(event))
        return 0;
    if (event_op(event) == OP_NETWORK)
        return count_steps(traffic, event, err);
    return traffic->brief
               ? 0
               : input_waits_add_event(&traffic->waits, &traffic->report->trace, event, err);
}

/* A message that could move before its receiver came has no time that is free of waiting. */
static struct transfer_sample sample_of(const struct link_sample *link,
                                        const struct transfer *transfer, bool is_async)
{
    int64_t time_ns = link->end_ns - link->start_ns;
    bool timed = link->error_ns != UNKNOWN && link->start_ns >= transfer->ready_ns &&
                 transfer->slack_ns <= time_ns / TRAFFIC_DOUBT_DIVISOR;

    return (struct transfer_sample){
        .bytes = link->bytes,
        .start_ns = link->start_ns,
        .end_ns = link->end_ns,
        .time_ns = timed ? time_ns : UNKNOWN,
        .error_ns = timed ? link->error_ns : 0,
        .overstated = (is_async && !transfer->by_gpu) || transfer->first_contact,
    };
}

static int count_transfer(struct traffic *traffic, const struct transfer *transfer,
                          struct traffic_kind kind, bool is_async, struct error *err)
{
    const struct trace *trace = &traffic->report->trace;

    if (transfer->bytes == UNKNOWN) {
        traffic->unsized++;
        return 0;
    }
    struct link_sample link = links_sample_of(trace, transfer);
    struct traffic_passage passage = {sample_of(&link, transfer, is_async), link.src, link.dst,
                                      transfer->op == OP_SEND ? SOURCE_MESSAGES : SOURCE_ONE_SIDED,
                                      1};
    int rc = by_size_add(&traffic->kinds, trace, kind, 0, &passage.sample, err);

    if (rc < 0 || !trace_host_of(trace, transfer->src) || !trace_host_of(trace, transfer->dst) ||
        (transfer->has_steps && link.src != link.dst))
        return rc;
    return count_passage(traffic, &passage, err);
}

static int on_transfer(void *state, const struct transfer *transfer, struct error *err)
{
    struct traffic *traffic = state;
    struct traffic_kind kind = {TRAFFIC_ONE_SIDED, .op = transfer->op};

    /* A get or put may also have waited for its owner, or for a lock. */
    if (transfer->op != OP_SEND)
        return count_transfer(traffic, transfer, kind, true, err);
    traffic->message = *transfer;
    traffic->has_message = true;
    return 0;
}

static int on_collective(void *state, const struct collective *collective, struct error *err)
{
    struct traffic *traffic = state;

    (void)err;
    traffic->collective = *collective;
    traffic->has_collective = collective->ranks > 1;
    return 0;
}

static int count_message(struct traffic *traffic, const struct match *match, struct error *err)
{
    const struct event *one = &match->members[0].event, *other = &match->members[1].event;
    const struct event *receive = event_op(one) == OP_RECV ? one : other;
    struct traffic_kind kind = {TRAFFIC_MESSAGE,
                                .library = match_library(&traffic->report->trace, receive)};
    bool is_async = (one->fields.present | other->fields.present) & FIELD_BIT(FIELD_ASYNC);

    return count_transfer(traffic, &traffic->message, kind, is_async, err);
}

static int count_collective(struct traffic *traffic, const struct match *match, struct error *err)
{
    const struct collective *collective = &traffic->collective;
    int64_t start_ns = match->members[match->count - 1].event.start_ns;
    bool timed = !collective->untimed && collective->error_ns != UNKNOWN;
    struct transfer_sample sample = {
        .bytes = collective->bytes,
        .start_ns = start_ns,
        .end_ns = start_ns + collective->transfer_ns,
        .time_ns = timed ? collective->transfer_ns : UNKNOWN,
        .error_ns = timed ? collective->error_ns : 0,
        .overstated = collective->ended_unseen || collective->partial,
    };
    struct traffic_kind kind = {TRAFFIC_COLLECTIVE, collective->library, .op = collective->op};

    if (collective->bytes == UNKNOWN) {
        traffic->unsized++;
        return 0;
    }
    return by_size_add(&traffic->kinds, &traffic->report->trace, kind, collective->ranks, &sample,
                       err);
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    struct traffic *traffic = state;
    int rc = 0;

    if (traffic->has_message)
        rc = count_message(traffic, match, err);
    else if (traffic->has_collective)
        rc = count_collective(traffic, match, err);
    traffic->has_message = traffic->has_collective = false;
    return rc < 0 || traffic->brief
               ? rc
               : input_waits_add_match(&traffic->waits, &traffic->report->trace, match, err);
}

static int on_device_transfer(void *state, const struct device_transfer *transfer,
                              struct error *err)
{
    struct traffic *traffic = state;
    const struct trace *trace = &traffic->report->trace;
    struct traffic_kind kind = {TRAFFIC_BETWEEN_GPUS, .path = transfer->path};
    struct transfer_sample sample = {transfer->bytes, transfer->start_ns, transfer->end_ns,
                                     .time_ns = transfer->end_ns - transfer->start_ns};

    if (!strcmp(trace_name(trace, transfer->src), DEVICE_HOST))
        kind.family = TRAFFIC_TO_GPU;
    else if (!strcmp(trace_name(trace, transfer->dst), DEVICE_HOST))
        kind.family = TRAFFIC_TO_HOST;
    return by_size_add(&traffic->kinds, trace, kind, 0, &sample, err);
}

static void tell_lacks(const struct traffic *traffic, size_t sizes)
{
    if (traffic->unsized)
        report_lack(traffic->report,
                    "The tables by size and over time leave out %lld transfer%s of unknown size; "
                    "record with gpuagent, or have the profiler record shapes and memory.",
                    (long long)traffic->unsized, text_plural(traffic->unsized));
    else if (!sizes)
        report_lack(traffic->report,
                    "The trace has no matched transfer or copy with a size; give the traces of all "
                    "ranks, or record with gpuagent -t cuda,nccl,mpi.");
}

static int finish(void *state, struct error *err)
{
    struct traffic *traffic = state;
    struct report *report = traffic->report;
    const char *baseline = traffic->request.baseline;
    int rc = slow_table_answer(traffic->examples, report, err);
    size_t sizes = by_size_answer_sizes(&traffic->kinds, report);

    if (rc < 0 || traffic->brief)
        return rc;
    tell_lacks(traffic, sizes);
    if ((rc = link_series_answer_fits(traffic->links, report, err)) < 0)
        return rc;
    json_writer_table(&report->answer, "traffic_over_time");
    by_size_answer_courses(&traffic->kinds, report);
    link_series_answer_courses(traffic->links, report);
    json_writer_end_table(&report->answer);
    input_waits_answer(&traffic->waits, report);
    if (baseline)
        versus_baseline_answer(&traffic->baseline, baseline, report);
    return 0;
}

const struct analysis bandwidth_analysis = {
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .on_match = on_match,
    .on_transfer = on_transfer,
    .on_collective = on_collective,
    .on_device_transfer = on_device_transfer,
    .finish = finish,
};
