/* The processes that write one timeline together. They meet in a folder beside it, so any launcher
 * can start them. Process 0 leads: it makes the folder, speaks to the user and removes it. */
#ifndef MERGE_WRITE_DISTRIBUTED_H
#define MERGE_WRITE_DISTRIBUTED_H

#include "base/buffer.h"
#include "base/file.h"

/* For the others to come, and twice that for a sign of life. */
#define DISTRIBUTED_DEFAULT_PATIENCE_NS (30 * NS_PER_S)

struct distributed;

/* The leader returns once all have come, and so do the others. */
int distributed_join(const char *timeline, int index, int size, int64_t patience_ns,
                     struct distributed **out, struct error *err);

/* `failure` is NULL, or what the leader is to report. */
void distributed_leave(struct distributed *team, const struct error *failure);

/* NULL is a team of one. */
int distributed_index(const struct distributed *team);
int distributed_size(const struct distributed *team);

/* Where a process keeps the file of this kind. */
struct path distributed_path(const struct distributed *team, int index, const char *kind);

int distributed_publish(struct distributed *team, const char *kind, const void *bytes,
                        size_t size_bytes, struct error *err);

/* Waits for what another has published, which must have this size, while that process lives. */
int distributed_await(struct distributed *team, int index, const char *kind, void *bytes,
                      size_t size_bytes, struct error *err);

/* For when another's results show that its input was not ours. */
int distributed_disagree(int index, struct error *err);

#endif
