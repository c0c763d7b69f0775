/* Removes the detail from batches. */
#ifndef STORE_THIN_H
#define STORE_THIN_H

#include "store/batch.h"

/* Passes on each batch with only its summary events, and a gap for each process that had more. The
 * halves of slices stay too, since either alone would look like a call that never returned. */
int thin_batches(struct batch_files *files, Ct__GapCause cause, batch_visitor *write, void *context,
                 struct error *err);

/* Widens a gap by so many events. */
void thin_widen_gap(Ct__Gap *gap, int64_t first_ns, int64_t last_ns, uint64_t events);

#endif
