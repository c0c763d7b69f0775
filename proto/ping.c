#include "proto/ping.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <linux/net_tstamp.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"

/* A reply cannot contain the kernel's timestamp of its own departure, so a correction follows
 * it. */
enum packet_kind {
    PACKET_REQUEST = 0x43545001,
    PACKET_REPLY,
    PACKET_CORRECTION,
};

#define TAG_BYTES 16

/* Little-endian on the wire. */
struct packet {
    uint64_t kind;
    uint64_t key;
    uint64_t nonce;
    uint64_t received_ns;
    uint64_t answered_ns;
    uint8_t tag[TAG_BYTES];
};

/* Kernel timestamps are on the wall clock, which NTP may slew by 500 ppm, or step. A rate beyond
 * one part in MAX_SLEW counts as a step. */
#define MAX_SLEW 1000
#define SLEW_BASELINE_NS (10 * NS_PER_MS)

/* A small step of the wall clock looks like slewing, but may fall on either side of a timestamp. So
 * the change that the last measured slew rate does not explain counts as uncertainty. */
static int64_t unexplained_ns(int64_t slew_ns, int64_t span_ns)
{
    static _Thread_local double rate;
    int64_t surplus_ns = llabs(slew_ns - (int64_t)(rate * (double)span_ns));

    if (span_ns >= SLEW_BASELINE_NS)
        rate = (double)slew_ns / (double)span_ns;
    return surplus_ns;
}

/* Converts a kernel timestamp to the raw clock, given readings of both clocks before and after it.
 * The result is moved by its uncertainty in `direction` (-1 or 1). Returns `fallback_ns` if the
 * timestamp is missing or cannot be trusted. */
static int64_t to_raw(int64_t stamp_ns, struct clock_pair before, struct clock_pair after,
                      int direction, int64_t fallback_ns)
{
    int64_t span_ns = after.unix_ns - before.unix_ns;
    int64_t slew_ns = after.raw_ns - before.raw_ns - span_ns;
    int64_t error_ns = MAX(before.error_ns, after.error_ns);

    if (stamp_ns < before.unix_ns || stamp_ns > after.unix_ns || span_ns <= 0 ||
        llabs(slew_ns) > span_ns / MAX_SLEW + 2 * error_ns)
        return fallback_ns;
    int64_t since_ns = stamp_ns - before.unix_ns;
    return before.raw_ns + since_ns +
           (int64_t)((double)slew_ns * (double)since_ns / (double)span_ns) +
           direction * (error_ns + unexplained_ns(slew_ns, span_ns) + 1);
}

/* Receives a packet without blocking. Returns its size, and sets *stamp_ns to the kernel's
 * timestamp or 0. */
static ssize_t receive(int fd, int flags, void *bytes, size_t capacity, struct endpoint *from,
                       int64_t *stamp_ns)
{
    _Alignas(struct cmsghdr) char control[512];
    struct msghdr message = {
        .msg_name = from ? &from->any : NULL,
        .msg_namelen = sizeof(from->v6), /* ignored without a name */
        .msg_iov = &(struct iovec){bytes, capacity},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof(control),
    };
    ssize_t size = recvmsg(fd, &message, flags | MSG_DONTWAIT);

    *stamp_ns = 0;
    if (size < 0)
        return size;
    if (from)
        from->size = message.msg_namelen;
    for (struct cmsghdr *c = CMSG_FIRSTHDR(&message); c; c = CMSG_NXTHDR(&message, c)) {
        struct timespec stamp;

        if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_TIMESTAMPING) {
            memcpy(&stamp, CMSG_DATA(c), sizeof(stamp));
            *stamp_ns = clock_timespec_ns(stamp);
        }
    }
    return size;
}

/* Drains the socket's error queue, where the kernel returns sent packets with their timestamps. If
 * `sent` is among them, sets *departure_ns. */
static void collect_departure(int fd, const struct packet *sent, int64_t *departure_ns)
{
    char frame[256];
    int64_t stamp_ns;

    for (ssize_t size;
         (size = receive(fd, MSG_ERRQUEUE, frame, sizeof(frame), NULL, &stamp_ns)) >= 0;) {
        if (sent && memmem(frame, (size_t)size, sent, sizeof(*sent)))
            *departure_ns = stamp_ns;
    }
}

static bool authenticate(const struct ping_key *key, const void *bytes, size_t size_bytes,
                         uint8_t out[PING_SECRET_BYTES])
{
    return HMAC(EVP_sha256(), key->secret, sizeof(key->secret), bytes, size_bytes, out, NULL);
}

static struct ping_key key_of_id(const struct ping_key *root, uint64_t id)
{
    struct ping_key key = {.id = id};

    if (!authenticate(root, &id, sizeof(id), key.secret))
        key.id = 0;
    return key;
}

struct ping_key ping_key_for(const struct ping_key *root, const char *job)
{
    /* The name is padded so that it can never equal an id, which would reveal that id's secret. */
    char name[JOB_NAME_BYTES] = "";
    uint8_t digest[PING_SECRET_BYTES];
    uint64_t id = 0;

    text_copy(name, sizeof(name), job);
    if (authenticate(root, name, sizeof(name), digest))
        memcpy(&id, digest, sizeof(id));
    return key_of_id(root, id);
}

static bool sign(const struct ping_key *key, struct packet *packet)
{
    uint8_t digest[PING_SECRET_BYTES];

    if (!key->id || !authenticate(key, packet, offsetof(struct packet, tag), digest))
        return false;
    memcpy(packet->tag, digest, TAG_BYTES);
    return true;
}

static bool is_signed(const struct ping_key *key, const struct packet *packet)
{
    struct packet copy = *packet;

    return sign(key, &copy) && !CRYPTO_memcmp(copy.tag, packet->tag, TAG_BYTES);
}

static bool send_packet(int fd, const struct packet *packet, const struct endpoint *to)
{
    return sendto(fd, packet, sizeof(*packet), MSG_DONTWAIT, &to->any, to->size) > 0;
}

int ping_socket(const struct endpoint *local)
{
    int fd = endpoint_bind(local, SOCK_DGRAM);
    int stamps =
        SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_TX_SOFTWARE;

    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &stamps, sizeof(stamps));
    return fd;
}

/* Waits for a packet until timeout_ms after since_ns. Gives up if the clock has gone back. */
static bool wait_for_packet(int fd, int64_t since_ns, int timeout_ms)
{
    int64_t waited_ns = clock_now_ns() - since_ns, left_ns = timeout_ms * NS_PER_MS - waited_ns;

    return waited_ns >= 0 && left_ns > 0 &&
           poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)(left_ns / NS_PER_MS) + 1) >
               0;
}

bool ping_exchange(int fd, const struct endpoint *collector, const struct ping_key *key,
                   int timeout_ms, struct ping *ping)
{
    struct packet request = {htole64(PACKET_REQUEST), htole64(key->id), .nonce = hash_random()},
                  packet;

    if (!sign(key, &request))
        return false;
    struct clock_pair before = clock_read_pair();
    int64_t departure_ns = 0, stamp_ns, sent_ns = clock_now_ns();
    bool answered = false;

    if (!send_packet(fd, &request, collector))
        return false;
    while (wait_for_packet(fd, sent_ns, timeout_ms)) {
        collect_departure(fd, &request, &departure_ns);
        if (receive(fd, 0, &packet, sizeof(packet), NULL, &stamp_ns) != sizeof(packet) ||
            packet.nonce != request.nonce)
            continue;
        int64_t returned_ns = clock_now_ns();

        if (!is_signed(key, &packet))
            continue;
        if (le64toh(packet.kind) == PACKET_REPLY && !answered) {
            struct clock_pair after = clock_read_pair();

            *ping = (struct ping){
                .sent_ns = to_raw(departure_ns, before, after, -1, sent_ns),
                .received_ns = (int64_t)le64toh(packet.received_ns),
                .answered_ns = (int64_t)le64toh(packet.answered_ns),
                .returned_ns = to_raw(stamp_ns, before, after, 1, returned_ns),
            };
            answered = true;
        } else if (le64toh(packet.kind) == PACKET_CORRECTION && answered &&
                   (int64_t)le64toh(packet.received_ns) == ping->received_ns) {
            /* Matching received_ns rules out the correction for a duplicate of the request. */
            ping->answered_ns = (int64_t)le64toh(packet.answered_ns);
            break;
        }
    }
    return answered;
}

bool ping_call(struct rpc_channel *channel, int timeout_ms, struct ping *ping)
{
    Ct__PingRequest request = CT__PING_REQUEST__INIT;
    int64_t sent_ns = clock_now_ns();
    Ct__PingReply *reply = NULL;
    struct error ignored;

    if (rpc_call(channel, METHOD_PING, &request, &ct__ping_reply__descriptor, (void **)&reply,
                 timeout_ms, &ignored) < 0)
        return false;
    *ping = (struct ping){sent_ns, reply->received_ns, reply->answered_ns, clock_now_ns()};
    message_free(reply);
    return true;
}

static void answer_one(int fd, const struct ping_key *key, struct packet *packet,
                       const struct endpoint *to)
{
    struct clock_pair before = clock_read_pair();
    int64_t answered_ns = clock_now_ns(), departure_ns = 0;

    packet->kind = htole64(PACKET_REPLY);
    packet->answered_ns = htole64((uint64_t)answered_ns);
    if (!sign(key, packet) || !send_packet(fd, packet, to))
        return;
    collect_departure(fd, packet, &departure_ns);
    packet->kind = htole64(PACKET_CORRECTION);
    packet->answered_ns =
        htole64((uint64_t)to_raw(departure_ns, before, clock_read_pair(), -1, answered_ns));
    if (sign(key, packet))
        send_packet(fd, packet, to);
}

void ping_answer(int fd, const struct ping_key *root, int timeout_ms)
{
    /* Read before the socket was last found empty, so every waiting packet's timestamp is later. */
    static _Thread_local struct clock_pair before;
    struct clock_pair now = clock_read_pair();
    struct endpoint from;
    struct packet packet;
    int64_t stamp_ns;

    collect_departure(fd, NULL, NULL);
    ssize_t size = receive(fd, MSG_TRUNC, &packet, sizeof(packet), &from, &stamp_ns);
    int64_t received_ns = clock_now_ns();

    if (size < 0) {
        before = now;
        wait_for_packet(fd, received_ns, timeout_ms);
    } else if (size == sizeof(packet) && le64toh(packet.kind) == PACKET_REQUEST) {
        struct ping_key key = key_of_id(root, le64toh(packet.key));

        if (!is_signed(&key, &packet))
            return;
        packet.received_ns =
            htole64((uint64_t)to_raw(stamp_ns, before, clock_read_pair(), 1, received_ns));
        answer_one(fd, &key, &packet, &from);
    }
}
