#include "proto/shards.h"

#include "base/hash.h"

#define MAX_DIGITS 9

/* Host names usually end in a number. Each block of `count` consecutive numbers covers every shard
 * once, starting at a hashed offset. That spreads a few neighbouring hosts, and also every second
 * host. */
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

int shard_ask(struct rpc_link *link, const struct shard_request *params, Ct__ShardsReply **reply,
              struct error *err)
{
    Ct__ShardsRequest request = CT__SHARDS_REQUEST__INIT;
    struct first_call call = {METHOD_SHARDS, &request, &ct__shards_reply__descriptor,
                              .timeout_ms = params->timeout_ms};
    int rc;

    request.wants_parts = params->wants_parts;
    if (link->channel)
        rc = rpc_call(link->channel, call.method, &request, call.reply_type, &call.reply,
                      call.timeout_ms, err);
    else
        rc = locate_dial(link, params->address, params->token, &call, err);
    if (rc < 0)
        locate_close(link);
    else
        *reply = call.reply;
    return rc;
}
