#include "agent/uplink/pinger.h"

#include <pthread.h>
#include <stdlib.h>

#include "agent/uplink/clock_estimate.h"
#include "agent/uplink/ping_target.h"
#include "base/process/descriptor.h"

#define BURST_PINGS 12
#define BURST_GAP_NS NS_PER_MS
#define STEADY_GAP_NS (100 * NS_PER_MS)
#define TIMEOUT_MS 250
#define UDP_RETRY_NS (5 * NS_PER_S)
#define SHARD_RETRY_NS (500 * NS_PER_MS)
#define UDP_PATIENCE 3    /* unanswered pings in a row */
#define CALLS_PER_ROUND 4 /* over gRPC, whose delay varies far more than UDP's */

/* Uncollected pings to one collector's clock. */
struct ping_series {
    uint64_t reference;
    ARRAY(struct ping) pings;
};

struct pinger {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* the thread must stop, or start a burst */
    pthread_t thread;
    bool running;              /* used only by the owner */
    struct ping_target target; /* only the thread changes it while that runs */

    /* Under the lock. */
    bool stopping;
    bool same_clock;
    uint64_t reference;
    ARRAY(struct ping_series) series;
    struct recent_pings recent;
    int64_t created_ns, first_ns, last_ns;
    int64_t wanted_ns; /* the time to cover */
    int after_wanted;  /* pings since then */
};

struct udp {
    int fd;
    struct endpoint collector;
    struct ping_key key;
    int unanswered;
    int64_t retry_ns;
};

struct pinger *pinger_create(void)
{
    struct pinger *pinger = calloc(1, sizeof(*pinger));

    if (pinger) {
        pthread_mutex_init(&pinger->lock, NULL);
        pthread_cond_init(&pinger->changed, NULL);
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
    pthread_cond_destroy(&pinger->changed);
    for (size_t i = 0; i < pinger->series.count; i++)
        free(pinger->series.items[i].pings.items);
    free(pinger->series.items);
    free(pinger);
}

/* NULL when out of memory. */
static struct ping_series *current_series(struct pinger *pinger)
{
    for (size_t i = 0; i < pinger->series.count; i++) {
        if (pinger->series.items[i].reference == pinger->reference)
            return &pinger->series.items[i];
    }
    if (!ARRAY_PUSH(pinger->series, (struct ping_series){.reference = pinger->reference}))
        return NULL;
    return ARRAY_END(pinger->series) - 1;
}

static void keep(struct pinger *pinger, const struct ping *ping)
{
    pthread_mutex_lock(&pinger->lock);
    struct ping_series *series = current_series(pinger);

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

static bool is_blocked(const struct udp *udp)
{
    int64_t left_ns = udp->retry_ns - clock_now_ns();

    return udp->fd < 0 || (left_ns > 0 && left_ns <= UDP_RETRY_NS);
}

static bool ping_over_udp(struct pinger *pinger, struct udp *udp)
{
    struct ping ping;

    if (is_blocked(udp))
        return false;
    if (ping_exchange(udp->fd, &udp->collector, &udp->key, TIMEOUT_MS, &ping)) {
        udp->unanswered = 0;
        keep(pinger, &ping);
        return true;
    }
    if (++udp->unanswered >= UDP_PATIENCE)
        udp->retry_ns = clock_now_ns() + UDP_RETRY_NS;
    return false;
}

/* With the lock held. False once the time is up. */
static bool await_change(struct pinger *pinger, const struct timespec *until)
{
    return pthread_cond_clockwait(&pinger->changed, &pinger->lock, CLOCK_MONOTONIC, until) == 0;
}

/* Returns false when it is time to stop. */
static bool wait_for_next(struct pinger *pinger, int64_t started_ns)
{
    /* The gap grows from a burst's to the steady one, so that a short job gets enough too. */
    int64_t running_ns = clock_now_ns() - started_ns;
    int64_t gap_ns = CLAMP(running_ns / 8, BURST_GAP_NS, STEADY_GAP_NS);
    struct timespec soon = clock_deadline(BURST_GAP_NS), later = clock_deadline(gap_ns);

    pthread_mutex_lock(&pinger->lock);
    while (!pinger->stopping &&
           await_change(pinger, pinger->after_wanted < BURST_PINGS ? &soon : &later))
        continue;
    bool goes_on = !pinger->stopping;

    pthread_mutex_unlock(&pinger->lock);
    return goes_on;
}

static void close_udp(struct udp *udp)
{
    descriptor_close(&udp->fd);
    *udp = (struct udp){.fd = -1};
}

/* Opens a new UDP socket if the target has changed. */
static void retarget(struct pinger *pinger, struct udp *udp)
{
    const struct ping_target *target = &pinger->target;
    struct endpoint to = ping_target_endpoint(target);

    if (udp->key.id == target->key.id)
        return;
    close_udp(udp);
    udp->collector = to;
    udp->key = target->key;
    if (target->port)
        udp->fd =
            ping_socket(&(struct endpoint){.any.sa_family = to.any.sa_family, .size = to.size});
}

/* Records which clock is being pinged. Returns true if it is our own, which needs no pings. */
static bool set_reference(struct pinger *pinger, uint64_t reference, uint64_t own)
{
    pthread_mutex_lock(&pinger->lock);
    /* A new clock's drift must be measured again, back to the last ping to the old one. */
    if (reference != pinger->reference && pinger->first_ns) {
        pinger->recent.count = 0;
        pinger->created_ns = pinger->last_ns;
        pinger->first_ns = pinger->after_wanted = 0;
    }
    pinger->reference = reference;
    pinger->same_clock = reference == own;
    pthread_mutex_unlock(&pinger->lock);
    return reference == own;
}

static void sleep_unless_stopped(struct pinger *pinger, int64_t duration_ns)
{
    struct timespec until = clock_deadline(duration_ns);

    pthread_mutex_lock(&pinger->lock);
    while (!pinger->stopping && await_change(pinger, &until))
        continue;
    pthread_mutex_unlock(&pinger->lock);
}

/* The first shard serves thousands of nodes, so use gRPC only when UDP keeps failing. */
static void ping_once(struct pinger *pinger, struct udp *udp, uint64_t own_clock)
{
    struct ping_target *target = &pinger->target;

    if (ping_over_udp(pinger, udp)) {
        ping_target_hang_up(target);
        return;
    }
    if (!target->link.channel && !is_blocked(udp))
        return;
    if (!ping_target_refresh(target) || set_reference(pinger, target->clock, own_clock)) {
        close_udp(udp);
        sleep_unless_stopped(pinger, SHARD_RETRY_NS);
        return;
    }
    bool is_new = udp->key.id != target->key.id;

    retarget(pinger, udp);
    for (int i = 0; !is_new && i < CALLS_PER_ROUND; i++) {
        struct ping ping;

        if (!ping_call(target->link.channel, 4 * TIMEOUT_MS, &ping))
            break;
        keep(pinger, &ping);
    }
}

static void *run(void *context)
{
    struct pinger *pinger = context;
    struct udp udp = {.fd = -1};
    uint64_t own_clock = clock_identity();
    int64_t started_ns = clock_now_ns();

    retarget(pinger, &udp);
    do
        ping_once(pinger, &udp, own_clock);
    while (wait_for_next(pinger, started_ns));
    close_udp(&udp);
    ping_target_hang_up(&pinger->target);
    return NULL;
}

static void start_thread(struct pinger *pinger)
{
    pthread_mutex_lock(&pinger->lock);
    pinger->stopping = false;
    pinger->after_wanted = 0;
    pthread_mutex_unlock(&pinger->lock);
    pinger->running = pthread_create(&pinger->thread, NULL, run, pinger) == 0;
}

void pinger_start(struct pinger *pinger, const struct agent_link *connection)
{
    pinger_stop(pinger);
    ping_target_of_connection(&pinger->target, connection);
    if (!set_reference(pinger, pinger->target.clock, clock_identity()))
        start_thread(pinger);
}

void pinger_follow(struct pinger *pinger, const struct contact *first_shard)
{
    if (pinger->running && !strcmp(pinger->target.first_shard.addresses, first_shard->addresses))
        return;
    pinger_stop(pinger);
    ping_target_of_shard(&pinger->target, first_shard);
    start_thread(pinger);
}

void pinger_stop(struct pinger *pinger)
{
    pthread_mutex_lock(&pinger->lock);
    pinger->stopping = true;
    pthread_cond_signal(&pinger->changed);
    pthread_mutex_unlock(&pinger->lock);
    if (pinger->running)
        pthread_join(pinger->thread, NULL);
    pinger->running = false;
}

bool pinger_covers(struct pinger *pinger, int64_t time_ns)
{
    pthread_mutex_lock(&pinger->lock);
    if (time_ns != pinger->wanted_ns) {
        pinger->after_wanted = 0;
        pthread_cond_signal(&pinger->changed);
    }
    pinger->wanted_ns = time_ns;
    /* Times before the first ping are extrapolated, so the drift must have been measured for long
     * enough. */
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

void pinger_collect(struct pinger *pinger, struct batch_builder *batch)
{
    pthread_mutex_lock(&pinger->lock);
    for (struct ping_series *s = pinger->series.items; s < ARRAY_END(pinger->series); s++) {
        batch_builder_add_pings(batch, s->reference, s->pings.items, s->pings.count);
        s->pings.count = 0;
    }
    pthread_mutex_unlock(&pinger->lock);
}
