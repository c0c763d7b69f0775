/* The processes that write one timeline together. They meet in a folder beside it, so any launcher
 * can start them. Process 0 leads: it makes the folder, speaks to the user and removes it. */
#ifndef MERGE_WRITE_CREW_H
#define MERGE_WRITE_CREW_H

#include "base/buffer.h"
#include "base/file.h"

/* For the others to come, and twice that for a sign of life. */
#define CREW_DEFAULT_PATIENCE_NS (30 * NS_PER_S)

struct crew;

/* The leader returns once all have come, and so do the others. */
int crew_join(const char *timeline, int index, int size, int64_t patience_ns, struct crew **out,
              struct error *err);

/* `failure` is NULL, or what the leader is to report. */
void crew_leave(struct crew *crew, const struct error *failure);

/* NULL is a crew of one. */
int crew_index(const struct crew *crew);
int crew_size(const struct crew *crew);

/* Where a process keeps the file of this kind. */
struct path crew_path(const struct crew *crew, int index, const char *kind);

int crew_publish(struct crew *crew, const char *kind, const void *bytes, size_t size_bytes,
                 struct error *err);

/* Waits for what another has published, which must have this size, while that process lives. */
int crew_await(struct crew *crew, int index, const char *kind, void *bytes, size_t size_bytes,
               struct error *err);

/* For when another's results show that its input was not ours. */
int crew_disagree(int index, struct error *err);

#endif
