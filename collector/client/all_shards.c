#include "collector/client/all_shards.h"

#include <stdlib.h>

#include "base/log.h"

static int ask(struct remote_shard *shard, struct error *err)
{
    Ct__ShardsRequest request = CT__SHARDS_REQUEST__INIT;

    request.wants_parts = true;
    message_free(shard->reply);
    shard->reply = NULL;
    int rc = connection_call(&shard->remote, METHOD_SHARDS, &request, &ct__shards_reply__descriptor,
                             &shard->reply, err);

    shard->replied_ns = clock_now_ns();
    return rc;
}

static int connect_shard(void *context, struct error *err)
{
    struct remote_shard *shard = context;

    if (shard->remote.channel)
        return 0;
    int rc = connection_connect(&shard->remote, err);

    /* With several threads connecting at once, gRPC 1.51 fails about one attempt in thousands. */
    if (rc == -ECONNREFUSED)
        rc = connection_connect(&shard->remote, err);
    if (rc == 0 && (rc = ask(shard, err)) == 0 && shard->reply->index != shard->index)
        rc = error_set(err, -EINVAL, "%s is shard %u; give all shards the same --shards",
                       shard->remote.contact.addresses, shard->reply->index);
    return rc;
}

static int add_others(struct all_shards *shards, struct remote_shard first, struct error *err)
{
    const Ct__ShardsReply *reply = first.reply;
    struct remote_shard *all = calloc(reply->n_addresses, sizeof(*all));

    if (!all)
        return error_no_memory(err);
    free(shards->all);
    *shards = (struct all_shards){all, reply->n_addresses};
    all[reply->index] = first;
    for (uint32_t i = 0; i < shards->count; i++) {

        all[i].index = i;
        all[i].remote.contact = contact_at(&first.remote.contact, reply->addresses[i]);
    }
    all_shards_each(shards, connect_shard, NULL);
    return 0;
}

int all_shards_open(struct all_shards *shards, const char *address, const char *job,
                    struct error *err)
{
    struct remote_shard *first = shards->all = calloc(1, sizeof(*first));

    if (!first)
        return error_no_memory(err);
    shards->count = 1;
    int rc = connection_open(&first->remote, address, job, err);

    if (rc < 0 || (rc = ask(first, err)) < 0)
        return first->remote.channel && rc == -ENOTSUP ? 0 : rc;
    if (!first->reply->n_addresses)
        return 0;
    if (first->reply->n_addresses > SHARDS_MAX || first->reply->index >= first->reply->n_addresses)
        return error_set(err, -EPROTO, "the collector's answer is malformed");
    return add_others(shards, *first, err);
}

void all_shards_close(struct all_shards *shards)
{
    for (size_t i = 0; i < shards->count; i++) {
        connection_close(&shards->all[i].remote);
        message_free(shards->all[i].reply);
    }
    free(shards->all);
    *shards = (struct all_shards){0};
}

void all_shards_reconnect(struct all_shards *shards)
{
    for (struct remote_shard *shard = shards->all; shard < shards->all + shards->count; shard++) {
        if (shard->rc < 0)
            connection_close(&shard->remote);
        shard->rc = 0;
    }
    all_shards_each(shards, connect_shard, NULL);
}

size_t all_shards_each(struct all_shards *shards, background_thread_work *work, void *context)
{
    struct background_thread threads[SHARDS_MAX] = {0};
    size_t succeeded = 0;

    for (size_t i = 0; i < shards->count; i++) {
        shards->all[i].context = context;
        if (shards->all[i].rc == 0)
            background_thread_start(&threads[i], work, &shards->all[i]);
    }
    for (size_t i = 0; i < shards->count; i++) {
        struct remote_shard *shard = &shards->all[i];

        background_thread_wait(&threads[i]);
        if (threads[i].rc < 0) {
            shard->rc = threads[i].rc;
            shard->problem = threads[i].err;
        }
        succeeded += shard->rc == 0;
    }
    return succeeded;
}

int all_shards_failure(const struct all_shards *shards, struct error *err)
{
    *err = shards->all[0].problem;
    return shards->all[0].rc < 0 ? shards->all[0].rc : -EIO;
}

void all_shards_warn(const struct all_shards *shards)
{
    for (size_t i = 0; i < shards->count; i++) {
        if (shards->all[i].rc < 0)
            log_warning("shard %zu is left out: %s", i, shards->all[i].problem.message);
    }
}
