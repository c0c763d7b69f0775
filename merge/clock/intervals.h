/* Inside alignment: the stretches in which clocks ran steadily, and how they lie on the scale. */
#ifndef MERGE_CLOCK_INTERVALS_H
#define MERGE_CLOCK_INTERVALS_H

#include "base/clock.h"
#include "merge/clock/alignment.h"
#include "merge/clock/offset_bounds.h"

#define NO_ERA SIZE_MAX

/* Pings over so long a time tell a drift as well as it can be known. */
#define INTERVALS_BASELINE_NS (10 * NS_PER_S)

/* A time in which one clock was the reference, and did not step. */
struct era {
    uint64_t reference;
    int64_t first_ns, last_ns; /* its readings in pings */
    size_t stepped_from;       /* the era that a step of the reference ended, or NO_ERA */

    /* A reading of origin_ns is scale_ns on the scale, which gains `gain` on it. */
    bool is_tied;
    int64_t origin_ns, scale_ns;
    double gain;

    /* Where the scale passes between it and the era that it was tied to, and how well they fit. */
    size_t parent;
    int64_t seam_ns;
    double seam_error_ns, gain_error;
};

/* A time in an era in which one clock did not step. */
struct piece {
    struct aligned_clock *clock;
    size_t era;
    struct ping_run run;            /* empty if the clock is the era's reference */
    int64_t first_ns, last_ns;      /* the clock's readings */
    size_t log, place;              /* which log the run is of, from 1, and its order there */
    int64_t jump_ns, jump_error_ns; /* of the offset, since the log's piece before */
    struct offset_bounds *corridor;
};

static inline bool piece_is_short(const struct piece *piece)
{
    return piece->corridor && piece->last_ns - piece->first_ns < INTERVALS_BASELINE_NS;
}

struct intervals {
    ARRAY(struct era) all;
    ARRAY(struct piece) pieces; /* in the end by clock, then by first_ns */
    bool failed;                /* out of memory */
};

void intervals_free(struct intervals *eras);

/* Cuts the clocks' pings into pieces and eras. */
void intervals_find(struct intervals *eras, const struct map *clocks);

/* Makes the era's readings the scale, and ties the others to it where a clock connects them. */
void intervals_tie(struct intervals *eras, size_t root);

/* Prepares a piece for the clock's times from first_ns to last_ns, and gives its error there. */
struct offset_bounds_fit intervals_fit(struct intervals *eras, const struct piece *piece,
                                       int64_t first_ns, int64_t last_ns);

/* A reading of the era's reference on the scale; unchanged while the era is not tied. */
int64_t era_to_scale(const struct era *era, int64_t reference_ns);

struct sight {
    int64_t time_ns, error_ns;
};

/* The same for a reading of the piece's clock, also one outside the piece. Refits it. */
struct sight intervals_sight(struct intervals *eras, const struct piece *piece, int64_t time_ns);

/* What the piece's era gains on its clock, at the end that faces another of the clock's pieces. */
struct offset_bounds_gain intervals_gain_towards(struct intervals *eras, const struct piece *piece,
                                                 const struct piece *other);

/* Tells short pieces the drift that their clocks have shown in other eras. Before any is tied. */
void intervals_lend_gains(struct intervals *eras);

static inline int64_t midway(int64_t a_ns, int64_t b_ns)
{
    return a_ns + (b_ns - a_ns) / 2;
}

#endif
