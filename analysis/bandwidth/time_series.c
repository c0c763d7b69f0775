#include "analysis/bandwidth/time_series.h"

#include <math.h>

#include "analysis/bandwidth/sample.h"
#include "analysis/report/json_writer.h"

static int64_t step_ns_of(const struct trace *trace)
{
    return MAX((trace->duration_ns + TRAFFIC_STEPS - 1) / TRAFFIC_STEPS, 1);
}

void bandwidth_series_add(struct bandwidth_series *course, const struct trace *trace,
                          int64_t amount, int64_t start_ns, int64_t end_ns)
{
    int64_t step_ns = step_ns_of(trace), given = 0;
    int64_t step = CLAMP(start_ns / step_ns, 0, TRAFFIC_STEPS - 1);

    for (; step < TRAFFIC_STEPS - 1 && (step + 1) * step_ns < end_ns; step++) {
        int64_t by_now = llround((double)amount * (double)((step + 1) * step_ns - start_ns) /
                                 (double)(end_ns - start_ns));

        traffic_accumulate(&course->steps[step], by_now - given);
        given = by_now;
    }
    traffic_accumulate(&course->steps[step], amount - given);
}

void bandwidth_series_answer(const struct traffic_series *series, struct report *report)
{
    struct buffer *out = &report->answer;
    int64_t step_ns = step_ns_of(&report->trace);

    for (int64_t step = 0; step < TRAFFIC_STEPS; step++) {
        int64_t bytes = series->bytes->steps[step];
        int64_t timed_ns = series->timed_ns ? series->timed_ns->steps[step] : 0;

        json_writer_row(out);
        json_writer_number(out, "start_ns", step * step_ns);
        json_writer_number(out, "end_ns", (step + 1) * step_ns);
        json_writer_text(out, "kind", series->kind);
        json_writer_text(out, "src", series->src);
        json_writer_text(out, "dst", series->dst);
        json_writer_number(out, "bytes", bytes);
        json_writer_rate(out, "bytes_per_s", (double)bytes / (double)step_ns * 1e9);
        json_writer_rate(
            out, "transfer_bytes_per_s",
            timed_ns ? (double)series->timed_bytes->steps[step] / (double)timed_ns * 1e9 : NAN);
    }
}
