/* Holds a stream's batches, numbered from 1, until the collector has them safely. They are kept on
 * the node's own disk, or in memory while that cannot be written. Its files stay open, so
 * emptying the directory costs nothing while the agent lives. Thread-safe. */
#ifndef AGENT_DRAIN_SPOOL_H
#define AGENT_DRAIN_SPOOL_H

#include "base/buffer.h"
#include "base/file.h"

#define SPOOL_MIN_BYTES (INT64_C(1) << 20)
#define SPOOL_DEFAULT_BYTES (INT64_C(1) << 30)

struct spool;

/* `name` is the last part of the directory's name. NULL when out of memory. */
struct spool *spool_create(const char *name);

/* Takes up the spool that an agent left in `directory`, without the batches up to `released`. The
 * next batch follows `last`, or the last one found if that is later. */
struct spool *spool_resume(const char *directory, uint64_t released, uint64_t last);

const char *spool_directory(const struct spool *spool);
uint64_t spool_last(struct spool *spool);

/* Near this size, the oldest batches lose their detail, and then all but a summary of each
 * step. The default is SPOOL_DEFAULT_BYTES. */
void spool_limit(struct spool *spool, int64_t cap_bytes);

/* Leaves the directory only if it holds batches that were neither delivered nor moved. */
void spool_destroy(struct spool *spool);

/* Only that part of it, for a process that ends while another thread still has the spool. */
void spool_remove_if_empty(struct spool *spool);

int spool_append(struct spool *spool, const struct buffer *batch, struct error *err);

/* False at the cap with nothing left to trim, or while the disk and the memory allowed are used up.
 */
bool spool_has_room(struct spool *spool);

/* Returns 1 with the first batch from *number on, and its number; 0 if there is none yet. */
int spool_read(struct spool *spool, uint64_t *number, struct buffer *batch, struct error *err);

/* Forgets every batch up to `number`. */
void spool_release(struct spool *spool, uint64_t number);

bool spool_is_empty(struct spool *spool);

/* Moves the undelivered batches into `parent`, or failing that leaves them, and says where they
 * are. It calls `on_progress` after each. Returns false if some could not be put on any disk. */
bool spool_keep(struct spool *spool, const char *parent, void (*on_progress)(void *context),
                void *context, struct path *kept);

#endif
