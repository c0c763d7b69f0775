#include "agent/launch/ring_holder.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/probe/ring.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/net/local_socket.h"
#include "base/process/descriptor.h"

#define CHECK_EVERY_MS 1000

/* Bounds one round, so that a flood of messages cannot keep gpuagent from forwarding signals. */
#define MAX_ARRIVALS_AT_ONCE 1024

/* The rest of the socket's 200 kB is left for gpuagent's reports. */
#define MAX_QUEUED_BYTES (96 << 10)

void ring_holder_open(struct ring_holder *holder, uint64_t launch)
{
    *holder = (struct ring_holder){.name = hash_random(), .launch = launch};
    holder->socket = local_socket_bind(local_socket_address(holder->name), SOCK_DGRAM);
    if (holder->socket < 0)
        holder->name = 0;
}

void ring_holder_close(struct ring_holder *holder)
{
    descriptor_close(&holder->socket);
    for (size_t i = 0; i < holder->rings.count; i++)
        close(holder->rings.items[i].fd);
    free(holder->rings.items);
    *holder = (struct ring_holder){.socket = -1};
}

int ring_holder_timeout_ms(const struct ring_holder *holder)
{
    return holder->rings.count ? CHECK_EVERY_MS : -1;
}

static bool has_room(int agent)
{
    int queued_bytes = 0;

    return ioctl(agent, SIOCOUTQ, &queued_bytes) < 0 || queued_bytes < MAX_QUEUED_BYTES;
}

/* Returns whether the ring is still needed. */
static bool check_ring(struct held_ring *ring, int agent)
{
    struct ring_header header;
    struct stat status;

    if (fstat(ring->fd, &status) < 0 || status.st_nlink)
        return true;
    if (file_read_at(ring->fd, &header, sizeof(header), 0) != sizeof(header) || header.is_spent)
        return false;
    if (!ring->is_passed_on && agent >= 0 && has_room(agent))
        ring->is_passed_on =
            local_socket_send(agent, NULL, &header.process, sizeof(header.process), ring->fd);
    return true;
}

static void take_arrivals(struct ring_holder *holder, int agent)
{
    for (int i = 0; i < MAX_ARRIVALS_AT_ONCE; i++) {
        struct held_ring ring = {0};
        uint64_t launch = 0;

        if (local_socket_receive(holder->socket, &launch, sizeof(launch), &ring.fd) < 0)
            return;
        if (ring.fd >= 0 && (launch != holder->launch || !check_ring(&ring, agent) ||
                             !ARRAY_PUSH(holder->rings, ring)))
            close(ring.fd);
    }
}

void ring_holder_serve(struct ring_holder *holder, int agent)
{
    if (clock_now_ns() - holder->checked_ns >= CHECK_EVERY_MS * NS_PER_MS)
        ring_holder_check(holder, agent);
    else
        take_arrivals(holder, agent);
}

void ring_holder_check(struct ring_holder *holder, int agent)
{
    size_t kept = 0;

    for (size_t i = 0; i < holder->rings.count; i++) {
        if (check_ring(&holder->rings.items[i], agent))
            holder->rings.items[kept++] = holder->rings.items[i];
        else
            close(holder->rings.items[i].fd);
    }
    holder->rings.count = kept;
    holder->checked_ns = clock_now_ns();
    take_arrivals(holder, agent);
}

void ring_holder_pass_on_again(struct ring_holder *holder, int agent)
{
    for (size_t i = 0; i < holder->rings.count; i++)
        holder->rings.items[i].is_passed_on = false;
    ring_holder_check(holder, agent);
}
