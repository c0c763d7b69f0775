/* Finds the range, operator or Python function that the host is in while a rank is idle: the
 * holder of that time.
 *
 * This is asked only about time that all ranks have, so any rank can tell. To keep the cost the
 * same for a job of any size, only a few ranks are watched. Their gaps and their longer
 * slices are kept in paged arrays, and are sorted only if somebody asks. */
#ifndef ANALYSIS_STEPS_HOLDERS_H
#define ANALYSIS_STEPS_HOLDERS_H

#include "analysis/steps/model.h"

/* A shorter slice is not looked at, unless it is a copy on the GPU. */
#define HOLDERS_MIN_NS 250000

/* Returns NULL when out of memory. */
struct holders *holders_create(struct step_model *model);
void holders_destroy(struct holders *holders);

/* Takes any of the job's slices but its steps, and any sample of a Python stack. */
void holders_add_event(struct step_model *model, const struct event *event);

/* Takes a period that a rank spent in this part of the job's step. A rank's come in order. */
void holders_add_gap(struct step_model *model, size_t rank, size_t step, enum step_part part,
                     int64_t start_ns, int64_t end_ns);

struct holder {
    uint32_t name; /* 0 if nothing holds a quarter of the time */
    uint32_t category;
    double share;      /* of the time that was asked about */
    double busy_share; /* its whole time, as a share of the steps that were looked at */
    double score;      /* up to about 1, for covering all of the gaps and nothing else */
    bool is_module;    /* the name is a path in the model */
};

struct holder_answer {
    struct holder slice, python; /* the best range, operator or CUDA call; the best function */
    int64_t start_ns;            /* of the longest gap, or UNKNOWN */
    size_t gaps_per_step;
};

/* Finds the holders of one part of the steps that `counts` accepts, in a pipeline's stage. Returns
 * false on failure. */
bool holders_find(struct step_model *model, enum step_part part, int stage,
                  bool (*counts)(const void *context, size_t step), const void *context,
                  struct holder_answer *answer);

#endif
