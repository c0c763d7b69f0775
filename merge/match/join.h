/* What the matcher does with the events that share one key: a function for each kind of match.
 * Each adds fields and arrows to the members, and tells the observer what it found. */
#ifndef MERGE_MATCH_JOIN_H
#define MERGE_MATCH_JOIN_H

#include "merge/match/match.h"

struct join {
    struct trace *trace;
    const struct match_observer *observer;
    struct match_totals totals;
    ARRAY(struct member) members;
};

int join_message(struct join *join, struct error *err);
int join_collective(struct join *join, struct error *err);
int join_one_sided(struct join *join, struct error *err);
int join_launch(struct join *join, struct error *err);

/* What those share. */

void join_sort_by_start(struct join *join);

/* False if it would point back in time. All arrows from one member are drawn one after another. */
bool join_draw(struct join *join, struct member *from, struct member *to, int64_t arrival_ns);

/* A slice for an end that records nothing itself, with the times and `kept` fields of `origin`.
 * False when out of memory. */
bool join_derive(struct join *join, const struct member *origin, uint32_t rank, const char *track,
                 const char *name, uint64_t kept, struct member *derived);

#endif
