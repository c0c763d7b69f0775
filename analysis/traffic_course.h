/* An amount over the run's time, in equal steps. */
#ifndef ANALYSIS_TRAFFIC_COURSE_H
#define ANALYSIS_TRAFFIC_COURSE_H

#include "analysis/report.h"

#define TRAFFIC_STEPS 50

/* All zeroes is empty. */
struct traffic_course {
    int64_t steps[TRAFFIC_STEPS];
};

/* Spreads the amount evenly over the time, and loses none of it to rounding. */
void traffic_course_add(struct traffic_course *course, const struct trace *trace, int64_t amount,
                        int64_t start_ns, int64_t end_ns);

struct traffic_series {
    const char *kind, *src, *dst;
    const struct traffic_course *bytes;
    const struct traffic_course *timed_bytes, *timed_ns; /* only for a link */
};

/* Adds a row for each step to the table at hand. */
void traffic_course_answer(const struct traffic_series *series, struct report *report);

#endif
