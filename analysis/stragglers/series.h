/* Statistics of one kind of work over the steady steps: either of a rank's excess over its peers,
 * or of what is usual for a set of peers. All are robust, so that a few long steps change nothing,
 * and none needs memory that grows with the steps. */
#ifndef ANALYSIS_STRAGGLERS_SERIES_H
#define ANALYSIS_STRAGGLERS_SERIES_H

#include "analysis/stragglers/work.h"

struct series {
    const struct work_table *table;
    enum work_kind kind;
    bool is_of_set;
    size_t owner;    /* the rank or the set */
    int64_t base_ns; /* is subtracted from every value */
    bool is_negated; /* of a rank: its values are how much less it has than its peers */
};

/* The job's steps from `first` to before `end`. */
struct step_window {
    size_t first, end;
};

static inline bool window_holds(struct step_window window, size_t step)
{
    return step >= window.first && step < window.end;
}

struct series_level {
    int64_t median_ns;
    int64_t noise_ns; /* estimates a standard deviation */
    size_t steps;
};

struct series_level series_measure(const struct series *series, struct step_window window);

/* Returns the value before any slowdown: the lower of the medians at the start and overall. */
int64_t series_base_ns(const struct series *series);

/* Steps in a row in which a series is raised. */
struct series_shift {
    struct step_window window; /* empty if there are none */
    int64_t level_ns;
};

/* Finds the longest shift that is over `least_ns` and that noise cannot explain. The noise is at
 * least `noise_ns`. */
struct series_shift series_find_shift(const struct series *series, int64_t least_ns,
                                      int64_t noise_ns);

#endif
