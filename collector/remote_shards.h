/* All shards of a running collector, as a user's command reaches them. A collector that is alone
 * counts as one. */
#ifndef COLLECTOR_REMOTE_SHARDS_H
#define COLLECTOR_REMOTE_SHARDS_H

#include "collector/chore.h"
#include "collector/remote.h"

struct remote_shard {
    uint32_t index;
    struct remote remote;
    Ct__ShardsReply *reply; /* NULL while it is out of reach, or if it is too old to give one */
    int64_t replied_ns;
    int rc; /* of the last work */
    struct error problem;
    void *context;
};

/* All zeroes is closed. */
struct remote_shards {
    struct remote_shard *all;
    size_t count;
};

/* Finds one as remote_open() does, and through it the others. Those may fail. Close it even if this
 * does. */
int remote_shards_open(struct remote_shards *shards, const char *address, const char *job,
                       struct error *err);
void remote_shards_close(struct remote_shards *shards);

/* Tries again to reach those that have failed. */
void remote_shards_reconnect(struct remote_shards *shards);

/* Does the work at the same time for each shard that has not failed, with the shard as its context
 * and `context` in that. Returns how many have not failed after it. */
size_t remote_shards_each(struct remote_shards *shards, chore_work *work, void *context);

/* For when all have failed. */
int remote_shards_failure(const struct remote_shards *shards, struct error *err);

/* Prints a warning for each that has failed. */
void remote_shards_warn(const struct remote_shards *shards);

#endif
