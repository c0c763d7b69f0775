/* The arrows that other tools drew. Their ids repeat and their ends can be missing, while a
 * timeline may hold only arrows with an id of their own and both ends in a slice. */
#ifndef MERGE_WRITE_FLOWS_H
#define MERGE_WRITE_FLOWS_H

#include "merge/trace.h"
#include "merge/write/distributed.h"

struct flows;

/* NULL when out of memory. */
struct flows *flows_create(const struct sort_budget *budget, int percent);
void flows_destroy(struct flows *flows);

int flows_add(struct flows *flows, const struct event *point, struct error *err);

/* Gives the sink a start and an end for each two successive points of a flow, with ids that follow
 * last_id. */
int flows_pair(struct flows *flows, const struct trace *trace, uint64_t last_id,
               const struct event_sink *sink, struct error *err);

/* Finds the points that lie in a slice. `ordered` has them among the timeline's events. */
int flows_bind(struct flows *flows, const struct trace *trace, struct sorter *ordered,
               struct error *err);

/* After that, where each of a team has bound the points of its own ranks: tells them all. */
int flows_share(struct flows *flows, struct distributed *team, struct error *err);

/* After that: whether both ends of this point's arrow do. */
bool flows_is_drawn(const struct flows *flows, const struct event *point);

#endif
