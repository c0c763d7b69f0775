/* The interface of an analysis, such as `top` or `hang`.
 *
 * analyse() reads a trace once, and shows every event, and then every matched transfer, to each
 * analysis that the command chose. At the end each analysis appends its tables to the report's JSON
 * result, from which every output format is made. All callbacks run on one thread. They return 0,
 * or a negative errno with `err` set, which ends the pass. */
#ifndef ANALYSIS_REPORT_ANALYSIS_H
#define ANALYSIS_REPORT_ANALYSIS_H

#include "analysis/report/report.h"

struct selection;

/* The share of the sort budget that one analysis may use. */
#define ANALYSIS_PERCENT 10

/* What every analysis is given. It and all that it points to outlive the analysis. */
struct analysis_context {
    struct report *report; /* already lists the ranks and hosts */
    const struct sort_budget *budget;
    const struct selection *selection; /* the part of the trace that the user asked for */
    bool brief; /* the analysis is one section of a larger result: give only the main tables */
};

/* The on_* callbacks may be NULL. */
struct analysis {
    bool needs_args; /* keep the arguments of imported events in the trace's `texts` */

    /* on_event() has no use for operators, CUDA calls and kernels that neither communicate nor make
     * a group. They are most of a trace, so it is spared the calls. */
    bool skips_compute;

    /* `options` points to the struct that the analysis's own header declares, and outlives the
     * analysis. NULL selects the defaults. destroy() is called only if create() succeeded. */
    int (*create)(const void *options, const struct analysis_context *context, void **state,
                  struct error *err);
    void (*destroy)(void *state);

    /* First, every event, in no particular order. Samples, counters and flow points count too. */
    int (*on_event)(void *state, const struct event *event, struct error *err);

    /* Then everything that the matcher finds. */
    int (*on_match)(void *state, const struct match *match, struct error *err);
    int (*on_transfer)(void *state, const struct transfer *transfer, struct error *err);
    int (*on_collective)(void *state, const struct collective *collective, struct error *err);
    int (*on_device_transfer)(void *state, const struct device_transfer *transfer,
                              struct error *err);

    /* Last, appends the analysis's members to the result; see json_writer.h. The report's link and
     * rank totals are complete by then, and the analyses finish in the order of the request. */
    int (*finish)(void *state, struct error *err);
};

#endif
