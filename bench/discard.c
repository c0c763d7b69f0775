/* A gRPC server on loopback that receives messages and drops them unread, as the collector's peer.
 * It prints its port. It answers a call's first message unless that is an upload, and answers an
 * empty message with a receipt for all before it. */
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "proto/contact.h"
#include "proto/rpc.h"

struct call {
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array headers;
    grpc_byte_buffer *message;
    enum {
        ACCEPTING,
        RECEIVING,
        ENDING
    } state;
    uint64_t count;
};

static void await_call(grpc_server *server, grpc_completion_queue *queue)
{
    struct call *call = calloc(1, sizeof(*call));

    if (!call)
        abort();
    grpc_call_details_init(&call->details);
    grpc_server_request_call(server, &call->call, &call->details, &call->headers, queue, queue,
                             call);
}

static void receive(struct call *call)
{
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->message};

    call->state = RECEIVING;
    grpc_call_start_batch(call->call, &op, 1, call, NULL);
}

/* With no count, the receipt is empty, and so passes for a welcome. */
static void answer(struct call *call)
{
    Ct__Receipt receipt = CT__RECEIPT__INIT;

    receipt.durable = call->count;
    call->message = rpc_pack(&receipt);
    call->state = ENDING;
    const grpc_op ops[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->message},
        {.op = GRPC_OP_SEND_STATUS_FROM_SERVER},
    };
    grpc_call_start_batch(call->call, ops, ARRAY_LEN(ops), call, NULL);
}

static void destroy(struct call *call)
{
    grpc_byte_buffer_destroy(call->message);
    grpc_call_details_destroy(&call->details);
    grpc_metadata_array_destroy(&call->headers);
    grpc_call_unref(call->call);
    free(call);
}

static void discard(struct call *call)
{
    bool goes_on = grpc_byte_buffer_length(call->message) &&
                   !grpc_slice_str_cmp(call->details.method, METHOD_UPLOAD);

    grpc_byte_buffer_destroy(call->message);
    call->count += goes_on;
    (goes_on ? receive : answer)(call);
}

/* With gRPC's own listener and TLS. Returns the port. */
static int listen_with_token(grpc_server *server)
{
    const char *token = job_setting(CONTACT_TOKEN_VARIABLE);
    struct tls_settings tls;
    struct token_keys keys;
    struct error err;

    if (token_open(token ? token : "", &keys, &err) < 0 ||
        tls_load(&tls, &keys, TLS_SERVER, &err) < 0)
        exit(log_failure(&err));
    grpc_ssl_pem_key_cert_pair own = {tls.key.data, tls.cert.data};
    grpc_server_credentials *credentials =
        grpc_ssl_server_credentials_create(NULL, &own, 1, 0, NULL);

#if HAVE_OLD_GRPC
    return grpc_server_add_secure_http2_port(server, "127.0.0.1:0", credentials);
#else
    return grpc_server_add_http2_port(server, "127.0.0.1:0", credentials);
#endif
}

int main(void)
{
    grpc_arg limit = rpc_integer(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MESSAGE_MAX_BYTES);

    rpc_start();
    grpc_server *server = grpc_server_create(&(grpc_channel_args){1, &limit}, NULL);
    grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);

    grpc_server_register_completion_queue(server, queue, NULL);
    printf("%d\n", listen_with_token(server));
    fflush(stdout);
    grpc_server_start(server);
    for (await_call(server, queue);;) {
        struct call *call = grpc_completion_queue_next(queue, rpc_deadline(-1), NULL).tag;

        if (call->state == ACCEPTING) {
            await_call(server, queue);
            receive(call);
        } else if (call->state == RECEIVING && call->message) {
            discard(call);
        } else {
            destroy(call);
        }
    }
}
