#include "analysis/bandwidth/time_series.h"

#include <math.h>

#include "analysis/report/json_writer.h"

static int64_t bin_ns_of(const struct trace *trace)
{
    return MAX((trace->duration_ns + SERIES_BINS - 1) / SERIES_BINS, 1);
}

void bandwidth_series_add(int64_t bins[SERIES_BINS], const struct trace *trace, int64_t amount,
                          int64_t start_ns, int64_t end_ns)
{
    int64_t bin_ns = bin_ns_of(trace), given = 0;
    int64_t bin = CLAMP(start_ns / bin_ns, 0, SERIES_BINS - 1);

    for (; bin < SERIES_BINS - 1 && (bin + 1) * bin_ns < end_ns; bin++) {
        int64_t by_now = llround((double)amount * (double)((bin + 1) * bin_ns - start_ns) /
                                 (double)(end_ns - start_ns));

        rate_accumulate(&bins[bin], by_now - given);
        given = by_now;
    }
    rate_accumulate(&bins[bin], amount - given);
}

void bandwidth_series_write(const struct bandwidth_series *series, const char *kind,
                            const struct link *link, struct report *report)
{
    struct buffer *out = &report->result;
    int64_t bin_ns = bin_ns_of(&report->trace);

    for (int64_t bin = 0; bin < SERIES_BINS; bin++) {
        int64_t bytes = series->bytes[bin], timed_ns = series->timed_ns[bin];
        double rate = timed_ns ? (double)series->timed_bytes[bin] / (double)timed_ns * 1e9 : NAN;

        json_writer_row(out);
        json_writer_number(out, "start_ns", bin * bin_ns);
        json_writer_number(out, "end_ns", (bin + 1) * bin_ns);
        json_writer_text(out, "kind", kind);
        json_writer_text(out, "src", link ? report_host(report, link->src) : NULL);
        json_writer_text(out, "dst", link ? report_host(report, link->dst) : NULL);
        json_writer_number(out, "bytes", bytes);
        json_writer_rate(out, "bytes_per_s", (double)bytes / (double)bin_ns * 1e9);
        json_writer_rate(out, "transfer_bytes_per_s", rate);
    }
}
