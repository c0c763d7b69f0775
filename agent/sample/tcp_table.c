#include "agent/sample/tcp_table.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <stddef.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"

/* ESTABLISHED, and FIN_WAIT1 and CLOSE_WAIT, in which a socket can still send. */
#define SENDING_STATES (1 << 1 | 1 << 4 | 1 << 8)

/* The kernel's struct tcp_info, which only ever grows. Older headers lack the last members. */
struct kernel_tcp_info {
    uint8_t unused_0[16];
    uint32_t snd_mss;
    uint8_t unused_20[100];
    uint64_t bytes_acked, bytes_received;
    uint8_t unused_136[8];
    uint32_t notsent_bytes;
    uint8_t unused_148[12];
    uint64_t delivery_rate;
    uint64_t busy_us, rwnd_limited_us; /* since Linux 4.10 */
    uint8_t unused_184[44];
    uint32_t snd_wnd; /* since Linux 5.4 */
};

_Static_assert(offsetof(struct kernel_tcp_info, snd_wnd) == 228, "as in linux/tcp.h");

typedef void visitor(void *context, const struct tcp_reading *reading);

int tcp_table_open(void)
{
    int table = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    return table < 0 ? -errno : table;
}

static void take_info(struct tcp_reading *reading, const void *bytes, size_t size_bytes)
{
    struct kernel_tcp_info info = {.snd_wnd = UINT32_MAX};

    memcpy(&info, bytes, MIN(size_bytes, sizeof(info)));
    int64_t in_flight_bytes = reading->queued_bytes - info.notsent_bytes;

    reading->acked_bytes = (int64_t)info.bytes_acked;
    reading->received_bytes = (int64_t)info.bytes_received;
    reading->busy_ns = (int64_t)info.busy_us * NS_PER_US;
    reading->held_ns = (int64_t)info.rwnd_limited_us * NS_PER_US;
    reading->delivery_bytes_per_s = (int64_t)info.delivery_rate;
    reading->is_held = info.notsent_bytes && in_flight_bytes + info.snd_mss > info.snd_wnd;
}

static void take_socket(const struct nlmsghdr *header, visitor *visit, void *context)
{
    const struct inet_diag_msg *message = NLMSG_DATA(header);
    int left = (int)header->nlmsg_len - (int)NLMSG_LENGTH(sizeof(*message));

    for (const struct rtattr *part = (const void *)(message + 1); RTA_OK(part, left);
         part = RTA_NEXT(part, left)) {
        if (part->rta_type != INET_DIAG_INFO ||
            RTA_PAYLOAD(part) < offsetof(struct kernel_tcp_info, unused_184))
            continue;
        struct tcp_reading reading = {message->id, message->idiag_family, message->idiag_inode,
                                      .queued_bytes = message->idiag_wqueue};

        take_info(&reading, RTA_DATA(part), RTA_PAYLOAD(part));
        visit(context, &reading);
    }
}

/* Asks for one socket, or without an `id` for all. The kernel answers within these calls, so they
 * never have to wait. */
static int ask(int table, uint8_t family, const struct inet_diag_sockid *id, visitor *visit,
               void *context)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof(request), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), .idiag_states = SENDING_STATES},
    };
    _Alignas(struct nlmsghdr) char answer[32768];

    if (id)
        request.body.id = *id;
    else
        request.header.nlmsg_flags |= NLM_F_DUMP;
    if (send(table, &request, sizeof(request), MSG_DONTWAIT) < 0)
        return -errno;
    do {
        ssize_t left = recv(table, answer, sizeof(answer), MSG_DONTWAIT);

        if (left < 0)
            return -errno;
        for (const struct nlmsghdr *header = (const void *)answer; NLMSG_OK(header, left);
             header = NLMSG_NEXT(header, left)) {
            /* Both begin with a negative errno, or 0. */
            if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR)
                return *(const int *)NLMSG_DATA(header);
            take_socket(header, visit, context);
        }
    } while (!id);
    return 0;
}

int tcp_table_list(int table, visitor *visit, void *context)
{
    int rc = ask(table, AF_INET, NULL, visit, context);

    /* A kernel need not have IPv6. */
    if (rc == 0)
        ask(table, AF_INET6, NULL, visit, context);
    return rc;
}

static void copy_reading(void *context, const struct tcp_reading *reading)
{
    *(struct tcp_reading *)context = *reading;
}

bool tcp_table_update(int table, struct tcp_reading *reading)
{
    struct tcp_reading now = {0};

    /* The id has a cookie, so a later socket with the same ports does not match. */
    if (ask(table, reading->family, &reading->id, copy_reading, &now) < 0 || !now.family)
        return false;
    *reading = now;
    return true;
}

struct tcp_address tcp_table_address(int family, const void *address)
{
    const struct in6_addr *wide = address;
    struct tcp_address result = {""};

    if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(wide))
        inet_ntop(AF_INET, &wide->s6_addr[12], result.text, sizeof(result.text));
    else
        inet_ntop(family, address, result.text, sizeof(result.text));
    return result;
}
