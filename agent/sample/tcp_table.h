/* Reads the kernel's counters of TCP sockets through sock_diag, as `ss -ti` does. That needs no
 * privileges, and no descriptor of the socket. It sees only this network namespace. */
#ifndef AGENT_SAMPLE_TCP_TABLE_H
#define AGENT_SAMPLE_TCP_TABLE_H

#include <linux/inet_diag.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* One socket at one time. The counters start from 0 when it connects. */
struct tcp_reading {
    struct inet_diag_sockid id;
    uint8_t family;
    uint32_t inode;
    int64_t acked_bytes, received_bytes;
    int64_t queued_bytes;         /* written by the program, and not yet acknowledged */
    int64_t busy_ns;              /* the time with queued bytes, in whole ticks of the kernel */
    int64_t held_ns;              /* the part of that in which the receiver's window was full */
    int64_t delivery_bytes_per_s; /* the rate of a recent flight of packets, or 0 */
    bool is_held;                 /* that window is full now */
};

struct tcp_address {
    char text[INET6_ADDRSTRLEN];
};

/* Returns a descriptor for the calls below, or a negative errno. */
int tcp_table_open(void);

/* Calls `visit` for each connected socket. Returns 0 or a negative errno. */
int tcp_table_list(int table, void (*visit)(void *context, const struct tcp_reading *reading),
                   void *context);

/* Reads one socket again, at a cost that does not depend on how many there are. False if it has
 * been closed. */
bool tcp_table_update(int table, struct tcp_reading *reading);

/* An IPv4 address has the same text in a socket of either family. */
struct tcp_address tcp_table_address(int family, const void *address);

#endif
