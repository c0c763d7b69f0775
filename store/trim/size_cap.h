/* Keeps a store or spool below a size limit, by trimming its oldest segments. Every dropped event
 * is counted in a gap.
 *
 * A segment is first thinned to the events of event_is_summary() (drop_detail.h). If that is not
 * enough, a store's oldest segments are compacted into one batch for each stream (compact.h), which
 * keeps the processes, how they ended, their open calls and a summary of each step. Each file is
 * replaced atomically, so a crash leaves either the old or the new version. */
#ifndef STORE_TRIM_SIZE_CAP_H
#define STORE_TRIM_SIZE_CAP_H

#include "proto/message.h"

/* Trims the oldest segments, but never the last one, until the store is 10% below the cap. Another
 * thread may append meanwhile. It needs disk space for one more segment.
 *
 * Step summaries are never dropped. Returns 1 if they take more than three quarters of the cap, in
 * which case the store exceeds the cap by the excess. Otherwise returns 0 or an error. */
int size_cap_enforce(const char *directory, int64_t cap_bytes, struct error *err);

/* Removes the temporary files that an interrupted trim has left in a store. */
void size_cap_remove_temporary(const char *directory);

/* Removes a store, including those temporary files. */
void size_cap_remove_store(const char *directory);

/* Drops the detail from one segment, which must no longer be written to. */
int size_cap_thin(const char *directory, uint32_t file, Ct__GapCause cause, struct error *err);

/* The same, but also replaces steps and collectives with summaries. The batches keep their
 * numbers. */
int size_cap_thin_to_steps(const char *directory, uint32_t file, Ct__GapCause cause,
                           struct error *err);

#endif
