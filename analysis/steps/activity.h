/* What each rank was doing when, gathered in any order and sorted for the sweep. */
#ifndef ANALYSIS_STEPS_ACTIVITY_H
#define ANALYSIS_STEPS_ACTIVITY_H

#include "analysis/steps/model.h"

enum span_kind {
    SPAN_LAUNCHED, /* at a kernel's start, with the end of its call in the place of an end */
    SPAN_KERNEL,
    SPAN_HOST_OPERATION,
    SPAN_COMMUNICATION,
    SPAN_INPUT,
    SPAN_COPY,
    SPAN_PAGEABLE,
    SPAN_FETCH,
    SPAN_UNRECORDED, /* CUPTI recorded no kernels, or not all */
    SPAN_TRIMMED,
    SPAN_COLLECTIVE, /* communication that outlasts trimming */
    SPAN_SUMMARISED, /* the same, from a summary */
    SPAN_IN_FLIGHT,  /* these two come from the operations */
    SPAN_AWAITING,
    SPAN_COUNT,
};

struct span {
    uint32_t rank;
    enum span_kind kind;
    int64_t start_ns, end_ns;
};

/* Whether a range or an operation of this name waits for the job's input. */
bool activity_load_data(const char *name);

int activity_add_event(struct sorter *spans, struct model *model, const struct event *event,
                       bool loads_data, struct error *err);
/* These two take the tracer's own events. */
int activity_add_gap(struct sorter *spans, struct model *model, const struct event *event,
                     struct error *err);
int activity_add_summary(struct sorter *spans, struct model *model, const struct event *event,
                         struct error *err);
int activity_add_launch(struct sorter *spans, struct model *model, const struct match *match,
                        struct error *err);

/* As sorter_next(). They come by rank, start and kind. */
int activity_next(struct sorter *spans, struct span *span, struct error *err);

#endif
