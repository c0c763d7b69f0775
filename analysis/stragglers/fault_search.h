/* Divides the unusual work of all ranks and steps among faults. For each kind of work, it looks in
 * turn for ranks that are slow for many steps in a row, ranks that are slow in single steps, delays
 * that move between ranks, and steps that are slow on a rank and its peers alike.
 * This header is for the files of that search: fault_search.c, fault_ranks.c and fault_common.c. */
#ifndef ANALYSIS_STRAGGLERS_FAULT_SEARCH_H
#define ANALYSIS_STRAGGLERS_FAULT_SEARCH_H

#include "analysis/stragglers/faults.h"

/* Work is a delay if it exceeds what is usual by this part of a step: in many steps in a row, in
 * single steps, or in single steps where noise is most likely. */
#define SHIFT_DIVISOR 20
#define SPIKE_DIVISOR 10
#define NOISY_DIVISOR 5

/* A delay in a single step must also be this many times the noise. */
#define SPIKE_NOISES 5

/* Less extra work than this is within a profiler's error. */
#define MIN_DELAY_NS 50000

/* With fewer steps, a delay cannot be seen to repeat. */
#define STEPS_TO_REPEAT 3

/* What one rank has of the kind of work that is being searched. */
struct suspect {
    size_t rank;
    int64_t most_ns, change_ns; /* its largest excess, and the mean change between steps */
    int64_t least_ns;           /* its lowest excess */
    struct series_shift shift;
    int64_t spikes;
    double spike_ns;
    bool is_blamed, is_by_chance;
};

struct host_tally {
    size_t ranks, blamed;
    uint32_t fault;
};

struct fault_search {
    struct faults *faults;
    const struct work_table *table;
    const struct step_model *model;
    enum work_kind kind;
    struct suspect *suspects; /* by rank */
    struct suspect **order;
    int64_t *scratch;         /* by rank */
    int64_t *noise_ns;        /* by set: of its ranks' excess */
    int64_t *total_ns;        /* by set: its WORK_TOTAL before any slowdown */
    struct host_tally *hosts; /* by host */
    bool has_fast_ranks;      /* a few ranks set the measure for this kind of work */
};

static inline struct fault *fault_of(const struct fault_search *search, uint32_t number)
{
    return &search->faults->list.items[number - 1];
}

static inline int64_t part_of_step(const struct fault_search *search, int divisor)
{
    return MAX(search->table->step_ns / divisor, MIN_DELAY_NS);
}

/* Returns the number of a new fault, or 0 when out of memory. */
uint32_t fault_search_add(struct fault_search *search, enum fault_kind kind, bool is_shift);

/* Makes a fault's window hold a shift. */
void fault_search_widen(struct fault_search *search, uint32_t number, struct series_shift shift);

/* Gives a delay to a fault. A fault's delays must come rank by rank. */
void fault_search_add_delay(struct fault_search *search, uint32_t number,
                            const struct work_cell *cell, int64_t ns);

/* Whether extra work in one step is a delay. */
bool fault_search_is_spike(const struct fault_search *search, bool is_steady, int64_t ns,
                           int64_t least_ns);

/* Whether a larger batch is reason enough for extra work, which can grow with its square. */
bool fault_search_batch_explains(int64_t batch, int64_t usual_batch, int64_t ns, int64_t usual_ns);

/* Finds the ranks that have more of the current kind of work than their peers. `has_course` says
 * that the run is long enough for its steps to be compared. */
void fault_search_ranks(struct fault_search *search, bool has_course);

/* Finds the steps in which a whole set of peers has more of that work than in its other steps. */
void fault_search_common(struct fault_search *search);

#endif
