/* Samples what the job's TCP sockets send to each other host, and how fast the network takes it.
 *
 * The kernel counts each socket's acknowledged bytes and busy time. Their ratio is only a lower
 * bound on the link's rate: a receiver that is not reading delays its last acknowledgement by 40
 * ms, which makes a fast link look a hundred times slower. So when a round finds a backlog, the
 * socket is read again every few milliseconds. Bytes are timed from one acknowledgement to a later
 * one, while the backlog lasts and the receiver has room. */
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/sample/job_sockets.h"
#include "agent/sample/sampler.h"
#include "agent/sample/tcp_table.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/map_numbers.h"
#include "base/model/fields.h"
#include "base/model/tcp_samples.h"

#define MAX_SOCKETS 256
#define MAX_PEERS 256
#define MAX_LOCALS 16

/* When all places are taken, a socket that has been idle for this long gives up its own. */
#define IDLE_NS (10 * NS_PER_S)

/* With more peers, they take turns to be sampled. */
#define PEERS_IN_A_ROUND 8

/* A socket has a backlog if it has more queued than this. */
#define BACKLOG_BYTES 32768

/* The time between the readings of a backlog, and how long they go on in one round. */
#define MIN_GAP_NS (500 * NS_PER_US)
#define MAX_GAP_NS (12 * NS_PER_MS)
#define FOLLOW_NS (60 * NS_PER_MS)

/* The readings come faster while more than this share of a backlog goes between two. */
#define FAST_SHARE 0.15

/* A short job has few backlogs, and rounds would miss most. So in the first rounds with traffic,
 * all sockets are read this often. */
#define EAGER_ROUNDS 100
#define EAGER_GAP_NS (4 * NS_PER_MS)

/* A longer silence may be a delayed acknowledgement, and is not timed. */
#define MAX_SILENCE_NS (35 * NS_PER_MS)

/* Listing all sockets, and reading the job's, may each take 1 / CPU_DIVISOR of a core. Each can
 * save up CPU_SAVED_NS, and starts with that, so a short job is watched closely. */
#define CPU_DIVISOR 500
#define CPU_SAVED_NS (60 * NS_PER_MS)

struct cpu_budget {
    int64_t left_ns, checked_ns;
};

struct tcp_local {
    struct tcp_address address;
    char name[SAMPLE_NAME_BYTES];
    int64_t bytes, put_bytes;
};

/* What the sockets to one peer did between two readings. */
struct tcp_step {
    int64_t acked_bytes;
    int64_t queued_bytes; /* now, in the sockets whose receiver has room */
    bool lasted;          /* some socket's backlog has shrunk, now or earlier, and is not gone */
    bool flowed;          /* one has shrunk now, and not for the first time */
    bool was_held;        /* the receiver held some socket up */
};

struct tcp_peer {
    struct tcp_address address;
    int64_t totals[TCP_MEASURE_COUNT], put[TCP_MEASURE_COUNT];
    int64_t put_ns;
    int64_t quiet_ns;                          /* the last round at which `put` was up to date */
    int64_t round_bytes, busy_ns, delivery_ns; /* since the last round */
    bool had_backlog;                          /* in this round */
    bool is_followed;
    struct tcp_step step;
    int64_t partial_until_ns; /* some of its sockets have no place, so the rest show only a share */
    int64_t flow_bytes;       /* acknowledged since flowed_ns */
    int64_t flowed_ns;        /* when the current backlog was last seen to shrink, or 0 */
};

struct tcp_socket {
    struct tcp_reading last;
    struct tcp_local *local;
    struct tcp_peer *peer;
    int64_t active_ns;
    bool is_flowing; /* its backlog has shrunk, and is not gone */
};

struct tcp_sampler {
    struct sampler *worker;
    int table;
    struct job_pids pids;
    struct cpu_budget listing, reading;
    int eager_rounds; /* so far */
    bool had_traffic; /* in the last round */
    int64_t round_ns; /* when the last round ended */

    /* By inode: the bytes that each socket with much traffic had moved when last looked at. */
    struct map listed, listed_before;
    struct map owned; /* the job's inodes, if has_owned */
    bool has_owned;

    struct tcp_socket sockets[MAX_SOCKETS];
    struct tcp_peer peers[MAX_PEERS];
    struct tcp_local locals[MAX_LOCALS];
    size_t socket_count, peer_count, local_count, next_peer;
};

/* In `listed`, a socket that is not the job's. */
#define LISTED_FOREIGN UINT64_MAX

static int64_t cpu_time_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return clock_timespec_ns(now);
}

/* Runs `work` unless its budget is overdrawn. */
static void run_within(struct cpu_budget *budget, void (*work)(struct tcp_sampler *),
                       struct tcp_sampler *tcp)
{
    int64_t now_ns = clock_now_ns(), before_ns = cpu_time_ns();

    budget->left_ns =
        MIN(budget->left_ns + (now_ns - budget->checked_ns) / CPU_DIVISOR, CPU_SAVED_NS);
    budget->checked_ns = now_ns;
    if (budget->left_ns <= 0)
        return;
    work(tcp);
    budget->left_ns -= cpu_time_ns() - before_ns;
}

static struct path device_with(const struct tcp_address *address)
{
    struct path device = path_format("unknown");
    struct ifaddrs *all;

    if (getifaddrs(&all) < 0)
        return device;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        const void *any = each->ifa_addr, *bytes;
        int family = any ? each->ifa_addr->sa_family : AF_UNSPEC;

        if (family == AF_INET)
            bytes = &((const struct sockaddr_in *)any)->sin_addr;
        else if (family == AF_INET6)
            bytes = &((const struct sockaddr_in6 *)any)->sin6_addr;
        else
            continue;
        if (!strcmp(tcp_table_address(family, bytes).text, address->text))
            device = path_format("%s", each->ifa_name);
    }
    freeifaddrs(all);
    return device;
}

/* These two add the address if it is new, and return NULL if there is no room. */
static struct tcp_local *find_local(struct tcp_sampler *tcp, struct tcp_address address)
{
    struct tcp_local *local = tcp->locals;

    for (; local < tcp->locals + tcp->local_count; local++) {
        if (!strcmp(local->address.text, address.text))
            return local;
    }
    if (tcp->local_count == MAX_LOCALS)
        return NULL;
    tcp->local_count++;
    local->address = address;
    snprintf(local->name, sizeof(local->name),
             TCP_LOCAL_PREFIX "%s" TCP_LOCAL_DEVICE "%.16s" TCP_LOCAL_SUFFIX, address.text,
             device_with(&address).text);
    worker_put(tcp->worker, local->name, tcp->round_ns, 0);
    return local;
}

static struct tcp_peer *find_peer(struct tcp_sampler *tcp, struct tcp_address address)
{
    struct tcp_peer *peer = tcp->peers;

    for (; peer < tcp->peers + tcp->peer_count; peer++) {
        if (!strcmp(peer->address.text, address.text))
            return peer;
    }
    if (tcp->peer_count == MAX_PEERS)
        return NULL;
    tcp->peer_count++;
    *peer = (struct tcp_peer){address, .quiet_ns = tcp->round_ns};
    return peer;
}

static bool is_watched(const struct tcp_sampler *tcp, uint32_t inode)
{
    for (size_t i = 0; i < tcp->socket_count; i++) {
        if (tcp->sockets[i].last.inode == inode)
            return true;
    }
    return false;
}

/* Looks through the job's descriptors at most once for each listing. */
static bool is_owned(struct tcp_sampler *tcp, uint32_t inode)
{
    if (!tcp->has_owned)
        job_sockets_find(&tcp->pids, &tcp->owned);
    tcp->has_owned = true;
    return map_find(&tcp->owned, inode);
}

/* A socket that is new counts from its start. One that was listed before counts from now, since it
 * may have been watched already. */
static void watch(struct tcp_sampler *tcp, const struct tcp_reading *reading, bool is_new)
{
    struct tcp_socket socket = {
        .last = {reading->id, reading->family, .inode = reading->inode},
        .local = find_local(tcp, tcp_table_address(reading->family, reading->id.idiag_src)),
        .peer = find_peer(tcp, tcp_table_address(reading->family, reading->id.idiag_dst)),
        .active_ns = clock_now_ns(),
    };

    if (!is_new)
        socket.last = *reading;
    if (socket.local && socket.peer && tcp->socket_count < MAX_SOCKETS) {
        tcp->sockets[tcp->socket_count++] = socket;
        return;
    }
    if (socket.peer)
        socket.peer->partial_until_ns = socket.active_ns + IDLE_NS;
    worker_note(tcp->worker,
                "some links may be missing or unmeasured: only %d of the job's busy TCP sockets "
                "are sampled at a time, to at most %d addresses",
                MAX_SOCKETS, MAX_PEERS);
}

static void consider(void *context, const struct tcp_reading *reading)
{
    struct tcp_sampler *tcp = context;
    uint64_t bytes =
        (uint64_t)(reading->acked_bytes + reading->queued_bytes + reading->received_bytes);
    bool is_within_host =
        !memcmp(reading->id.idiag_src, reading->id.idiag_dst, sizeof(reading->id.idiag_src));

    if (bytes <= LARGE_TRANSFER_BYTES || is_within_host || !reading->inode)
        return;
    uint64_t before = map_get(&tcp->listed_before, reading->inode);

    if (before == LISTED_FOREIGN) {
        bytes = LISTED_FOREIGN;
    } else if (bytes <= before + LARGE_TRANSFER_BYTES) {
        bytes = before;
    } else if (!is_watched(tcp, reading->inode)) {
        if (is_owned(tcp, reading->inode))
            watch(tcp, reading, !before);
        else
            bytes = LISTED_FOREIGN;
    }
    map_set(&tcp->listed, reading->inode, bytes);
}

/* Finds the job's sockets that have begun to carry traffic. */
static void list_sockets(struct tcp_sampler *tcp)
{
    /* A socket that seemed foreign may belong to a process that is new to us. */
    if (worker_update_pids(tcp->worker, &tcp->pids)) {
        MAP_EACH (slot, &tcp->listed_before)
            slot->number = slot->number == LISTED_FOREIGN ? 0 : slot->number;
    }
    tcp_table_list(tcp->table, consider, tcp);
    map_free(&tcp->listed_before);
    tcp->listed_before = tcp->listed;
    tcp->listed = (struct map){0};
    map_free(&tcp->owned);
    tcp->owned = (struct map){0};
    tcp->has_owned = false;
}

/* Adds what the socket has done since its last reading to its peer. False if it is closed. */
static bool read_socket(struct tcp_sampler *tcp, struct tcp_socket *socket, int64_t now_ns)
{
    struct tcp_reading before = socket->last, *now = &socket->last;
    struct tcp_peer *peer = socket->peer;

    if (!tcp_table_update(tcp->table, now))
        return false;
    int64_t acked_bytes = now->acked_bytes - before.acked_bytes;
    int64_t moved_bytes = acked_bytes + now->received_bytes - before.received_bytes;
    int64_t held_ns = now->held_ns - before.held_ns;

    socket->local->bytes += moved_bytes;
    if (moved_bytes)
        socket->active_ns = now_ns;
    peer->busy_ns += now->busy_ns - before.busy_ns - held_ns;
    if (now->delivery_bytes_per_s)
        peer->delivery_ns +=
            (int64_t)((double)acked_bytes * 1e9 / (double)now->delivery_bytes_per_s);
    peer->step.acked_bytes += acked_bytes;
    peer->step.queued_bytes += now->is_held ? 0 : now->queued_bytes;
    /* A socket that only awaits its last acknowledgement must not time the bytes of another. */
    bool lasted = acked_bytes < before.queued_bytes && now->queued_bytes > BACKLOG_BYTES;

    peer->step.flowed |= lasted && acked_bytes && socket->is_flowing;
    socket->is_flowing = lasted && (acked_bytes || socket->is_flowing);
    peer->step.lasted |= socket->is_flowing;
    peer->step.was_held |= held_ns || before.is_held || now->is_held;
    return true;
}

static void time_step(struct tcp_peer *peer, int64_t now_ns)
{
    const struct tcp_step *step = &peer->step;

    peer->flow_bytes += step->acked_bytes;
    if (!step->lasted || step->was_held || now_ns - peer->flowed_ns > MAX_SILENCE_NS)
        peer->flowed_ns = 0;
    if (!step->lasted || step->was_held || !step->acked_bytes)
        return;
    if (peer->flowed_ns && step->flowed) {
        peer->totals[TCP_TIMED_BYTES] += peer->flow_bytes;
        peer->totals[TCP_TIMED_NS] += now_ns - peer->flowed_ns;
    }
    if (!peer->flowed_ns || step->flowed) {
        peer->flowed_ns = now_ns;
        peer->flow_bytes = 0;
    }
}

/* Reads the sockets of the peers that are followed, or of `all`. Returns the largest share of a
 * backlog that has gone since the last reading, or -1 if no backlog is left. */
static double read_followed(struct tcp_sampler *tcp, bool all)
{
    int64_t now_ns = clock_now_ns();
    bool is_full = tcp->socket_count == MAX_SOCKETS;
    double most = -1;

    for (size_t i = tcp->socket_count; i--;) {
        struct tcp_socket *socket = &tcp->sockets[i];
        bool gives_way = is_full && now_ns - socket->active_ns > IDLE_NS;

        if ((all || socket->peer->is_followed) && (!read_socket(tcp, socket, now_ns) || gives_way))
            *socket = tcp->sockets[--tcp->socket_count];
    }
    /* If this thread lost its core meanwhile, the readings have no exact time. */
    bool is_exact =
        clock_now_ns() - now_ns < MIN_GAP_NS + (int64_t)tcp->socket_count * 10 * NS_PER_US;

    for (struct tcp_peer *peer = tcp->peers; peer < tcp->peers + tcp->peer_count; peer++) {
        struct tcp_step *step = &peer->step;

        step->lasted &= is_exact && now_ns > peer->partial_until_ns;
        time_step(peer, now_ns);
        peer->round_bytes += step->acked_bytes;
        peer->is_followed = step->queued_bytes > BACKLOG_BYTES;
        peer->had_backlog |= peer->is_followed;
        if (peer->is_followed)
            most = MAX(most, (double)step->acked_bytes /
                                 (double)(step->acked_bytes + step->queued_bytes));
        *step = (struct tcp_step){0};
    }
    return most;
}

/* Reads every socket, and then those with a backlog, often enough to see it shrink. */
static void read_sockets(struct tcp_sampler *tcp)
{
    int64_t until_ns = clock_now_ns() + FOLLOW_NS, gap_ns = MIN_GAP_NS;
    bool is_eager = tcp->had_traffic && tcp->eager_rounds < EAGER_ROUNDS;
    double gone = read_followed(tcp, true);

    tcp->eager_rounds += is_eager;
    while ((gone >= 0 || is_eager) && clock_now_ns() < until_ns) {
        gap_ns = CLAMP(gone < FAST_SHARE ? gap_ns * 3 / 2 : gap_ns * 2 / 3, MIN_GAP_NS, MAX_GAP_NS);
        if (gone < 0)
            gap_ns = MIN_GAP_NS;
        usleep((useconds_t)((gone < 0 ? EAGER_GAP_NS : gap_ns) / NS_PER_US));
        gone = read_followed(tcp, is_eager);
    }
}

static void put_measures(struct tcp_sampler *tcp, struct tcp_peer *peer, int64_t time_ns)
{
    for (size_t i = 0; i < TCP_MEASURE_COUNT; i++) {
        struct path name =
            path_format(TCP_PEER_PREFIX "%s %s", peer->address.text, tcp_measure_names[i]);

        worker_put(tcp->worker, name.text, time_ns, (double)peer->put[i]);
    }
    peer->put_ns = time_ns;
}

/* A round with only small messages is left out, since its busy time is all latency. */
static void count_round(struct tcp_peer *peer)
{
    if (peer->had_backlog || peer->round_bytes > LARGE_TRANSFER_BYTES) {
        peer->totals[TCP_SENT_BYTES] += peer->round_bytes;
        peer->totals[TCP_BUSY_NS] += MAX(peer->busy_ns, 0);
        peer->totals[TCP_DELIVERY_NS] += peer->delivery_ns;
    }
    peer->round_bytes = peer->busy_ns = peer->delivery_ns = 0;
    peer->had_backlog = false;
}

static void end_round(struct tcp_sampler *tcp)
{
    int64_t now_ns = clock_now_ns();
    size_t first = tcp->next_peer, sampled = 0;

    for (size_t i = 0; i < tcp->peer_count; i++) {
        size_t at = (first + i) % tcp->peer_count;
        struct tcp_peer *peer = &tcp->peers[at];

        count_round(peer);
        if (peer->totals[TCP_SENT_BYTES] == peer->put[TCP_SENT_BYTES]) {
            peer->quiet_ns = now_ns;
        } else if (sampled++ < PEERS_IN_A_ROUND) {
            /* The old totals mark when the traffic began. */
            if (peer->quiet_ns > peer->put_ns)
                put_measures(tcp, peer, peer->quiet_ns);
            memcpy(peer->put, peer->totals, sizeof(peer->put));
            put_measures(tcp, peer, now_ns);
            tcp->next_peer = at + 1;
        }
    }
    for (struct tcp_local *local = tcp->locals; local < tcp->locals + tcp->local_count; local++) {
        if (local->bytes != local->put_bytes)
            worker_put(tcp->worker, local->name, now_ns, (double)local->bytes);
        local->put_bytes = local->bytes;
    }
    tcp->had_traffic = sampled;
    tcp->round_ns = now_ns;
}

void tcp_sample(struct sampler *worker, unsigned unused)
{
    struct tcp_sampler *tcp = calloc(1, sizeof(*tcp));

    (void)unused;
    /* Some sandboxes have no sock_diag. Links then come from messages alone. */
    if (!tcp || (tcp->table = tcp_table_open()) < 0) {
        free(tcp);
        return;
    }
    tcp->worker = worker;
    tcp->round_ns = clock_now_ns();
    tcp->listing = tcp->reading = (struct cpu_budget){CPU_SAVED_NS, tcp->round_ns};
    while (worker_sleep(worker)) {
        run_within(&tcp->listing, list_sockets, tcp);
        run_within(&tcp->reading, read_sockets, tcp);
        end_round(tcp);
    }
    close(tcp->table);
    map_free(&tcp->listed_before);
    free(tcp);
}
