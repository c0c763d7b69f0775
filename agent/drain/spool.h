/* Holds a stream's batches, numbered from 1, until the collector has stored them. They are kept on
 * the node's local disk, or in memory while that cannot be written. The files stay open, so nothing
 * is lost if the directory is emptied while the agent lives.
 *
 * One thread creates the spool, appends to it and sets its limit. Another may read and release
 * batches at the same time. */
#ifndef AGENT_DRAIN_SPOOL_H
#define AGENT_DRAIN_SPOOL_H

#include "base/buffer.h"
#include "base/file.h"

#define SPOOL_MIN_BYTES (INT64_C(1) << 20)
#define SPOOL_DEFAULT_BYTES (INT64_C(1) << 30)

struct spool;

/* Creates a spool in the directory `name` under the temporary directory. NULL when out of
 * memory. */
struct spool *spool_create(const char *name);

/* Reopens the spool that an earlier agent left in `directory`, skipping the batches up to
 * `released`. Numbering continues after `last`, or after the last batch found if that is later. */
struct spool *spool_resume(const char *directory, uint64_t released, uint64_t last);

const char *spool_directory(const struct spool *spool);

/* The number of the last batch that was appended. */
uint64_t spool_last(struct spool *spool);

/* Sets the size cap, which starts as SPOOL_DEFAULT_BYTES. Near the cap, the oldest batches lose
 * their detail, and then everything but a summary of each step. */
void spool_limit(struct spool *spool, int64_t cap_bytes);

/* Frees the spool, and removes its directory unless that holds undelivered batches. */
void spool_destroy(struct spool *spool);

/* Only removes the directory in that way, for a process that exits while another thread still uses
 * the spool. */
void spool_remove_if_empty(struct spool *spool);

/* Appends a packed batch as number spool_last() + 1. Fails only when out of memory. */
int spool_append(struct spool *spool, const struct buffer *batch, struct error *err);

/* False if the spool is at its cap with nothing left to trim, or if the disk cannot be written and
 * the memory allowance is used up. */
bool spool_has_room(struct spool *spool);

/* Reads the first batch whose number is at least *number, and sets *number to its number. Returns
 * 1, 0 if there is none yet, or an error. */
int spool_read(struct spool *spool, uint64_t *number, struct buffer *batch, struct error *err);

/* Discards all batches up to and including `number`. */
void spool_release(struct spool *spool, uint64_t number);

bool spool_is_empty(struct spool *spool);

/* Saves the undelivered batches for the user. It moves them to a directory in `parent`, or failing
 * that leaves them in place, and sets *kept to where they are. It calls `on_progress` after each
 * batch. Returns false if some could not be written to any disk. */
bool spool_keep(struct spool *spool, const char *parent, void (*on_progress)(void *context),
                void *context, struct path *kept);

#endif
