/* Connects a user's command to every shard of a running collector, and runs work on all of them in
 * parallel. An unsharded collector counts as one shard. One thread calls these functions. */
#ifndef COLLECTOR_CLIENT_ALL_SHARDS_H
#define COLLECTOR_CLIENT_ALL_SHARDS_H

#include "base/process/background_thread.h"
#include "collector/client/connection.h"

struct remote_shard {
    uint32_t index;
    struct connection remote;
    Ct__ShardsReply *reply; /* NULL if the shard is unreachable, or too old to give one */
    int64_t replied_ns;
    int rc; /* negative once it has failed, with the cause in `problem` */
    struct error problem;
    void *context;
};

/* All zeroes is closed. */
struct all_shards {
    struct remote_shard *all;
    size_t count;
};

/* Finds one shard as connection_open() does, and asks it for the others. Failing to reach those is
 * not an error here, but shows in their `rc`. Close `shards` even if this fails. */
int all_shards_open(struct all_shards *shards, const char *address, const char *job,
                    struct error *err);
void all_shards_close(struct all_shards *shards);

/* Tries again to connect to the shards that have failed. */
void all_shards_reconnect(struct all_shards *shards);

/* Runs `work` in parallel for each shard that has not failed, and waits for all. `work` receives
 * the struct remote_shard, whose `context` member is `context`. Returns how many shards have still
 * not failed. */
size_t all_shards_each(struct all_shards *shards, background_thread_work *work, void *context);

/* Gives the error to report when every shard has failed. */
int all_shards_failure(const struct all_shards *shards, struct error *err);

/* Prints a warning for each shard that has failed. */
void all_shards_warn(const struct all_shards *shards);

#endif
