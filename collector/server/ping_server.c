#include "collector/server/ping_server.h"

#include <openssl/rand.h>
#include <unistd.h>

/* How often the thread wakes up. It also bounds the age of the pair of clock readings that converts
 * a ping's arrival time. */
#define WAKE_EVERY_MS 20

/* Room for a ping from each of thousands of nodes, as far as net.core.rmem_max allows. */
#define QUEUE_BYTES (4 << 20)

static void *thread_main(void *context)
{
    struct ping_server *pings = context;

    while (!atomic_load_explicit(&pings->stopping, memory_order_relaxed))
        ping_answer(pings->fd, &pings->root, WAKE_EVERY_MS);
    return NULL;
}

void ping_server_start(struct ping_server *pings, struct endpoint local)
{
    pings->clock = clock_identity();
    if (RAND_bytes(pings->root.secret, sizeof(pings->root.secret)) != 1)
        return;
    if ((pings->fd = ping_socket(&local)) < 0) {
        endpoint_set_port(&local, 0);
        pings->fd = ping_socket(&local);
    }
    if (pings->fd < 0)
        return;
    setsockopt(pings->fd, SOL_SOCKET, SO_RCVBUF, &(int){QUEUE_BYTES}, sizeof(int));
    if (getsockname(pings->fd, &local.any, &local.size) == 0 &&
        pthread_create(&pings->thread, NULL, thread_main, pings) == 0)
        pings->port = endpoint_port(&local);
    else
        close(pings->fd);
}

void ping_server_stop(struct ping_server *pings)
{
    if (!pings->port)
        return;
    atomic_store_explicit(&pings->stopping, true, memory_order_relaxed);
    pthread_join(pings->thread, NULL);
    close(pings->fd);
    pings->port = 0;
}
