/* Finds the range, operator or Python function that the host is in while a rank is idle. Unlike
 * stragglers/places.h, it compares nothing with other ranks or steps.
 *
 * This is asked only about time that all ranks have, so any rank can tell. To keep the cost the
 * same for a job of any size, only a few ranks are watched. Their gaps and their longer
 * slices are kept in paged arrays, and are sorted only if somebody asks. */
#ifndef ANALYSIS_STEPS_IDLE_PLACES_H
#define ANALYSIS_STEPS_IDLE_PLACES_H

#include "analysis/steps/model.h"

/* A shorter slice is not looked at, unless it is a copy on the GPU. */
#define IDLE_PLACES_MIN_NS 250000

/* Returns NULL when out of memory. */
struct idle_places *idle_places_create(struct step_model *model);
void idle_places_destroy(struct idle_places *places);

/* Takes any of the job's slices but its steps, and any sample of a Python stack. */
void idle_places_add_event(struct step_model *model, const struct event *event);

/* Takes a period that a rank spent in this part of the job's step. A rank's come in order. */
void idle_places_add_gap(struct step_model *model, size_t rank, size_t step, enum step_part part,
                         int64_t start_ns, int64_t end_ns);

struct idle_place {
    uint32_t name; /* 0 if nothing holds a quarter of the time */
    uint32_t category;
    double share;      /* of the time that was asked about */
    double busy_share; /* its whole time, as a share of the steps that were looked at */
    double score;      /* up to about 1, for covering all of the gaps and nothing else */
    bool is_module;    /* the name is a path in the model */
};

struct idle_place_answer {
    struct idle_place slice, python; /* the best range, operator or CUDA call; the best function */
    int64_t start_ns;                /* of the longest gap, or UNKNOWN */
    size_t gaps_per_step;
};

/* Finds the places that hold one part of the steps that `counts` accepts, in a pipeline's stage.
 * Returns false on failure. */
bool idle_places_find(struct step_model *model, enum step_part part, int stage,
                      bool (*counts)(const void *context, size_t step), const void *context,
                      struct idle_place_answer *answer);

#endif
