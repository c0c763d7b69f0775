/* Cleans up the flow arrows of other tools' traces. Their ids can repeat and their ends can be
 * missing, but each arrow in a timeline must have a unique id and both ends inside a slice. */
#ifndef MERGE_WRITE_FLOWS_H
#define MERGE_WRITE_FLOWS_H

#include "merge/trace.h"
#include "merge/write/distributed.h"

/* The user creates and destroys the sorter, and frees `bound`. The rest starts as zeroes. */
struct flows {
    struct sorter *sorter;
    uint64_t first_id, count;
    bool joins_ranks;
    uint8_t *bound; /* two bits for each arrow: whether its start and its end lie inside a slice */
};

/* Takes a start, step or end of a flow, whose id is in FIELD_SEQ. */
int flows_add(struct flows *flows, const struct event *point, struct error *err);

/* After all points: makes an arrow of each two successive points of a flow, and passes its start
 * and end to the sink. The new ids follow last_id. */
int flows_pair(struct flows *flows, const struct trace *trace, uint64_t last_id,
               const struct event_sink *sink, struct error *err);

/* After that: finds which of those ends lie inside a slice. `ordered` must hold them among the
 * timeline's events. */
int flows_bind(struct flows *flows, const struct trace *trace, struct sorter *ordered,
               struct error *err);

/* After that, in a distributed merge: exchanges the results, since each process has bound only the
 * ends on its own ranks. */
int flows_share(struct flows *flows, struct distributed *team, struct error *err);

/* After that: whether both ends of this point's arrow lie inside a slice. */
bool flows_is_drawn(const struct flows *flows, const struct event *point);

#endif
