#include "collector/server/ping_server.h"

#include <openssl/rand.h>
#include <unistd.h>

/* Also how long ago the clocks may last have been paired when a ping arrives. */
#define WAKE_EVERY_MS 20

/* A ping from each of thousands of nodes, as far as net.core.rmem_max allows. */
#define QUEUE_BYTES (4 << 20)

static void *run(void *context)
{
    struct ping_server *responder = context;

    while (!atomic_load_explicit(&responder->stopping, memory_order_relaxed))
        ping_answer(responder->fd, &responder->root, WAKE_EVERY_MS);
    return NULL;
}

void ping_server_start(struct ping_server *responder, struct endpoint local)
{
    responder->clock = clock_identity();
    if (RAND_bytes(responder->root.secret, sizeof(responder->root.secret)) != 1)
        return;
    if ((responder->fd = ping_socket(&local)) < 0) {
        endpoint_set_port(&local, 0);
        responder->fd = ping_socket(&local);
    }
    if (responder->fd < 0)
        return;
    setsockopt(responder->fd, SOL_SOCKET, SO_RCVBUF, &(int){QUEUE_BYTES}, sizeof(int));
    if (getsockname(responder->fd, &local.any, &local.size) == 0 &&
        pthread_create(&responder->thread, NULL, run, responder) == 0)
        responder->port = endpoint_port(&local);
    else
        close(responder->fd);
}

struct ping_key ping_server_key(const struct ping_server *responder, const char *job)
{
    return ping_key_for(&responder->root, job);
}

void ping_server_stop(struct ping_server *responder)
{
    if (!responder->port)
        return;
    atomic_store_explicit(&responder->stopping, true, memory_order_relaxed);
    pthread_join(responder->thread, NULL);
    close(responder->fd);
    responder->port = 0;
}
