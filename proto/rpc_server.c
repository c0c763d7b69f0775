#include "proto/rpc_server.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"
#include "proto/rpc.h"
#include "proto/tls/files.h"
#include "proto/tls/listener.h"
#include "proto/tls/token_certificates.h"

/* gRPC checks a message's length only after receiving all of it. This quota bounds what it buffers,
 * by ending calls. */
#define BUFFERED_MAX_BYTES (4 * (size_t)MESSAGE_MAX_BYTES)

/* An agent needs two: an upload and a ping. The limit is low because each call can make gRPC buffer
 * data before its credential is checked. */
#define CALLS_PER_CONNECTION 16

/* A client can lose the last message if the connection closes right after it, as gRPC 1.30 does
 * with TLS. So clients get this long to hang up first. */
#define HANG_UP_NS (250 * NS_PER_MS)

/* gRPC's shutdown takes milliseconds, unless a limit has kept one of its threads from starting. */
#define SHUTDOWN_NS (3 * NS_PER_S)

enum peer_step {
    STEP_ACCEPT,
    STEP_RECEIVE,
    STEP_SEND,
    STEP_CLOSE,
    STEP_COUNT,
};

struct peer_tag {
    struct rpc_peer *peer;
    enum peer_step step;
    bool pending;
};

struct rpc_peer {
    struct rpc_server *server;
    const struct rpc_method *method;
    void *data;
    char job[JOB_NAME_BYTES];
    int connection; /* its descriptor, by which the listener knows it */
    bool holds_connection;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array headers;
    struct peer_tag tags[STEP_COUNT];
    grpc_byte_buffer *incoming, *outgoing, *queued;
    int cancelled;
    bool headers_sent, finishing, finished;
    grpc_status_code status;
    grpc_slice status_text;
};

struct rpc_server {
    grpc_server *server;
    grpc_completion_queue *queue;
    struct token_keys keys;
    SSL_CTX *tls;
    struct tls_listener *listener;
    const struct rpc_method *methods;
    void *context;
    struct buffer message;
    size_t peers;
    size_t sends; /* in progress */
    bool started, closing;
};

static bool start(struct rpc_peer *peer, enum peer_step step, const grpc_op *ops, size_t count)
{
    struct peer_tag *tag = &peer->tags[step];

    tag->pending = grpc_call_start_batch(peer->call, ops, count, tag, NULL) == GRPC_CALL_OK;
    return tag->pending;
}

static void await_call(struct rpc_server *server)
{
    struct rpc_peer *peer = server->closing ? NULL : calloc(1, sizeof(*peer));

    if (!peer)
        return;
    peer->server = server;
    peer->status_text = grpc_empty_slice();
    for (enum peer_step step = 0; step < STEP_COUNT; step++)
        peer->tags[step] = (struct peer_tag){peer, step, step == STEP_ACCEPT};
    grpc_call_details_init(&peer->details);
    server->peers++;
    grpc_server_request_call(server->server, &peer->call, &peer->details, &peer->headers,
                             server->queue, server->queue, &peer->tags[STEP_ACCEPT]);
}

static void destroy_peer(struct rpc_peer *peer)
{
    if (peer->method && peer->method->on_close)
        peer->method->on_close(peer->server->context, peer);
    if (peer->holds_connection && peer->server->listener)
        tls_listener_note_call(peer->server->listener, peer->connection, -1);
    grpc_byte_buffer_destroy(peer->incoming);
    grpc_byte_buffer_destroy(peer->outgoing);
    grpc_byte_buffer_destroy(peer->queued);
    grpc_slice_unref(peer->status_text);
    grpc_call_details_destroy(&peer->details);
    grpc_metadata_array_destroy(&peer->headers);
    if (peer->call)
        grpc_call_unref(peer->call);
    peer->server->peers--;
    free(peer);
}

static void send_what_waits(struct rpc_peer *peer)
{
    grpc_op ops[3];
    size_t count = 0;

    if (peer->tags[STEP_SEND].pending || peer->finished || !peer->tags[STEP_CLOSE].pending ||
        (!peer->queued && !peer->finishing))
        return;
    grpc_byte_buffer_destroy(peer->outgoing);
    peer->outgoing = peer->queued;
    peer->queued = NULL;
    if (!peer->headers_sent)
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
    if (peer->outgoing)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = peer->outgoing};
    if (peer->finishing)
        ops[count++] = (grpc_op){
            .op = GRPC_OP_SEND_STATUS_FROM_SERVER,
            .data.send_status_from_server = {.status = peer->status,
                                             .status_details = &peer->status_text},
        };
    peer->headers_sent = true;
    peer->finished = peer->finishing;
    peer->server->sends += start(peer, STEP_SEND, ops, count);
}

void rpc_peer_send(struct rpc_peer *peer, const void *message)
{
    if (peer->finishing)
        return;
    grpc_byte_buffer_destroy(peer->queued);
    peer->queued = rpc_pack(message);
    send_what_waits(peer);
}

bool rpc_peer_is_behind(const struct rpc_peer *peer)
{
    return peer->queued;
}

void rpc_peer_finish(struct rpc_peer *peer, int rc, const char *message)
{
    if (peer->finishing)
        return;
    peer->finishing = true;
    peer->status = rpc_status_of(rc);
    peer->status_text = grpc_slice_from_copied_string(message);
    send_what_waits(peer);
}

void **rpc_peer_data(struct rpc_peer *peer)
{
    return &peer->data;
}

const char *rpc_peer_job(const struct rpc_peer *peer)
{
    return peer->job;
}

bool rpc_server_has_room(const struct rpc_server *server)
{
    return tls_listener_has_room(server->listener);
}

static const grpc_slice *find_header(const struct rpc_peer *peer, const char *key)
{
    for (size_t i = 0; i < peer->headers.count; i++) {
        if (!grpc_slice_str_cmp(peer->headers.metadata[i].key, key))
            return &peer->headers.metadata[i].value;
    }
    return NULL;
}

static int check_pass(struct rpc_peer *peer, struct error *err)
{
    const grpc_slice *given = find_header(peer, RPC_PASS_KEY);
    struct token_text pass = {""};

    if (!given && find_header(peer, RPC_OLD_TOKEN_KEY))
        return error_set(err, -ENOTSUP,
                         "it is of a newer release; upgrade gpuagent and collector on this host");
    if (given && GRPC_SLICE_LENGTH(*given) < sizeof(pass.text))
        memcpy(pass.text, GRPC_SLICE_START_PTR(*given), GRPC_SLICE_LENGTH(*given));
    if (!token_check_pass(&peer->server->keys, pass.text, peer->job))
        return error_set(err, -EACCES, TOKEN_REFUSAL);
    return 0;
}

/* gRPC names a connection that it was handed "fd:N". Returns N, or -1. */
static int connection_of(grpc_call *call)
{
    char *name = grpc_call_get_peer(call);
    const char *number = text_after(name, "fd:");
    int fd = number ? (int)strtol(number, NULL, 10) : -1;

    gpr_free(name);
    return fd;
}

static int admit(struct rpc_peer *peer, const struct rpc_method *method, struct error *err)
{
    struct rpc_server *server = peer->server;
    int rc = check_pass(peer, err);

    if (rc < 0)
        return rc;
    if (!method->name)
        return error_set(err, -ENOTSUP, "it does not know this call; upgrade it");
    if (server->closing)
        return error_set(err, -ECONNREFUSED, "it is ending");
    peer->connection = connection_of(peer->call);
    peer->holds_connection = method->streams && tls_listener_has_room(server->listener);
    tls_listener_note_call(server->listener, peer->connection, peer->holds_connection);
    if (method->streams && !peer->holds_connection)
        return error_set(err, -EMFILE, RPC_SERVER_FULL);
    return 0;
}

static void receive_next(struct rpc_peer *peer)
{
    start(peer, STEP_RECEIVE,
          &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &peer->incoming},
          1);
}

static void on_accept(struct rpc_peer *peer)
{
    const struct rpc_method *method = peer->server->methods;
    struct error err;

    start(peer, STEP_CLOSE,
          &(grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server.cancelled = &peer->cancelled},
          1);
    while (method->name && grpc_slice_str_cmp(peer->details.method, method->name) != 0)
        method++;
    int rc = admit(peer, method, &err);

    if (rc < 0) {
        rpc_peer_finish(peer, rc, err.message);
        return;
    }
    peer->method = method;
    receive_next(peer);
}

static void on_receive(struct rpc_peer *peer)
{
    struct rpc_server *server = peer->server;
    grpc_byte_buffer *incoming = peer->incoming;
    struct error err = {""};

    peer->incoming = NULL;
    if (!incoming) {
        rpc_peer_finish(peer, 0, "");
        return;
    }
    int rc = rpc_unwrap(incoming, &server->message) ? 0 : error_no_memory(&err);

    if (rc == 0 && !peer->finishing && !server->closing)
        rc = peer->method->on_message(server->context, peer, &server->message, &err);
    if (rc < 0 || !peer->method->streams)
        rpc_peer_finish(peer, rc, err.message);
    else if (!peer->finishing)
        receive_next(peer);
}

static void handle(struct peer_tag *tag, bool success)
{
    struct rpc_peer *peer = tag->peer;

    tag->pending = false;
    if (tag->step == STEP_ACCEPT) {
        await_call(peer->server);
        if (success)
            on_accept(peer);
    } else if (tag->step == STEP_RECEIVE) {
        on_receive(peer);
    } else if (tag->step == STEP_SEND) {
        peer->server->sends--;
        send_what_waits(peer);
    }
    for (enum peer_step step = 0; step < STEP_COUNT; step++) {
        if (peer->tags[step].pending)
            return;
    }
    destroy_peer(peer);
}

bool rpc_server_poll(struct rpc_server *server, int timeout_ms)
{
    grpc_event event = grpc_completion_queue_next(server->queue, rpc_deadline(timeout_ms), NULL);

    if (event.type != GRPC_OP_COMPLETE)
        return false;
    if (event.tag == server)
        server->started = false;
    else
        handle(event.tag, event.success);
    return true;
}

void rpc_server_flush(struct rpc_server *server, int timeout_ms)
{
    int64_t deadline_ns = clock_now_ns() + timeout_ms * NS_PER_MS;

    while (server->sends && clock_now_ns() < deadline_ns)
        rpc_server_poll(server, 10);
}

static grpc_server *create_server(void)
{
    grpc_resource_quota *quota = grpc_resource_quota_create("clustertrace");
    grpc_arg args[] = {
        rpc_integer(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MESSAGE_MAX_BYTES),
        rpc_integer(GRPC_ARG_MAX_CONCURRENT_STREAMS, CALLS_PER_CONNECTION),
        /* gRPC would inflate a message without any limit. Batches bring their own compression. */
        rpc_integer(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        {.type = GRPC_ARG_POINTER,
         .key = (char *)GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
    };

    grpc_resource_quota_resize(quota, BUFFERED_MAX_BYTES);
    grpc_server *server = grpc_server_create(&(grpc_channel_args){ARRAY_LEN(args), args}, NULL);

    grpc_resource_quota_unref(quota);
    return server;
}

static int load_credentials(struct rpc_server *server, const char *token, struct error *err)
{
    struct tls_settings settings = {0};
    int rc = token_open_as_collector(token, &server->keys, err);

    if (rc == 0)
        rc = tls_load(&settings, &server->keys, TLS_SERVER, err);
    if (rc == 0 && settings.mode != TLS_OFF)
        rc = tls_files_server(&settings, &server->tls, err);
    if (rc == 0 && settings.mode == TLS_FROM_TOKEN)
        token_certificates_demand(server->tls, &server->keys);
    tls_free(&settings);
    return rc;
}

int rpc_server_open(struct endpoint *local, const char *token, const struct rpc_method *methods,
                    void *context, struct rpc_server **out, struct error *err)
{
    struct rpc_server *server = malloc(sizeof(*server));

    if (!server)
        return error_no_memory(err);
    rpc_start();
    *server = (struct rpc_server){
        .server = create_server(),
        .queue = grpc_completion_queue_create_for_next(NULL),
        .methods = methods,
        .context = context,
        .started = true,
    };
    grpc_server_register_completion_queue(server->server, server->queue, NULL);
    grpc_server_start(server->server);
    await_call(server);
    int rc = load_credentials(server, token, err);

    if (rc == 0)
        rc = tls_listener_open(local, server->tls, rpc_add_connection, server->server,
                               &server->listener, err);
    if (rc < 0) {
        rpc_server_close(server);
        return rc;
    }
    *out = server;
    return 0;
}

/* False if the time is up first. */
static bool await_shutdown(struct rpc_server *server, int64_t wait_ns)
{
    int64_t deadline_ns = clock_now_ns() + wait_ns;

    while (server->started || server->peers) {
        if (clock_now_ns() > deadline_ns)
            return false;
        rpc_server_poll(server, 10);
    }
    return true;
}

void rpc_server_close(struct rpc_server *server)
{
    if (!server)
        return;
    server->closing = true;
    if (server->listener)
        tls_listener_stop_listening(server->listener);
    grpc_server_shutdown_and_notify(server->server, server->queue, server);
    await_shutdown(server, HANG_UP_NS);
    tls_listener_close(server->listener);
    server->listener = NULL;
    grpc_server_cancel_all_calls(server->server);
    /* If gRPC has not shut down, it still points into the server, so leak that until the process
     * exits. */
    if (!await_shutdown(server, SHUTDOWN_NS))
        return;
    grpc_server_destroy(server->server);
    rpc_destroy_queue(server->queue);
    SSL_CTX_free(server->tls);
    buffer_free(&server->message);
    free(server);
}
