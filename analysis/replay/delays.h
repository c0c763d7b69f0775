/* Extra work in single steps of single ranks, and how the replay takes it out again.
 *
 * A rank's step is cut into segments where its operations begin. A delay is taken out of the
 * segments that are longer than usual, because where it lies decides who waits for it. A segment's
 * usual length is its mean over the steps without a delay, on the rank and its peers. Where a step
 * has several delays, the steps in which each fault strikes alone show which segments are whose.
 * Not thread-safe. */
#ifndef ANALYSIS_REPLAY_DELAYS_H
#define ANALYSIS_REPLAY_DELAYS_H

#include "analysis/steps/model.h"

#define DELAY_SLOTS 10

/* Compute and the rest of a rank's work are cut separately. */
enum work_side {
    SIDE_COMPUTE,
    SIDE_IDLE,
    SIDES,
};

/* The delays in one rank's step. What each slot is for is up to the caller. */
struct step_delays {
    int64_t ns[DELAY_SLOTS];
    uint32_t fault[DELAY_SLOTS]; /* the number of the fault that caused it, from 1; or 0 */
    uint8_t side[DELAY_SLOTS];   /* the enum work_side in which it is most likely */
    bool has_slow_transfers;
};

struct delays {
    struct step_model *model;
    const uint32_t *set_of;      /* by rank: a number that it shares with its peers */
    struct paged_array *by_step; /* struct step_delays, in the order of model.rank_steps */
    bool has_slow_transfers;     /* in any of those */
    size_t faults; /* after delays_measure(): the highest number of a fault in those, plus one */

    /* Private. Steps are alike if their ranks are peers and they have as many segments. */
    struct paged_array *sums; /* for each kind of step: how many there are, then its segments */
    struct map first_sums;
    bool *is_delayed; /* by rank: in any step */
    bool has_several; /* delays in one step of one rank */

    /* A profile is in `sums` too: a fault's delays in the steps of one kind that have no other, and
     * then each stretch's excess in those steps. */
    struct map first_profiles;
};

/* Borrows the model and `set_of`. Returns false when out of memory; call delays_free() even
 * then. */
bool delays_init(struct delays *delays, struct step_model *model, const uint32_t *set_of);
void delays_free(struct delays *delays);

/* Measures the usual segments, once by_step is complete. Returns false when out of memory. */
bool delays_measure(struct delays *delays);

/* Returns the delays in a rank's step, which are valid until the next call. */
static inline const struct step_delays *delays_in(const struct delays *delays, size_t rank,
                                                  size_t step)
{
    return paged_array_get(delays->by_step, delays->model->ranks[rank].steps.first + step);
}

/* Returns the sum of one side's delays whose faults are true in `mended`. */
int64_t delays_sum(const struct step_delays *step, const bool *mended, enum work_side side);

/* How the replay changes one side of a step's segments. */
struct side_cut {
    double of_excess, of_rest; /* the shares to remove of a segment's excess, and of the rest */
    double flat_ns;            /* stands for every segment's usual length if none is known */
    double behind_ns;          /* how much shorter than usual the segments since an excess were */
    double factor, extra_ns;   /* scale the current segment, and add to it */
};

/* One of several delays in a step. */
struct placed_delay {
    size_t next_sum; /* of the next stretch in its fault's profile, or 0 if it has none */
    double weight;   /* its length against all the delays of that profile */
    uint8_t side;
    bool is_mended;
};

struct step_cut {
    struct side_cut sides[SIDES];
    size_t next_sum; /* of the next segment in delays.sums, or 0 if no usual step is like this */
    double steps;    /* how many are in those sums */
    bool cuts;
    bool evens;           /* gives each segment its usual length instead */
    size_t segments_left; /* that share the current factors */

    /* Empty unless the cut leaves some of the step's delays. */
    struct placed_delay placed[DELAY_SLOTS];
    size_t placed_count;
};

#define STEP_CUT_NONE ((struct step_cut){.sides = {{.factor = 1}, {.factor = 1}}})

/* Plans to take the `mended` faults out of a rank's step, which begins at that point. `mended` may
 * be NULL. */
struct step_cut delays_plan_cut(const struct delays *delays, size_t rank, size_t step, size_t point,
                                const bool *mended, bool evens);

/* Sets the cut's factors for the step's next segment, which begins at that point. */
void delays_cut_segment(const struct delays *delays, size_t rank, size_t point,
                        struct step_cut *cut);

#endif
