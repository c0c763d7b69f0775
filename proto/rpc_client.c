#include "proto/rpc_client.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "proto/rpc.h"
#include "proto/tls/mismatch.h"

struct rpc_channel {
    grpc_channel *channel;
    struct token_text pass;
    struct endpoint endpoint;
    struct tls_settings tls;
    struct error bad_settings;
};

/* `sending`, `receiving` and `running` are true while their gRPC operations are pending, and their
 * addresses are the operations' tags. */
struct rpc_stream {
    const struct rpc_channel *channel;
    grpc_completion_queue *queue;
    grpc_call *call;
    bool sending, receiving, running;
    bool was_answered;
    grpc_byte_buffer *outgoing, *incoming;
    grpc_metadata credential;
    grpc_metadata_array headers, trailers;
    grpc_status_code status;
    grpc_slice details;
};

static const char *expected_name(const struct rpc_channel *channel)
{
    return channel->tls.name ? channel->tls.name : channel->endpoint.name;
}

static grpc_channel *create_channel(const struct rpc_channel *channel, const char *target)
{
    grpc_arg args[] = {
        /* Clusters set http_proxy for downloads, which must not divert a trace. */
        rpc_integer(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        /* A new channel then connects afresh, instead of sharing an old one's back-off. */
        rpc_integer(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        rpc_integer(GRPC_ARG_ENABLE_RETRIES, 0),
        rpc_integer(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        /* Last, so that it can be left out without TLS. The target is a numeric address, so gRPC
         * verifies this name instead. */
        {.type = GRPC_ARG_STRING,
         .key = (char *)GRPC_SSL_TARGET_NAME_OVERRIDE_ARG,
         .value.string = (char *)expected_name(channel)},
    };

    size_t count = ARRAY_LEN(args) - (channel->tls.mode == TLS_OFF);

    return rpc_create_channel(target, &channel->tls, &(grpc_channel_args){count, args});
}

static int load_credentials(struct rpc_channel *channel, const char *token, struct error *err)
{
    struct token_keys keys;
    int rc = token_open(token, &keys, err);

    if (rc < 0)
        return rc;
    if (!token_make_pass(&keys, &channel->pass))
        return error_no_memory(err);
    return tls_load(&channel->tls, &keys, TLS_CLIENT, err);
}

struct rpc_channel *rpc_channel_open(const struct endpoint *endpoint, const char *token)
{
    struct rpc_channel *channel = calloc(1, sizeof(*channel));
    char target[sizeof(struct endpoint_text) + 8];

    if (!channel)
        return NULL;
    rpc_start();
    snprintf(target, sizeof(target), "%s:%s", endpoint->any.sa_family == AF_INET ? "ipv4" : "ipv6",
             endpoint_format(endpoint).text);
    channel->endpoint = *endpoint;
    int rc = load_credentials(channel, token, &channel->bad_settings);

    /* A channel with bad settings fails every call with their message. Lack of memory is not
     * reported as permanent, since a retry may succeed. */
    if (rc < 0)
        channel->channel = grpc_lame_client_channel_create(
            target, rpc_status_of(rc == -ENOMEM ? rc : -ENOTSUP), channel->bad_settings.message);
    else
        channel->channel = create_channel(channel, target);
    return channel;
}

void rpc_channel_close(struct rpc_channel *channel)
{
    if (!channel)
        return;
    grpc_channel_destroy(channel->channel);
    tls_free(&channel->tls);
    free(channel);
}

static void start(struct rpc_stream *stream, const grpc_op *ops, size_t count, bool *flag)
{
    *flag = grpc_call_start_batch(stream->call, ops, count, flag, NULL) == GRPC_CALL_OK;
}

static grpc_op receive_op(struct rpc_stream *stream)
{
    return (grpc_op){.op = GRPC_OP_RECV_MESSAGE,
                     .data.recv_message.recv_message = &stream->incoming};
}

/* Starts a call. With a `request`, which it takes over, the call sends only that message. */
static struct rpc_stream *open_stream(struct rpc_channel *channel, const char *method,
                                      grpc_byte_buffer *request, int timeout_ms)
{
    struct rpc_stream *stream = calloc(1, sizeof(*stream));

    if (!stream) {
        grpc_byte_buffer_destroy(request);
        return NULL;
    }
    stream->channel = channel;
    stream->queue = grpc_completion_queue_create_for_next(NULL);
    stream->call = grpc_channel_create_call(channel->channel, NULL, GRPC_PROPAGATE_DEFAULTS,
                                            stream->queue, grpc_slice_from_static_string(method),
                                            NULL, rpc_deadline(timeout_ms), NULL);
    stream->credential.key = grpc_slice_from_static_string(RPC_PASS_KEY);
    stream->credential.value = grpc_slice_from_static_string(channel->pass.text);
    stream->outgoing = request;
    stream->status = GRPC_STATUS_UNKNOWN;
    stream->details = grpc_empty_slice();

    const grpc_op sends[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {.count = 1, .metadata = &stream->credential}},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = request},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
    };
    const grpc_op receives[] = {
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &stream->headers},
        receive_op(stream),
    };
    const grpc_op outcome = {
        .op = GRPC_OP_RECV_STATUS_ON_CLIENT,
        .data.recv_status_on_client = {&stream->trailers, &stream->status, &stream->details, NULL},
    };
    start(stream, sends, request ? ARRAY_LEN(sends) : 1, &stream->sending);
    start(stream, receives, ARRAY_LEN(receives), &stream->receiving);
    start(stream, &outcome, 1, &stream->running);
    return stream;
}

struct rpc_stream *rpc_stream_open(struct rpc_channel *channel, const char *method)
{
    return open_stream(channel, method, NULL, -1);
}

void rpc_stream_close(struct rpc_stream *stream)
{
    if (!stream)
        return;
    grpc_call_cancel(stream->call, NULL);
    rpc_destroy_queue(stream->queue);
    grpc_byte_buffer_destroy(stream->outgoing);
    grpc_byte_buffer_destroy(stream->incoming);
    grpc_metadata_array_destroy(&stream->headers);
    grpc_metadata_array_destroy(&stream->trailers);
    grpc_slice_unref(stream->details);
    grpc_call_unref(stream->call);
    free(stream);
}

bool rpc_stream_can_send(const struct rpc_stream *stream)
{
    return !stream->sending && stream->running;
}

void rpc_stream_send(struct rpc_stream *stream, const void *bytes, size_t size_bytes)
{
    grpc_byte_buffer_destroy(stream->outgoing);
    stream->outgoing = rpc_wrap(bytes, size_bytes);
    start(
        stream,
        &(grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = stream->outgoing},
        1, &stream->sending);
}

/* An empty batch of gRPC operations completes at once, which wakes the queue. */
void rpc_stream_wake(struct rpc_stream *stream)
{
    grpc_call_start_batch(stream->call, NULL, 0, NULL, NULL);
}

static int describe_end(const struct rpc_stream *stream, struct error *err)
{
    const struct rpc_channel *channel = stream->channel;
    int rc = rpc_code_of(stream->status);

    if (rc == 0)
        return error_set(err, -EPIPE, "it has finished");
    /* Only an older collector, which expects the token itself, gives this status. */
    if (stream->status == GRPC_STATUS_UNAUTHENTICATED)
        return error_set(err, -ENOTSUP, "it is of an older release; upgrade the collector");
    if (rc == -ECONNREFUSED && !stream->was_answered) {
        int mismatch =
            tls_mismatch_find(&channel->tls, &channel->endpoint, expected_name(channel), err);

        if (mismatch < 0)
            return mismatch;
    }
    if (rc == -ECONNREFUSED || rc == -ETIMEDOUT)
        return error_set(err, rc, "it does not answer");
    return error_set(err, rc, "%.*s", (int)GRPC_SLICE_LENGTH(stream->details),
                     (const char *)GRPC_SLICE_START_PTR(stream->details));
}

int rpc_stream_poll(struct rpc_stream *stream, int timeout_ms, struct buffer *received,
                    struct error *err)
{
    if (!stream->running && !stream->receiving)
        return describe_end(stream, err);

    grpc_event event = grpc_completion_queue_next(stream->queue, rpc_deadline(timeout_ms), NULL);
    if (event.type != GRPC_OP_COMPLETE || !event.tag)
        return 0;
    *(bool *)event.tag = false;
    if (event.tag != &stream->receiving || !stream->incoming)
        return 0;

    bool whole = rpc_unwrap(stream->incoming, received);
    const grpc_op again = receive_op(stream);

    stream->incoming = NULL;
    stream->was_answered = true;
    start(stream, &again, 1, &stream->receiving);
    return whole ? 1 : error_no_memory(err);
}

int rpc_call(struct rpc_channel *channel, const char *method, const void *request,
             const ProtobufCMessageDescriptor *reply_type, void **reply, int timeout_ms,
             struct error *err)
{
    grpc_byte_buffer *packed = rpc_pack(request);
    struct rpc_stream *stream = packed ? open_stream(channel, method, packed, timeout_ms) : NULL;
    struct buffer received = {0};
    int rc = stream ? 0 : error_no_memory(err);

    while (rc == 0)
        rc = rpc_stream_poll(stream, -1, &received, err);
    if (rc > 0 && !(*reply = message_unpack(reply_type, received.data, received.size)))
        rc = error_set(err, -EPROTO, "it is not a clustertrace collector");
    rpc_stream_close(stream);
    buffer_free(&received);
    return MIN(rc, 0);
}
