/* Turns events into spans, which say what a rank was doing from when to when: running a kernel,
 * communicating, loading data and so on. Spans are added to model->spans in any order, and
 * breakdown.h reads them back in order of time.
 *
 * The activity_add_*() functions also set flags in the model, such as has_kernels. They fail only
 * if the sorter does. */
#ifndef ANALYSIS_STEPS_ACTIVITY_H
#define ANALYSIS_STEPS_ACTIVITY_H

#include "analysis/steps/host_work.h"
#include "analysis/steps/model.h"

enum span_kind {
    SPAN_LAUNCHED, /* starts with a kernel, and "ends" when its launch call returned */
    SPAN_KERNEL,
    SPAN_HOST_OPERATION,
    SPAN_COMMUNICATION,
    SPAN_BLOCKED, /* communication that holds up its thread, perhaps inside an operator */
    SPAN_INPUT,
    SPAN_COPY,
    SPAN_PAGEABLE,
    SPAN_FETCH,
    SPAN_UNRECORDED, /* the GPU may have run kernels that were not recorded */
    SPAN_TRIMMED,    /* the detail of this period is gone */
    SPAN_COLLECTIVE, /* communication that is kept when a step is trimmed */
    SPAN_SUMMARISED, /* time in collectives according to a step's summary */
    SPAN_SAMPLED,    /* operators were being sampled */
    SPAN_GRAPH,      /* begins at the launch of a CUDA graph whose kernels were not recorded */
    SPAN_SYNC,       /* the host waits for the GPU */
    SPAN_COPY_CALL,  /* it is in a call that copies, and may be waiting too */
    SPAN_PAUSE,      /* garbage collection or a checkpoint */
    SPAN_MODEL,      /* a range of the job's real work, such as a forward pass */
    SPAN_IN_FLIGHT,  /* one of the graph's operations is open; never in the sorter */
    SPAN_AWAITING,   /* one of those, or a kernel without partners, waits for another rank */
    SPAN_COUNT,
};

struct span {
    uint32_t rank;
    enum span_kind kind;
    int64_t start_ns, end_ns;
};

/* Whether a range or operator of this name is one in which a job waits for its input data. */
bool activity_loads_data(const char *name);

/* Returns host_work_of() one of the trace's names, which the model remembers. */
enum host_work activity_host_work(struct step_model *model, uint32_t name);

/* Adds the spans of one of the job's slices. `loads_data` is activity_loads_data() of its name. */
int activity_add_event(struct step_model *model, const struct event *event, bool loads_data,
                       struct error *err);

/* Adds a span if this event of CATEGORY_TRACER marks trimmed time, sampled operators or missing GPU
 * events. */
int activity_add_gap(struct step_model *model, const struct event *event, struct error *err);

/* Adds the spans of a summary, which stands for a trimmed step or for its collectives. */
int activity_add_summary(struct step_model *model, const struct event *event, struct error *err);

/* Adds a SPAN_LAUNCHED if this MATCH_LAUNCH joins a CUDA call to a kernel, and a SPAN_GRAPH if it
 * has only the launch of a graph. */
int activity_add_launch(struct step_model *model, const struct match *match, struct error *err);

/* Reads the next span, in order of rank, start and kind. Returns 1, 0 after the last, or an
 * error. */
int activity_next(const struct step_model *model, struct span *span, struct error *err);

#endif
