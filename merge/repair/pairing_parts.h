/* What the files that pair two ranks' operations share: pairing.c chooses the pairs,
 * pairing_evidence.c judges them, and pairing_groups.c drops those of other groups. */
#ifndef MERGE_REPAIR_PAIRING_PARTS_H
#define MERGE_REPAIR_PAIRING_PARTS_H

#include "base/clock.h"
#include "merge/repair/pairing.h"

/* By how much a profiler's own times may be off, as between a GPU and its host. */
#define STAMP_ERROR_NS (50 * NS_PER_US)

/* A shift is judged by its first pairs. */
#define JUDGED_PAIRS 128
#define MIN_SAMPLES_FOR_MEDIAN 6

/* Below this, all is noise. */
#define NOISE_NS (2 * NS_PER_US)

struct pairing {
    const struct line *first, *other;
    enum pairing_basis basis;
    int64_t *partners;
    bool sizes_count;
    struct pairing_result *result;
};

/* What a run of pairs says of itself. */
struct evidence {
    size_t pairs, held, conflicts, samples;
    const struct operation *last_first, *last_other; /* the latest pair with bounds */
    bool zero_is_impossible;
    double changes[JUDGED_PAIRS], lengths[JUDGED_PAIRS], ends[JUDGED_PAIRS];
    int64_t sizes[JUDGED_PAIRS]; /* with the ends */
};

struct verdict {
    size_t first_at, other_at;
    double penalty;             /* for having few samples; the scores include it */
    double jitter_ns, score;    /* by the median change from pair to pair; lower is better */
    double mean_ns, mean_score; /* by the mean, which also shows what only each step's start does */
    bool steady, clocks_agree, same_length;
    bool exact;      /* the ends keep together as well as a profiler can tell */
    bool holds_all;  /* it rests on operations whose ends must keep together */
    bool in_place;   /* it needs no clock to be moved */
    bool disputed;   /* it takes the operations of other groups to explain its conflicts */
    bool impossible; /* no offset suits it, so it only shows how steady chance can be */
};

struct labelled {
    int64_t label;
    uint64_t signature;
    size_t index;
};

int pairing_compare_doubles(const void *left, const void *right);

/* Equal for partners. The ranks of an all-to-all, for one, need not agree on a size. */
uint64_t pairing_signature(const struct pairing *pairing, const struct operation *operation);

bool pairing_are_alike(const struct pairing *pairing, const struct operation *a,
                       const struct operation *b);

/* Whether one offset, drifting a little, suits both pairs. */
bool pairing_are_compatible(const struct operation *a, const struct operation *b,
                            const struct operation *a_before, const struct operation *b_before);

void pairing_weigh(struct evidence *evidence, const struct operation *a, const struct operation *b);

void pairing_clear_evidence(struct evidence *evidence);

/* How far the ends of true partners may wander against each other. */
double pairing_jitter_limit_ns(const struct pairing *pairing, double length_ns);

struct verdict pairing_judge(const struct pairing *pairing, struct evidence *evidence);

void pairing_weigh_pairs(const struct pairing *pairing, size_t from, size_t count,
                         struct evidence *evidence);

/* Where groups mix, unpairs the roles that the other rank often lacks or ends at another time. Sets
 * them in `excluded` unless that is NULL. */
bool pairing_drop_other_groups(const struct pairing *pairing, bool *excluded);

int pairing_compare_labelled(const void *left, const void *right);

size_t pairing_class_size(const struct labelled *at, const struct labelled *end);

#endif
