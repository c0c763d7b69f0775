#include "agent/pinger.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/pinger_recent.h"

#define BURST_PINGS 12
#define BURST_GAP_NS NS_PER_MS
#define STEADY_GAP_NS (100 * NS_PER_MS)
#define NAP_NS (10 * NS_PER_MS)
#define TIMEOUT_MS 250
#define UDP_RETRY_NS (5 * NS_PER_S)
#define UDP_PATIENCE 3    /* unanswered pings in a row */
#define CALLS_PER_ROUND 4 /* their delay varies far more than UDP's */

/* Uncollected pings to one collector's clock. */
struct series {
    uint64_t reference;
    ARRAY(struct ping) pings;
};

struct pinger {
    pthread_mutex_t lock;
    pthread_t thread;
    bool running; /* only the owner's */
    const struct connection *connection;

    /* Under the lock. */
    bool stopping;
    bool same_clock;
    uint64_t reference;
    ARRAY(struct series) series;
    struct recent_pings recent;
    int64_t created_ns, first_ns, last_ns;
    int64_t wanted_ns; /* the time to cover */
    int after_wanted;  /* pings since then */
};

struct udp {
    int fd;
    struct endpoint collector;
    int unanswered;
    int64_t retry_ns;
};

struct pinger *pinger_create(void)
{
    struct pinger *pinger = calloc(1, sizeof(*pinger));

    if (pinger) {
        pthread_mutex_init(&pinger->lock, NULL);
        pinger->created_ns = clock_now_ns();
    }
    return pinger;
}

void pinger_destroy(struct pinger *pinger)
{
    if (!pinger)
        return;
    pinger_stop(pinger);
    pthread_mutex_destroy(&pinger->lock);
    for (size_t i = 0; i < pinger->series.count; i++)
        free(pinger->series.items[i].pings.items);
    free(pinger->series.items);
    free(pinger);
}

/* NULL when out of memory. */
static struct series *current_series(struct pinger *pinger)
{
    for (size_t i = 0; i < pinger->series.count; i++) {
        if (pinger->series.items[i].reference == pinger->reference)
            return &pinger->series.items[i];
    }
    if (!ARRAY_PUSH(pinger->series, (struct series){.reference = pinger->reference}))
        return NULL;
    return ARRAY_END(pinger->series) - 1;
}

static void keep(struct pinger *pinger, const struct ping *ping)
{
    pthread_mutex_lock(&pinger->lock);
    struct series *series = current_series(pinger);

    recent_pings_add(&pinger->recent, ping);
    if (series && ARRAY_PUSH(series->pings, *ping)) {
        if (ping->sent_ns < pinger->last_ns) /* the clock went back */
            pinger->first_ns = pinger->created_ns = ping->sent_ns;
        pinger->first_ns = pinger->first_ns ? pinger->first_ns : ping->sent_ns;
        pinger->last_ns = ping->sent_ns;
        pinger->after_wanted +=
            ping->sent_ns > pinger->wanted_ns && pinger->after_wanted < BURST_PINGS;
    }
    pthread_mutex_unlock(&pinger->lock);
}

static bool ping_over_udp(struct pinger *pinger, struct udp *udp)
{
    struct ping ping;
    int64_t left_ns = udp->retry_ns - clock_now_ns();

    if (udp->fd < 0 || (left_ns > 0 && left_ns <= UDP_RETRY_NS))
        return false;
    if (ping_exchange(udp->fd, &udp->collector, pinger->connection->welcome->ping_key, TIMEOUT_MS,
                      &ping)) {
        udp->unanswered = 0;
        keep(pinger, &ping);
        return true;
    }
    if (++udp->unanswered >= UDP_PATIENCE)
        udp->retry_ns = clock_now_ns() + UDP_RETRY_NS;
    return false;
}

static bool ping_over_grpc(struct pinger *pinger)
{
    Ct__PingRequest request = CT__PING_REQUEST__INIT;
    struct ping ping = {.sent_ns = clock_now_ns()};
    struct error ignored;
    void *message = NULL;

    if (rpc_call(pinger->connection->channel, METHOD_PING, &request, &ct__ping_reply__descriptor,
                 &message, 4 * TIMEOUT_MS, &ignored) < 0)
        return false;
    const Ct__PingReply *reply = message;

    ping.returned_ns = clock_now_ns();
    ping.received_ns = reply->received_ns;
    ping.answered_ns = reply->answered_ns;
    message_free(message);
    keep(pinger, &ping);
    return true;
}

/* Returns false when it is time to stop. */
static bool wait_for_next(struct pinger *pinger, int64_t started_ns)
{
    int64_t since_ns = clock_now_ns();

    for (;;) {
        pthread_mutex_lock(&pinger->lock);
        bool stopping = pinger->stopping, hurry = pinger->after_wanted < BURST_PINGS;
        pthread_mutex_unlock(&pinger->lock);

        /* The gap grows from a burst's to the steady one, so that a short job gets enough too. */
        int64_t gap_ns =
            hurry ? BURST_GAP_NS : CLAMP((since_ns - started_ns) / 8, BURST_GAP_NS, STEADY_GAP_NS);
        int64_t left_ns = since_ns + gap_ns - clock_now_ns();

        /* More than the gap is left if the clock went back. */
        if (stopping || left_ns <= 0 || left_ns > gap_ns)
            return !stopping;
        clock_sleep_ns(MIN(left_ns, NAP_NS));
    }
}

static void *run(void *context)
{
    struct pinger *pinger = context;
    struct udp udp = {.fd = -1, .collector = pinger->connection->endpoint};
    struct endpoint local = {.any.sa_family = udp.collector.any.sa_family,
                             .size = udp.collector.size};
    int64_t started_ns = clock_now_ns();

    endpoint_set_port(&udp.collector, (int)pinger->connection->welcome->ping_port);
    if (pinger->connection->welcome->ping_port)
        udp.fd = ping_socket(&local);
    do {
        if (!ping_over_udp(pinger, &udp)) {
            for (int i = 0; i < CALLS_PER_ROUND && ping_over_grpc(pinger); i++)
                continue;
        }
    } while (wait_for_next(pinger, started_ns));
    if (udp.fd >= 0)
        close(udp.fd);
    return NULL;
}

void pinger_start(struct pinger *pinger, const struct connection *connection)
{
    uint64_t reference = connection->welcome->clock;
    bool same_clock = reference == clock_identity();

    pthread_mutex_lock(&pinger->lock);
    if (reference != pinger->reference)
        pinger->recent.count = 0;
    pinger->reference = reference;
    pinger->same_clock = same_clock;
    pinger->stopping = false;
    pinger->after_wanted = 0;
    pthread_mutex_unlock(&pinger->lock);
    pinger->connection = connection;
    pinger->running = !same_clock && pthread_create(&pinger->thread, NULL, run, pinger) == 0;
}

void pinger_stop(struct pinger *pinger)
{
    pthread_mutex_lock(&pinger->lock);
    pinger->stopping = true;
    pthread_mutex_unlock(&pinger->lock);
    if (pinger->running)
        pthread_join(pinger->thread, NULL);
    pinger->running = false;
}

bool pinger_covers(struct pinger *pinger, int64_t time_ns)
{
    pthread_mutex_lock(&pinger->lock);
    if (time_ns != pinger->wanted_ns)
        pinger->after_wanted = 0;
    pinger->wanted_ns = time_ns;
    /* The time before the first ping is extrapolated, which needs a long enough measure of drift.
     */
    int64_t needed_ns = MIN((pinger->first_ns - pinger->created_ns) / 2, NS_PER_S);
    bool covers = pinger->same_clock || (pinger->after_wanted >= BURST_PINGS &&
                                         pinger->last_ns - pinger->first_ns >= needed_ns);
    pthread_mutex_unlock(&pinger->lock);
    return covers;
}

bool pinger_offset(struct pinger *pinger, int64_t *offset_ns)
{
    pthread_mutex_lock(&pinger->lock);
    bool known = pinger->same_clock || pinger->recent.count;

    *offset_ns =
        pinger->recent.count ? recent_pings_estimate(&pinger->recent, clock_now_ns()).offset_ns : 0;
    pthread_mutex_unlock(&pinger->lock);
    return known;
}

void pinger_collect(struct pinger *pinger, struct draft_batch *draft)
{
    pthread_mutex_lock(&pinger->lock);
    for (struct series *s = pinger->series.items; s < ARRAY_END(pinger->series); s++) {
        draft_batch_add_pings(draft, s->reference, s->pings.items, s->pings.count);
        s->pings.count = 0;
    }
    pthread_mutex_unlock(&pinger->lock);
}
