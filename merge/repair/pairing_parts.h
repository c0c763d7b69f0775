/* Internal to pairing.h. pairing.c chooses the pairs, pairing_filter.c drops those that belong to
 * other groups, and both use pairing_score.c to measure how well pairs fit. */
#ifndef MERGE_REPAIR_PAIRING_PARTS_H
#define MERGE_REPAIR_PAIRING_PARTS_H

#include "base/clock.h"
#include "merge/repair/pairing.h"

/* How far a profiler's own timestamps may be off, as between a GPU and its host. */
#define STAMP_ERROR_NS (50 * NS_PER_US)

/* A shift is scored by at most this many of its first pairs. */
#define SCORED_PAIRS 128
#define MIN_SAMPLES_FOR_MEDIAN 6

/* Differences in jitter below this are noise. */
#define NOISE_NS (2 * NS_PER_US)

/* The arguments of one pairing_find(). */
struct pairing {
    const struct rank_ops *first, *other;
    enum pairing_basis basis;
    int64_t *partners;
    bool compares_sizes; /* both lists record sizes */
    struct pairing_result *result;
};

/* Statistics of consecutive pairs. Each is compared with the one before it. If any is a collective
 * that holds all ranks (see op_holds_all()), only those are compared. */
struct pair_stats {
    size_t pairs, compared;
    size_t conflicts; /* comparisons in which no one clock offset fits both pairs */
    size_t samples;   /* comparisons that are recorded below */
    const struct comm_op *last_first, *last_other; /* the pair to compare the next one with */
    size_t waits;            /* comparisons in which the starts moved apart, unlike the ends */
    bool zero_is_impossible; /* some pair rules out a clock offset of 0 */

    /* For each sample: how much the difference between the ends changed, and the shorter
     * duration. For each of samples + 1 pairs: that difference, and the size. */
    double changes[SCORED_PAIRS], lengths[SCORED_PAIRS], ends[SCORED_PAIRS];
    int64_t sizes[SCORED_PAIRS];
};

/* How well the pairs of one shift fit. Jitter is the change, from pair to pair, in the difference
 * between the partners' ends. Lower scores are better. */
struct shift_score {
    size_t first_at, other_at;  /* its first pair */
    double penalty;             /* a factor for having few samples; the scores include it */
    double jitter_ns, score;    /* by the median jitter */
    double mean_ns, mean_score; /* by the mean, which also shows a jump at each step's start */
    bool may_be_chance;         /* see pairing_score() */
    bool steady;                /* the jitter is small enough for true partners */
    bool exact;                 /* the jitter is within the profiler's own precision */
    bool clocks_agree;          /* the partners end together by the unaligned clocks */
    bool in_place;              /* the pairs are possible without moving a clock */
    bool same_length;           /* it pairs two windows of equal length from start to end */
    bool holds_all;             /* it rests on collectives that end together on all ranks */
    bool disputed;              /* only operations of other groups can explain its conflicts */
    bool impossible;            /* no offset fits, so it only shows how steady chance can be */
};

/* An operation's index with its sort key. Those with equal label and signature form a class. */
struct labelled_op {
    int64_t label;
    uint64_t signature;
    size_t index;
};

/* A value that is equal for partners: the kind of operation, and its size where all ranks must
 * agree on that. Those of an all-to-all, for example, need not. */
uint64_t pairing_signature(const struct pairing *pairing, const struct comm_op *operation);

/* Whether two operations could be partners, by kind and size. An unknown size matches any. */
bool pairing_are_alike(const struct pairing *pairing, const struct comm_op *a,
                       const struct comm_op *b);

/* Whether one clock offset, allowing for drift, makes both pairs possible. */
bool pairing_are_compatible(const struct comm_op *a, const struct comm_op *b,
                            const struct comm_op *a_before, const struct comm_op *b_before);

void pairing_clear_stats(struct pair_stats *stats);
void pairing_add_pair(struct pair_stats *stats, const struct comm_op *a, const struct comm_op *b);

/* The most jitter that true partners of this duration may have. */
double pairing_jitter_limit_ns(const struct pairing *pairing, double length_ns);

/* Scores the pairs. It reorders the arrays in `stats`, so add no more pairs afterwards. */
struct shift_score pairing_score(const struct pairing *pairing, struct pair_stats *stats);

/* Fills `stats` from the current pairs of `count` operations of the other rank. */
void pairing_gather_stats(const struct pairing *pairing, size_t from, size_t count,
                          struct pair_stats *stats);

/* If the lists may mix groups, unpairs the operations that seem to be of a group without the other
 * rank, and flags them in `excluded` unless that is NULL. Returns false when out of memory. */
bool pairing_drop_other_groups(const struct pairing *pairing, bool *excluded);

/* Pairs the operations that end closest together by the clocks. Returns whether most have one. */
bool pairing_by_ends(const struct pairing *pairing);

/* These order by class, and the second then by index. */
int pairing_compare_classes(const struct labelled_op *a, const struct labelled_op *b);
int pairing_compare_labelled(const void *left, const void *right);

/* In a sorted array, counts the operations from `at` on that are in its class. */
size_t pairing_class_size(const struct labelled_op *at, const struct labelled_op *end);

#endif
