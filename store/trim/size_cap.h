/* Keeps a store or spool within a size. What goes is counted in gaps.
 *
 * A segment is first thinned, to what event_is_summary() keeps. A store's oldest segments are then
 * condensed into one batch for each stream, which keeps who ran, how they ended, the calls that are
 * still open and a summary of each step. Each file is replaced whole, so a crash leaves it as it
 * was or as it is to be. */
#ifndef STORE_TRIM_SIZE_CAP_H
#define STORE_TRIM_SIZE_CAP_H

#include "proto/message.h"

/* Trims the oldest segments, but never the last, until the store is a tenth under the cap. Another
 * thread may append meanwhile. It needs room on the disk for one more segment.
 *
 * The summaries of steps are never dropped. Returns 1 if they take over three quarters of the cap,
 * in which case the store passes the cap by the excess. */
int store_trim(const char *directory, int64_t cap_bytes, struct error *err);

/* Removes what a trim that was killed has left in a store. */
void trim_remove_draft(const char *directory);

/* Removes a store, with that too. */
void store_remove(const char *directory);

/* Thins one segment that is no longer written to. */
int trim_thin(const char *directory, uint32_t file, Ct__GapCause cause, struct error *err);

/* Thins it further, to the summaries of its steps. Its batches keep their numbers. */
int trim_to_steps(const char *directory, uint32_t file, Ct__GapCause cause, struct error *err);

#endif
