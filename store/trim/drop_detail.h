/* Removes the detail from batches. */
#ifndef STORE_TRIM_DROP_DETAIL_H
#define STORE_TRIM_DROP_DETAIL_H

#include "store/batch_reader.h"

enum drop_detail_depth {
    DROP_DETAIL_ONLY,     /* the rows of event_is_detail() go */
    DROP_DETAIL_TO_STEPS, /* steps and collectives go too, and leave their summaries */
};

/* Passes on each batch with fewer rows, and with a gap for each process that has lost some. */
int drop_detail_batches(struct batch_reader *files, Ct__GapCause cause,
                        enum drop_detail_depth depth, batch_visitor *write, void *context,
                        struct error *err);

/* Widens a gap by so many events. */
void drop_detail_widen_gap(Ct__Gap *gap, int64_t first_ns, int64_t last_ns, uint64_t events);

#endif
