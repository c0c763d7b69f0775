#include "analysis/traffic_course.h"

#include <math.h>

#include "analysis/answer.h"
#include "analysis/traffic_sample.h"

static int64_t step_ns_of(const struct trace *trace)
{
    return MAX((trace->duration_ns + TRAFFIC_STEPS - 1) / TRAFFIC_STEPS, 1);
}

void traffic_course_add(struct traffic_course *course, const struct trace *trace, int64_t amount,
                        int64_t start_ns, int64_t end_ns)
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

void traffic_course_answer(const struct traffic_series *series, struct report *report)
{
    struct buffer *out = &report->answer;
    int64_t step_ns = step_ns_of(&report->trace);

    for (int64_t step = 0; step < TRAFFIC_STEPS; step++) {
        int64_t bytes = series->bytes->steps[step];
        int64_t timed_ns = series->timed_ns ? series->timed_ns->steps[step] : 0;

        answer_row(out);
        answer_number(out, "start_ns", step * step_ns);
        answer_number(out, "end_ns", (step + 1) * step_ns);
        answer_text(out, "kind", series->kind);
        answer_text(out, "src", series->src);
        answer_text(out, "dst", series->dst);
        answer_number(out, "bytes", bytes);
        answer_rate(out, "bytes_per_s", (double)bytes / (double)step_ns * 1e9);
        answer_rate(out, "transfer_bytes_per_s",
                    timed_ns ? (double)series->timed_bytes->steps[step] / (double)timed_ns * 1e9
                             : NAN);
    }
}
