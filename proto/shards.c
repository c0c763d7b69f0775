#include "proto/shards.h"

#include "base/hash.h"

#define MAX_DIGITS 9

/* Hosts are usually numbered. Each run of `count` numbers goes round the shards once, from a place
 * that a hash chooses, so that neither a few neighbours nor every second host fall together. */
uint32_t shard_of(const char *host, size_t count)
{
    size_t end = strcspn(host, "."), start = end;
    uint64_t number = 0;

    if (count < 2)
        return 0;
    while (start && end - start < MAX_DIGITS && host[start - 1] >= '0' && host[start - 1] <= '9')
        start--;
    for (size_t i = start; i < end; i++)
        number = number * 10 + (uint64_t)(host[i] - '0');
    uint64_t family = hash_pair(hash_bytes(host, start), hash_string(host + end));

    return (uint32_t)((hash_pair(family, number / count) % count + number) % count);
}

void shard_link_close(struct shard_link *link)
{
    rpc_channel_close(link->channel);
    link->channel = NULL;
}

static int ask(struct shard_link *link, const struct shard_question *question,
               Ct__ShardsReply **reply, struct error *err)
{
    Ct__ShardsRequest request = CT__SHARDS_REQUEST__INIT;

    request.wants_parts = question->wants_parts;
    int rc = rpc_call(link->channel, METHOD_SHARDS, &request, &ct__shards_reply__descriptor,
                      (void **)reply, question->timeout_ms, err);

    if (rc < 0)
        shard_link_close(link);
    return rc;
}

int shard_ask(struct shard_link *link, const struct shard_question *question,
              Ct__ShardsReply **reply, struct error *err)
{
    struct endpoint endpoints[ADDRESS_MAX_COUNT];

    if (link->channel)
        return ask(link, question, reply, err);
    size_t count = address_resolve_list(question->address, endpoints);
    int rc = error_set(err, -EHOSTUNREACH, "its host name is unknown here");

    for (size_t i = 0; i < count && rc < 0 && rc != -EACCES && rc != -ENOTSUP; i++) {
        *link = (struct shard_link){rpc_channel_open(&endpoints[i], question->token), endpoints[i]};
        rc = link->channel ? ask(link, question, reply, err) : error_no_memory(err);
    }
    return rc;
}
