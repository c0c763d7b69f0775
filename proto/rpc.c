#include "proto/rpc.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/support/log.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/array.h"

static const struct {
    int rc;
    grpc_status_code status;
} codes[] = {
    {0, GRPC_STATUS_OK},
    {-EACCES, GRPC_STATUS_PERMISSION_DENIED},
    {-EBUSY, GRPC_STATUS_FAILED_PRECONDITION},
    {-ENOTSUP, GRPC_STATUS_UNIMPLEMENTED},
    {-EINVAL, GRPC_STATUS_INVALID_ARGUMENT},
    {-ETIMEDOUT, GRPC_STATUS_DEADLINE_EXCEEDED},
    {-ECONNREFUSED, GRPC_STATUS_UNAVAILABLE},
};

#if HAVE_OLD_GRPC
static void discard_log(gpr_log_func_args *line)
{
    (void)line;
}
#endif

/* gRPC 1.51 shuts down its thread pool with its last server or channel, and then waits for ever for
 * any thread that a resource limit kept from starting. This idle server prevents that shutdown. */
static grpc_server *volatile last_server;

static void start(void)
{
    /* Silence gRPC's log, since our own messages report its failures. The variable is unset again,
     * so that the job does not inherit it. */
    bool quiet = !getenv("GRPC_VERBOSITY");

    if (quiet)
        setenv("GRPC_VERBOSITY", "NONE", 1);
#if HAVE_OLD_GRPC
    /* Old gRPC has no verbosity NONE, and would print each failed handshake. */
    if (quiet)
        gpr_set_log_function(discard_log);
#endif
    grpc_init();
    last_server = grpc_server_create(NULL, NULL);
    if (quiet)
        unsetenv("GRPC_VERBOSITY");
}

void rpc_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
}

static grpc_channel_credentials *client_credentials(const struct tls_settings *tls)
{
    grpc_ssl_pem_key_cert_pair own = {tls->key.data, tls->cert.data};

    return grpc_ssl_credentials_create(tls->ca.data, own.cert_chain ? &own : NULL, NULL, NULL);
}

grpc_channel *rpc_create_channel(const char *target, const struct tls_settings *tls,
                                 const grpc_channel_args *args)
{
#if HAVE_OLD_GRPC
    if (tls->mode == TLS_OFF)
        return grpc_insecure_channel_create(target, args, NULL);
    grpc_channel_credentials *credentials = client_credentials(tls);
    grpc_channel *channel = grpc_secure_channel_create(credentials, target, args, NULL);
#else
    grpc_channel_credentials *credentials =
        tls->mode == TLS_OFF ? grpc_insecure_credentials_create() : client_credentials(tls);
    grpc_channel *channel = grpc_channel_create(target, credentials, args);
#endif

    grpc_channel_credentials_release(credentials);
    return channel;
}

void rpc_add_connection(void *server, int fd)
{
#if HAVE_OLD_GRPC
    grpc_server_add_insecure_channel_from_fd(server, NULL, fd);
#else
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();

    grpc_server_add_channel_from_fd(server, fd, credentials);
    grpc_server_credentials_release(credentials);
#endif
}

gpr_timespec rpc_deadline(int timeout_ms)
{
    if (timeout_ms < 0)
        return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_millis(timeout_ms, GPR_TIMESPAN));
}

grpc_arg rpc_integer(const char *key, int value)
{
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

grpc_byte_buffer *rpc_wrap(const void *bytes, size_t size_bytes)
{
    grpc_slice slice = grpc_slice_from_copied_buffer(bytes, size_bytes);
    grpc_byte_buffer *wrapped = grpc_raw_byte_buffer_create(&slice, 1);

    grpc_slice_unref(slice);
    return wrapped;
}

grpc_byte_buffer *rpc_pack(const void *message)
{
    struct buffer bytes = {0};
    grpc_byte_buffer *wrapped =
        message_pack(message, &bytes) ? rpc_wrap(bytes.data, bytes.size) : NULL;

    buffer_free(&bytes);
    return wrapped;
}

bool rpc_unwrap(grpc_byte_buffer *received, struct buffer *out)
{
    grpc_byte_buffer_reader reader;
    grpc_slice slice;

    out->size = 0;
    out->failed = !grpc_byte_buffer_reader_init(&reader, received);
    if (!out->failed) {
        while (grpc_byte_buffer_reader_next(&reader, &slice)) {
            buffer_add(out, GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice));
            grpc_slice_unref(slice);
        }
        grpc_byte_buffer_reader_destroy(&reader);
    }
    grpc_byte_buffer_destroy(received);
    return !out->failed;
}

grpc_status_code rpc_status_of(int rc)
{
    for (size_t i = 0; i < ARRAY_LEN(codes); i++) {
        if (codes[i].rc == rc)
            return codes[i].status;
    }
    return GRPC_STATUS_INTERNAL;
}

int rpc_code_of(grpc_status_code status)
{
    for (size_t i = 0; i < ARRAY_LEN(codes); i++) {
        if (codes[i].status == status)
            return codes[i].rc;
    }
    return -EIO;
}

void rpc_destroy_queue(grpc_completion_queue *queue)
{
    grpc_completion_queue_shutdown(queue);
    while (grpc_completion_queue_next(queue, rpc_deadline(-1), NULL).type != GRPC_QUEUE_SHUTDOWN)
        continue;
    grpc_completion_queue_destroy(queue);
}
