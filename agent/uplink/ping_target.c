#include "agent/uplink/ping_target.h"

#define TIMEOUT_MS 2000

static struct ping_key key_of(uint64_t id, ProtobufCBinaryData secret)
{
    struct ping_key key = {0};

    if (secret.len == sizeof(key.secret)) {
        key.id = id;
        memcpy(key.secret, secret.data, secret.len);
    }
    return key;
}

void ping_target_of_connection(struct ping_target *target, const struct agent_link *connection)
{
    *target = (struct ping_target){
        .link = {connection->channel, connection->endpoint},
        .clock = connection->welcome->clock,
        .key = key_of(connection->welcome->ping_key, connection->welcome->ping_secret),
        .port = (int)connection->welcome->ping_port,
    };
}

void ping_target_of_shard(struct ping_target *target, const struct contact *first_shard)
{
    *target = (struct ping_target){.first_shard = *first_shard};
}

bool ping_target_refresh(struct ping_target *target)
{
    const struct contact *first = &target->first_shard;
    struct shard_request params = {first->addresses, first->token, false, TIMEOUT_MS};
    Ct__ShardsReply *reply = NULL;
    struct error ignored;

    if (!first->addresses[0])
        return true;
    bool is_first = shard_ask(&target->link, &params, &reply, &ignored) == 0 && !reply->index;

    target->clock = is_first ? reply->clock : 0;
    target->key = is_first ? key_of(reply->ping_key, reply->ping_secret) : (struct ping_key){0};
    target->port = is_first ? (int)reply->ping_port : 0;
    message_free(reply);
    return is_first;
}

void ping_target_hang_up(struct ping_target *target)
{
    if (target->first_shard.addresses[0])
        locate_close(&target->link);
}

struct endpoint ping_target_endpoint(const struct ping_target *target)
{
    struct endpoint endpoint = target->link.endpoint;

    endpoint_set_port(&endpoint, target->port);
    return endpoint;
}
