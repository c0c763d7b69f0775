/* Thinning, the first stage of trimming: drops the detailed events from batches. */
#ifndef STORE_TRIM_DROP_DETAIL_H
#define STORE_TRIM_DROP_DETAIL_H

#include "store/batch_reader.h"

enum drop_detail_depth {
    DROP_DETAIL_ONLY,     /* drops the events of event_is_detail(), and sums up the ranges */
    DROP_DETAIL_TO_STEPS, /* leaves only a summary of each step and its collectives */
};

/* Passes each batch in `files` to `write` without the dropped events, and with a gap of this
 * `cause` for each process that lost any. */
int drop_detail_batches(struct batch_reader *files, Ct__GapCause cause,
                        enum drop_detail_depth depth, batch_visitor *write, void *context,
                        struct error *err);

/* Extends a gap to include more dropped events. */
void drop_detail_widen_gap(Ct__Gap *gap, int64_t first_ns, int64_t last_ns, uint64_t events);

#endif
