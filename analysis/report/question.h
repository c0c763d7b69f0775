/* A question that only some commands ask. It follows the one pass over a run, and then adds its
 * tables to the answer. */
#ifndef ANALYSIS_REPORT_QUESTION_H
#define ANALYSIS_REPORT_QUESTION_H

#include "analysis/report/report.h"

struct analysis_request;

/* The share of the memory for sorting that each may take. */
#define QUESTION_PERCENT 10

/* Any function but create and destroy may be NULL. */
struct question {
    bool needs_args; /* other tools' arguments, among the trace's texts */

    /* All arguments outlive it. The report has its ranks by now. */
    int (*create)(const struct analysis_request *request, struct report *report,
                  const struct sort_budget *budget, void **state, struct error *err);
    void (*destroy)(void *state);

    /* Every event as it was read, in any order, with samples, counters and the points of arrows. */
    int (*on_event)(void *state, const struct event *event, struct error *err);

    /* Then what the matcher finds. */
    int (*on_match)(void *state, const struct match *match, struct error *err);
    int (*on_transfer)(void *state, const struct transfer *transfer, struct error *err);
    int (*on_collective)(void *state, const struct collective *collective, struct error *err);
    int (*on_device_transfer)(void *state, const struct device_transfer *transfer,
                              struct error *err);

    /* Once the rest of the report is complete, and in the order of the request's questions: adds
     * its members to report->answer. */
    int (*answer)(void *state, struct error *err);
};

#endif
