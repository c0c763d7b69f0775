/* Decides what a timeline of limited size leaves out. Each event has a level, from which on it is
 * left out, so level 0 keeps all and a higher one keeps less. The levels come in four stages:
 *
 *   1. the ordinary ranks' detail is folded into summaries, the shortest events first;
 *   2. so is that of the ranks that differ, and counters are thinned;
 *   3. so are transfers, each with all its ends;
 *   4. the ordinary ranks are emptied, half of them at a time, and then steps are thinned. */
#ifndef MERGE_WRITE_SIZE_LIMIT_H
#define MERGE_WRITE_SIZE_LIMIT_H

#include "merge/match/match.h"

#define SIZE_LIMIT_LAST_LEVEL 240

/* What one level amounts to. An event is folded if it is shorter than its limit. */
struct reduction {
    int level;
    int64_t ordinary_ns, differing_ns, transfer_ns; /* 0 for none and INT64_MAX for all */
    int64_t rank_stride;                            /* ordinary ranks between these are empty */
    int64_t step_stride;
    int64_t kept_events, kept_matches, matches;
};

struct size_limit;

/* Borrows the trace and `differs`, which has a flag for each rank. The totals are the matcher's.
 * NULL when out of memory. */
struct size_limit *size_limit_create(const struct trace *trace, const bool *differs,
                                     const struct match_totals *totals);
void size_limit_destroy(struct size_limit *reducer);

/* Reads the timeline's records, which are in the order of writing. The rest need this. */
int size_limit_survey(struct size_limit *reducer, struct sorter *ordered, struct error *err);

/* Divides the step between two neighbouring levels, for when many events are about equally long,
 * and sets both to what they are called now. Only the levels from one to the other remain of use,
 * after another survey. False if that step has no finer ones. */
bool size_limit_refine(struct size_limit *reducer, int *lower, int *higher);

struct reduction size_limit_describe(const struct size_limit *reducer, int level);

/* About how many entries a level has, for guessing its size. */
int64_t size_limit_weigh(const struct size_limit *reducer, int level);

/* Starts a pass, in which size_limit_keeps() must see every slice and mark, in order. */
void size_limit_start(struct size_limit *reducer, int level);
bool size_limit_keeps(struct size_limit *reducer, const struct event *event);
bool size_limit_keeps_arrow(const struct size_limit *reducer, uint64_t id);
bool size_limit_keeps_any_arrow(const struct size_limit *reducer);
bool size_limit_empties(const struct size_limit *reducer, uint32_t rank);

/* The time that a summary stands for, which is also that between a counter's values; or 0 while the
 * rank is whole. SIZE_LIMIT_NO_RANK is for the counters of hosts and links. */
#define SIZE_LIMIT_NO_RANK UINT32_MAX
int64_t size_limit_span_ns(const struct size_limit *reducer, uint32_t rank);

#endif
