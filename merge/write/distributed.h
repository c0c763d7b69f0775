/* Coordinates several processes that write one timeline together. They communicate through files in
 * a folder beside the timeline, so any launcher can start them. Process 0 is the leader: it creates
 * the folder, prints the messages and removes the folder again. */
#ifndef MERGE_WRITE_DISTRIBUTED_H
#define MERGE_WRITE_DISTRIBUTED_H

#include "base/buffer.h"
#include "base/file.h"

/* How long the leader waits for the others to start. A process is given up after twice this without
 * a heartbeat. */
#define DISTRIBUTED_DEFAULT_PATIENCE_NS (30 * NS_PER_S)

struct distributed;

/* Returns once all `size` processes have joined, and starts a thread that writes this one's
 * heartbeat. */
int distributed_join(const char *timeline, int index, int size, int64_t patience_ns,
                     struct distributed **out, struct error *err);

/* Frees the group. `failure` is NULL, or an error for the leader to report. */
void distributed_leave(struct distributed *team, const struct error *failure);

/* These accept NULL, which stands for a single process. */
int distributed_index(const struct distributed *team);
int distributed_size(const struct distributed *team);

/* Returns the path of a process's file of this kind. */
struct path distributed_path(const struct distributed *team, int index, const char *kind);

/* Writes this process's file of this kind, atomically. */
int distributed_publish(struct distributed *team, const char *kind, const void *bytes,
                        size_t size_bytes, struct error *err);

/* Waits until another process has published a file of this kind, and reads it. It fails if that
 * process fails or dies, or if the file has another size. */
int distributed_await(struct distributed *team, int index, const char *kind, void *bytes,
                      size_t size_bytes, struct error *err);

/* Sets the error for a process whose results show that it read a different input. */
int distributed_disagree(int index, struct error *err);

#endif
