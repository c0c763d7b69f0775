/* The processes that write one timeline together. They meet in a folder beside it, so any launcher
 * can start them. Process 0 leads: it makes the folder, speaks to the user and removes it. */
#ifndef MERGE_WRITE_TEAM_H
#define MERGE_WRITE_TEAM_H

#include "base/buffer.h"
#include "base/file.h"

/* For the others to come, and twice that for a sign of life. */
#define TEAM_DEFAULT_PATIENCE_NS (30 * NS_PER_S)

struct team;

/* The leader returns once all have come, and so do the others. */
int team_join(const char *timeline, int index, int size, int64_t patience_ns, struct team **out,
              struct error *err);

/* `failure` is NULL, or what the leader is to report. */
void team_leave(struct team *team, const struct error *failure);

/* NULL is a team of one. */
int team_index(const struct team *team);
int team_size(const struct team *team);

/* Where a process keeps the file of this kind. */
struct path team_path(const struct team *team, int index, const char *kind);

int team_publish(struct team *team, const char *kind, const void *bytes, size_t size_bytes,
                 struct error *err);

/* Waits for what another has published, which must have this size, while that process lives. */
int team_await(struct team *team, int index, const char *kind, void *bytes, size_t size_bytes,
               struct error *err);

/* For when another's results show that its input was not ours. */
int team_disagree(int index, struct error *err);

#endif
