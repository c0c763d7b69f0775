/* Decides what a timeline of limited size leaves out. Each event has a level, from which on it is
 * left out, so level 0 keeps all and a higher one keeps less. The levels come in four stages:
 *
 *   1. the ordinary ranks' detail is folded into summaries, the shortest events first;
 *   2. so is that of the ranks that differ, and counters are thinned;
 *   3. so are transfers, each with all its ends;
 *   4. the ordinary ranks are emptied, half of them at a time, and then steps are thinned. */
#ifndef MERGE_WRITE_REDUCER_H
#define MERGE_WRITE_REDUCER_H

#include "merge/match.h"

#define REDUCER_LAST_LEVEL 240

/* What one level amounts to. An event is folded if it is shorter than its limit. */
struct reduction {
    int level;
    int64_t ordinary_ns, differing_ns, transfer_ns; /* 0 for none and INT64_MAX for all */
    int64_t rank_stride;                            /* ordinary ranks between these are empty */
    int64_t step_stride;
    int64_t kept_events, kept_matches, matches;
};

struct reducer;

/* Borrows the trace and `differs`, which has a flag for each rank. The totals are the matcher's.
 * NULL when out of memory. */
struct reducer *reducer_create(const struct trace *trace, const bool *differs,
                               const struct match_totals *totals);
void reducer_destroy(struct reducer *reducer);

/* Reads the timeline's records, which are in the order of writing. The rest need this. */
int reducer_survey(struct reducer *reducer, struct sorter *ordered, struct error *err);

/* Divides the step between two neighbouring levels, for when many events are about equally long,
 * and sets both to what they are called now. Only the levels from one to the other remain of use,
 * after another survey. False if that step has no finer ones. */
bool reducer_refine(struct reducer *reducer, int *lower, int *higher);

struct reduction reducer_describe(const struct reducer *reducer, int level);

/* About how many entries a level has, for guessing its size. */
int64_t reducer_weigh(const struct reducer *reducer, int level);

/* Starts a pass, in which reducer_keeps() must see every slice and mark, in order. */
void reducer_start(struct reducer *reducer, int level);
bool reducer_keeps(struct reducer *reducer, const struct event *event);
bool reducer_keeps_arrow(const struct reducer *reducer, uint64_t id);
bool reducer_keeps_any_arrow(const struct reducer *reducer);
bool reducer_empties(const struct reducer *reducer, uint32_t rank);

/* The time that a summary stands for, which is also that between a counter's values; or 0 while the
 * rank is whole. REDUCER_NO_RANK is for the counters of hosts and links. */
#define REDUCER_NO_RANK UINT32_MAX
int64_t reducer_span_ns(const struct reducer *reducer, uint32_t rank);

#endif
