/* Hands each transfer, collective and copy to the tables of bandwidth.h. */
#include "analysis/bandwidth/bandwidth.h"

#include <stdlib.h>

#include "analysis/bandwidth/by_size.h"
#include "analysis/bandwidth/input_waits.h"
#include "analysis/bandwidth/link_series.h"
#include "analysis/bandwidth/slow_table.h"
#include "analysis/bandwidth/versus_baseline.h"
#include "analysis/links/collectives.h"
#include "analysis/report/json_writer.h"
#include "base/text.h"

struct traffic {
    struct bandwidth_request request;
    bool brief;
    struct report *report;
    struct baseline baseline;
    struct by_size kinds;
    struct input_waits waits;
    struct link_series series;
    int64_t unsized; /* transfers and collectives of unknown size */
};

static void destroy(void *state)
{
    struct traffic *traffic = state;

    baseline_free(&traffic->baseline);
    by_size_free(&traffic->kinds);
    input_waits_free(&traffic->waits);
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
    if (rc < 0) {
        destroy(traffic);
        return rc;
    }
    context->report->baseline_bytes_per_s = traffic->baseline.peak_bytes_per_s;
    *state = traffic;
    return 0;
}

static int count(struct traffic *traffic, struct traffic_kind kind, double bus_factor,
                 const struct link_sample *sample, struct error *err)
{
    if (sample->bytes != UNKNOWN)
        return by_size_add(&traffic->kinds, &traffic->report->trace, kind, bus_factor, sample, err);
    traffic->unsized++;
    return 0;
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct traffic *traffic = state;
    const struct trace *trace = &traffic->report->trace;
    struct traffic_kind kind = {TRAFFIC_NETWORK_STEPS, .library = LIBRARY_NCCL};
    struct link_sample sample;

    if (event_op(event) == OP_NONE || !event_is_counted(event))
        return 0;
    if (event_op(event) != OP_NETWORK)
        return traffic->brief ? 0 : input_waits_add_event(&traffic->waits, trace, event, err);
    return links_sample_of_steps(trace, event, &sample) ? count(traffic, kind, 1, &sample, err) : 0;
}

static int on_transfer(void *state, const struct transfer *transfer, struct error *err)
{
    struct traffic *traffic = state;
    struct link_sample sample = links_sample_of(&traffic->report->trace, transfer);
    struct traffic_kind kind = {TRAFFIC_MESSAGE, .library = transfer->library};

    if (transfer->op != OP_SEND)
        kind = (struct traffic_kind){TRAFFIC_ONE_SIDED, .op = transfer->op};
    return count(traffic, kind, 1, &sample, err);
}

static int on_collective(void *state, const struct collective *collective, struct error *err)
{
    struct traffic_kind kind = {TRAFFIC_COLLECTIVE, collective->library, .op = collective->op};
    struct link_sample sample = {
        .bytes = collective->bytes,
        .start_ns = collective->start_ns,
        .end_ns = collective->start_ns + collective->transfer_ns,
        .error_ns = collective->error_ns,
        .timed = !collective->untimed && collective->error_ns != UNKNOWN,
        .overstated = collective->ended_unseen || collective->partial,
    };

    if (collective->ranks <= 1)
        return 0;
    return count(state, kind, collectives_bus_factor(collective), &sample, err);
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    struct traffic *traffic = state;

    if (traffic->brief)
        return 0;
    return input_waits_add_match(&traffic->waits, &traffic->report->trace, match, err);
}

static int on_device_transfer(void *state, const struct device_transfer *transfer,
                              struct error *err)
{
    struct traffic *traffic = state;
    const struct trace *trace = &traffic->report->trace;
    struct traffic_kind kind = {TRAFFIC_BETWEEN_GPUS, .path = transfer->path};
    struct link_sample sample = {
        .bytes = transfer->bytes, transfer->start_ns, transfer->end_ns, .timed = true};

    if (!strcmp(trace_name(trace, transfer->src), DEVICE_HOST))
        kind.family = TRAFFIC_TO_GPU;
    else if (!strcmp(trace_name(trace, transfer->dst), DEVICE_HOST))
        kind.family = TRAFFIC_TO_HOST;
    return count(traffic, kind, 1, &sample, err);
}

static void report_missing(const struct traffic *traffic, size_t sizes)
{
    if (traffic->unsized)
        report_add_missing(
            traffic->report,
            "The tables by size and over time leave out %lld transfer%s of unknown size; "
            "record with gpuagent, or have the profiler record shapes and memory.",
            (long long)traffic->unsized, text_plural(traffic->unsized));
    else if (!sizes)
        report_add_missing(
            traffic->report,
            "The trace has no matched transfer or copy with a size; give the traces of all "
            "ranks, or record with gpuagent -t cuda,nccl,mpi.");
}

static int finish(void *state, struct error *err)
{
    struct traffic *traffic = state;
    struct report *report = traffic->report;
    const char *baseline = traffic->request.baseline;
    int rc = slow_table_write(report->link_samples, report, err);
    size_t sizes = by_size_write_sizes(&traffic->kinds, report);

    if (rc < 0 || traffic->brief)
        return rc;
    report_missing(traffic, sizes);
    if ((rc = link_series_fit(&traffic->series, report->link_samples, report, err)) < 0)
        return rc;
    json_writer_table(&report->result, "traffic_over_time");
    by_size_write_series(&traffic->kinds, report);
    link_series_write(&traffic->series, report);
    json_writer_end_table(&report->result);
    input_waits_write(&traffic->waits, report);
    if (baseline)
        versus_baseline_write(&traffic->baseline, baseline, report);
    return 0;
}

const struct analysis bandwidth_analysis = {
    .skips_compute = true,
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .on_match = on_match,
    .on_transfer = on_transfer,
    .on_collective = on_collective,
    .on_device_transfer = on_device_transfer,
    .finish = finish,
};
