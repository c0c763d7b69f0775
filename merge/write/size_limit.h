/* Decides what to leave out of a timeline that has a size limit. Each event gets the level from
 * which on it is left out, so level 0 keeps everything and higher levels keep less. The levels form
 * four stages:
 *
 *   1. The detail of ordinary ranks is folded into summaries, shortest events first.
 *   2. The same for the ranks that differ from the rest; counters are thinned too.
 *   3. The same for transfers, each with all its ends.
 *   4. Ordinary ranks are emptied, half of them at a time, and then steps are thinned. */
#ifndef MERGE_WRITE_SIZE_LIMIT_H
#define MERGE_WRITE_SIZE_LIMIT_H

#include "merge/match/match.h"

#define SIZE_LIMIT_LAST_LEVEL 240

/* What one level leaves out. An event is folded if it is shorter than the limit for its stage. */
struct reduction {
    int level;
    int64_t ordinary_ns, differing_ns, transfer_ns; /* 0 folds none, and INT64_MAX all */
    /* Of the ordinary ranks, only its multiples are kept. */
    int64_t rank_stride;
    int64_t step_stride;
    int64_t kept_events, kept_matches, matches;
};

struct size_limit;

/* Borrows the trace, and `differs`, which says for each rank whether it differs from the rest.
 * `totals` come from matching. Returns NULL when out of memory. */
struct size_limit *size_limit_create(const struct trace *trace, const bool *differs,
                                     const struct match_totals *totals);
void size_limit_destroy(struct size_limit *limit);

/* Reads the timeline's sorted records, and counts what each level keeps. The functions below need
 * this first. */
int size_limit_count(struct size_limit *limit, struct sorter *ordered, struct error *err);

/* Subdivides the step between two neighbouring levels, for when many events are about equally long.
 * It renumbers the levels, and sets both arguments to their new numbers. Only the levels between
 * those two are valid afterwards, and the records must be counted again. Returns false if the step
 * cannot be divided. */
bool size_limit_refine(struct size_limit *limit, int *lower, int *higher);

struct reduction size_limit_describe(const struct size_limit *limit, int level);

/* Returns about how many entries the timeline has at a level, for estimating its size. */
int64_t size_limit_weigh(const struct size_limit *limit, int level);

/* Starts a pass at one level. size_limit_keeps() must then see every slice and mark, in order. */
void size_limit_start(struct size_limit *limit, int level);
bool size_limit_keeps(struct size_limit *limit, const struct event *event);
bool size_limit_keeps_arrow(const struct size_limit *limit, uint64_t id);
bool size_limit_keeps_any_arrow(const struct size_limit *limit);
bool size_limit_empties(const struct size_limit *limit, uint32_t rank);

/* Returns the time that one summary spans, which is also the least time between a counter's values;
 * or 0 if nothing of the rank is folded. Pass SIZE_LIMIT_NO_RANK for the counters of hosts and
 * links. */
#define SIZE_LIMIT_NO_RANK UINT32_MAX
int64_t size_limit_span_ns(const struct size_limit *limit, uint32_t rank);

#endif
