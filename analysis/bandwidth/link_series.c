#include "analysis/bandwidth/link_series.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/bandwidth/link_fit.h"
#include "analysis/links/link_list.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "base/text.h"

/* The state of the link whose samples are being read. */
struct link_sweep {
    int src, dst;
    struct link_fit *fits;           /* one for each source, since their latencies differ */
    struct bandwidth_series *series; /* NULL if the link gets none */
    int64_t busy_until_ns;           /* the latest end of a large transfer */
    int64_t timed_until_ns;          /* the same among those in the series' rate */
    struct link_sample alone;        /* a large one that nothing has overlapped yet; or zeroes */
};

static struct link_sweep begin_link(struct link_series *series, struct link_fit *fits,
                                    const struct link_sample *first)
{
    struct link_sweep sweep = {first->src, first->dst, .fits = fits};

    for (size_t i = 0; i < series->count; i++) {
        if (series->links[i]->src == first->src && series->links[i]->dst == first->dst)
            sweep.series = &series->series[i];
    }
    return sweep;
}

/* Every sample adds its bytes. Only large, well-timed ones count towards the transfer rate, and
 * time in which they overlap counts once. */
static void add_to_series(struct link_sweep *sweep, const struct trace *trace,
                          const struct link_sample *sample)
{
    struct bandwidth_series *series = sweep->series;
    int64_t start_ns = sample->start_ns, end_ns = sample->end_ns, time_ns = link_sample_ns(sample);

    bandwidth_series_add(series->bytes, trace, sample->bytes, start_ns, end_ns);
    if (sample->flow_ns) {
        bandwidth_series_add(series->timed_bytes, trace, sample->flow_bytes, start_ns, end_ns);
        bandwidth_series_add(series->timed_ns, trace, sample->flow_ns, start_ns, end_ns);
    }
    if (!sample->timed || !sample->large || sample->error_ns > time_ns / DOUBT_DIVISOR)
        return;
    bandwidth_series_add(series->timed_bytes, trace, sample->bytes, start_ns, end_ns);
    if (sample->source != LINK_NETWORK_STEPS) {
        start_ns = CLAMP(sweep->timed_until_ns, start_ns, end_ns);
        time_ns = end_ns - start_ns;
        sweep->timed_until_ns = MAX(sweep->timed_until_ns, end_ns);
    }
    bandwidth_series_add(series->timed_ns, trace, time_ns, start_ns, end_ns);
}

static bool is_negligible(int64_t shared_ns, const struct link_sample *sample)
{
    return shared_ns <= (sample->end_ns - sample->start_ns) / DOUBT_DIVISOR;
}

/* Fits a transfer unless it shared the link with a large one, which hides the link's own speed. For
 * a large transfer that is known only when the next large one begins, so it is held back. */
static void fit_if_alone(struct link_sweep *sweep, const struct link_sample *sample)
{
    bool alone = is_negligible(sweep->busy_until_ns - sample->start_ns, sample);

    if (sample->source == LINK_NETWORK_STEPS || (alone && !sample->large)) {
        link_fit_add(&sweep->fits[sample->source], sample);
    } else if (sample->large) {
        if (is_negligible(sweep->alone.end_ns - sample->start_ns, &sweep->alone))
            link_fit_add(&sweep->fits[sweep->alone.source], &sweep->alone);
        sweep->alone = alone ? *sample : (struct link_sample){0};
        sweep->busy_until_ns = MAX(sweep->busy_until_ns, sample->end_ns);
    }
}

/* A bandwidth is worth most, then a latency, then having any transfer. */
static int worth_of(const struct link_line *line)
{
    return 4 * !isnan(line->bytes_per_s) + 2 * (line->latency_ns != UNKNOWN) + !!line->transfers;
}

/* Writes the link's row from the first source with the best fit, and returns that fit. */
static struct link_line finish_link(const struct link_sweep *sweep, struct long_table *table)
{
    static const char *const names[] = {"messages", "network steps", "gets and puts", "sockets"};
    struct link_line lines[LINK_SOURCE_COUNT];
    struct buffer *out = long_table_row(table);
    size_t best = 0;

    link_fit_add(&sweep->fits[sweep->alone.source], &sweep->alone);
    for (size_t i = 0; i < LINK_SOURCE_COUNT; i++) {
        lines[i] = link_fit_finish(&sweep->fits[i]);
        best = worth_of(&lines[i]) > worth_of(&lines[best]) ? i : best;
    }
    const struct link_line *line = &lines[best];
    enum basis basis = line->overstated ? BASIS_LOWER_BOUND : BASIS_MEASURED;

    json_writer_text(out, "src", report_host(table->report, sweep->src));
    json_writer_text(out, "dst", report_host(table->report, sweep->dst));
    json_writer_number(out, "latency_ns", line->latency_ns);
    json_writer_rate(out, "bytes_per_s", line->bytes_per_s);
    json_writer_number(out, "transfers", line->transfers);
    json_writer_text(out, "fitted_to", line->transfers ? names[best] : NULL);
    json_writer_number(out, "min_bytes", line->transfers ? line->min_bytes : UNKNOWN);
    json_writer_number(out, "max_bytes", line->transfers ? line->max_bytes : UNKNOWN);
    json_writer_number(out, "error_ns", line->transfers ? line->error_ns : UNKNOWN);
    json_writer_text(out, "basis", line->transfers ? basis_name(basis) : NULL);
    return *line;
}

static void report_unfitted(struct report *report, int64_t without_rate, int64_t without_latency)
{
    if (without_rate)
        report_add_missing(report,
                           "The latency and bandwidth model has no bandwidth for %lld link%s, "
                           "because the transfers "
                           "do not show how time grows with size; record messages of several "
                           "sizes, one at a time, "
                           "some over 64 KiB and much longer than the clocks' error.",
                           (long long)without_rate, text_plural(without_rate));
    if (without_latency)
        report_add_missing(
            report,
            "The latency and bandwidth model has no latency for %lld link%s, because no small "
            "messages were timed well enough; record some whose receiver is waiting, with a clock "
            "error under half their time.",
            (long long)without_latency, text_plural(without_latency));
}

int link_series_fit(struct link_series *series, struct links *links, struct report *report,
                    struct error *err)
{
    struct long_table table = long_table_begin(report, &report->result, "link_fits");
    struct link_fit *fits = calloc(LINK_SOURCE_COUNT, sizeof(*fits));
    int64_t without_rate = 0, without_latency = 0;
    struct link_sample sample = {0};
    int rc = fits ? links_rewind(links, err) : error_no_memory(err);

    link_list_choose(&report->links, link_compare_interest, series->links, LINK_SERIES_MAX);
    series->count = MIN(report->links.count, LINK_SERIES_MAX);
    if (rc == 0)
        rc = links_next(links, &sample, err);
    while (rc > 0) {
        struct link_sweep sweep = begin_link(series, fits, &sample);
        bool has_transfers = sample.source != LINK_SOCKETS;

        do {
            if (sweep.series)
                add_to_series(&sweep, &report->trace, &sample);
            fit_if_alone(&sweep, &sample);
            rc = links_next(links, &sample, err);
        } while (rc > 0 && sample.src == sweep.src && sample.dst == sweep.dst);
        if (!has_transfers)
            continue;
        struct link_line line = finish_link(&sweep, &table);

        without_rate += sweep.src != sweep.dst && isnan(line.bytes_per_s);
        without_latency += sweep.src != sweep.dst && line.latency_ns == UNKNOWN;
    }
    long_table_end(&table);
    report_unfitted(report, without_rate, without_latency);
    free(fits);
    return rc;
}

void link_series_write(const struct link_series *series, struct report *report)
{
    for (size_t i = 0; i < series->count; i++)
        bandwidth_series_write(&series->series[i], "link", series->links[i], report);
}
