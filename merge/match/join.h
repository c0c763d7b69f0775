/* Internal to the matcher: one function for each kind of match. Each gets the events that share a
 * key in `members`, adds match fields and arrows to them, and reports the transfers to the
 * observer. They return 0 or a negative errno. */
#ifndef MERGE_MATCH_JOIN_H
#define MERGE_MATCH_JOIN_H

#include "merge/match/match.h"

struct join {
    struct trace *trace;
    const struct match_observer *observer;
    struct match_totals totals;
    ARRAY(struct match_member) members;
};

int join_message(struct join *join, struct error *err);
int join_collective(struct join *join, struct error *err);
int join_one_sided(struct join *join, struct error *err);
int join_launch(struct join *join, struct error *err);

/* Helpers for the functions above. */

void join_sort_by_start(struct join *join);

/* Passes a finished slice to the observer. */
static inline int join_emit(const struct join *join, const struct match_member *member,
                            struct error *err)
{
    return join->observer->on_slice(join->observer->context, &member->event, &member->arrows, err);
}

/* Draws an arrow from the start of `from` to arrival_ns in `to`. Returns false, and draws nothing,
 * if it would point back in time. Draw all arrows from one member in a row, since their ids must be
 * consecutive. */
bool join_draw(struct join *join, struct match_member *from, struct match_member *to,
               int64_t arrival_ns);

/* Makes a slice on `rank` for the passive end of a transfer, which records nothing itself. It has
 * the times of `origin`, and those of its fields that are in the mask `kept`. Returns false when
 * out of memory. */
bool join_derive(struct join *join, const struct match_member *origin, uint32_t rank,
                 const char *track, const char *name, uint64_t kept, struct match_member *derived);

#endif
