/* Removes the detail from batches. */
#ifndef STORE_THIN_H
#define STORE_THIN_H

#include "store/batch_files.h"

enum thin_depth {
    THIN_DETAIL,   /* the rows of event_is_detail() go */
    THIN_TO_STEPS, /* steps and collectives go too, and leave their summaries */
};

/* Passes on each batch with fewer rows, and with a gap for each process that has lost some. */
int thin_batches(struct batch_files *files, Ct__GapCause cause, enum thin_depth depth,
                 batch_visitor *write, void *context, struct error *err);

/* Widens a gap by so many events. */
void thin_widen_gap(Ct__Gap *gap, int64_t first_ns, int64_t last_ns, uint64_t events);

#endif
