/* Compaction, the last stage of trimming: replaces all the batches of each stream with one small
 * batch. */
#ifndef STORE_TRIM_COMPACT_H
#define STORE_TRIM_COMPACT_H

#include "store/batch_reader.h"

/* Passes one batch for each stream in `files` to `write`. It keeps the latest state of each launch
 * and process, the notes and thread names, the last pings, the halves of slices whose other half is
 * in another file, and a summary of each step. All other events are dropped, and counted in gaps.
 *
 * Step summaries that can no longer change go into separate batches, of ORIGIN_STEPS. If `files`
 * already has such batches, they are passed on with `keeps_final`, and left out otherwise. */
int compact_batches(struct batch_reader *files, bool keeps_final, batch_visitor *write,
                    void *context, struct error *err);

#endif
