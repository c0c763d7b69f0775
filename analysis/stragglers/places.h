/* Collects the places in which a rank's time can be: ranges, modules, operators, kernels and the
 * stacks of Python's main thread. Once the steps are known, it tells how much of each step each
 * place holds. Time in which the rank waits, or its GPU is busy, counts for no place on the host.
 * A range is also a place on the GPU, where it holds the kernels that it launched. Not thread-safe.
 */
#ifndef ANALYSIS_STRAGGLERS_PLACES_H
#define ANALYSIS_STRAGGLERS_PLACES_H

#include "analysis/report/rank_sums.h"
#include "analysis/report/slices.h"
#include "analysis/stragglers/work.h"

/* Shorter slices are most of a trace, and too many to sort. */
#define MIN_SORTED_NS 250000

/* If several explain a delay, the first of these is the most useful to name. */
enum place_type {
    PLACE_RANGE,
    PLACE_OPERATION, /* an operator or a kernel */
    PLACE_COPY,      /* on the GPU */
    PLACE_STACK,     /* a sample, or one Python function */

    /* These are no places. A wait takes time away from those, and a launch gives them GPU time. */
    PLACE_CUDA_CALL,
    PLACE_WAIT,
    PLACE_LAUNCH,
};

/* Names are those of the trace. */
struct place {
    uint32_t name;
    uint32_t module; /* its path in the model, or 0 */
    uint8_t type;    /* enum place_type */
    uint8_t work;    /* enum work_kind */
};

/* All zeroes is empty. */
struct places {
    struct sorter *slices;
    struct rank_sums brief; /* by places_key(): slices that are too short to sort, in any step */
    struct slices args;
    bool has_pauses;
};

void places_free(struct places *places);

/* Adds a slice, or a sample of a Python stack. It ignores those that are no place. `loads_data` is
 * activity_loads_data() of its name. */
int places_add(struct places *places, struct step_model *model, const struct event *event,
               bool loads_data, struct error *err);

/* Adds the kernels of a MATCH_LAUNCH to the ranges around their launch call. */
int places_add_launch(struct places *places, struct step_model *model, const struct match *match,
                      struct error *err);

/* Adds a summary of ranges called `name`, which took `busy_ns` together. */
int places_add_summary(struct places *places, struct step_model *model, const struct event *event,
                       uint32_t name, bool loads_data, int64_t busy_ns, struct error *err);

/* The part of one slice that lies in one step. */
struct place_time {
    struct place place;
    size_t rank, at;   /* `at` counts the rank's own steps */
    int64_t ns;        /* that it holds */
    int64_t length_ns; /* that it lasts; on the host, without the calls that block in it */
    double share;      /* of the slice that lies in this step */
    bool is_in_input;  /* it lies in a range that loads data */
};

/* Calls `visit` for each of those, rank by rank. That returns false when out of memory. */
int places_visit(struct places *places, const struct step_model *model,
                 bool (*visit)(void *context, const struct place_time *time), void *context,
                 struct error *err);

/* Fills in the table's pauses. */
int places_count_pauses(struct places *places, struct work_table *table, struct error *err);

/* Converts between a place without a module and a key for maps. */

static inline uint64_t places_key(struct place place)
{
    return (uint64_t)place.work << 40 | (uint64_t)place.type << 32 | place.name;
}

static inline struct place places_of_key(uint64_t key)
{
    return (struct place){(uint32_t)key, 0, (uint8_t)(key >> 32), (uint8_t)(key >> 40)};
}

#endif
