/* Makes one batch of all those that a stream has in some files. */
#ifndef STORE_TRIM_COMPACT_H
#define STORE_TRIM_COMPACT_H

#include "store/batch_reader.h"

/* It keeps the latest word on each launch and process, the notes and names, the last pings, the
 * halves of slices whose other half is elsewhere, and a summary of each step. All other events are
 * counted in gaps.
 *
 * Summaries that are final go into batches of ORIGIN_STEPS. Those that the files have already are
 * passed on with `keeps_final`, and else left out. */
int compact_batches(struct batch_reader *files, bool keeps_final, batch_visitor *write,
                    void *context, struct error *err);

#endif
