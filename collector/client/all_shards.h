/* All shards of a running collector, as a user's command reaches them. A collector that is alone
 * counts as one. */
#ifndef COLLECTOR_CLIENT_ALL_SHARDS_H
#define COLLECTOR_CLIENT_ALL_SHARDS_H

#include "base/process/background_thread.h"
#include "collector/client/connection.h"

struct remote_shard {
    uint32_t index;
    struct connection remote;
    Ct__ShardsReply *reply; /* NULL while it is out of reach, or if it is too old to give one */
    int64_t replied_ns;
    int rc; /* of the last work */
    struct error problem;
    void *context;
};

/* All zeroes is closed. */
struct all_shards {
    struct remote_shard *all;
    size_t count;
};

/* Finds one as connection_open() does, and through it the others. Those may fail. Close it even if
 * this does. */
int all_shards_open(struct all_shards *shards, const char *address, const char *job,
                    struct error *err);
void all_shards_close(struct all_shards *shards);

/* Tries again to reach those that have failed. */
void all_shards_reconnect(struct all_shards *shards);

/* Does the work at the same time for each shard that has not failed, with the shard as its context
 * and `context` in that. Returns how many have not failed after it. */
size_t all_shards_each(struct all_shards *shards, background_thread_work *work, void *context);

/* For when all have failed. */
int all_shards_failure(const struct all_shards *shards, struct error *err);

/* Prints a warning for each that has failed. */
void all_shards_warn(const struct all_shards *shards);

#endif
