#include "proto/tls/listener.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/array.h"
#include "base/process/descriptor.h"
#include "proto/tls/relay.h"

/* The client's socket, and both ends of the pair that leads to gRPC. */
#define FILES_PER_CONNECTION 3

/* Descriptors kept free for stores and HTTP: 16, plus an eighth of the limit. */
#define SPARE_FILES 16
#define SPARE_FILES_SHARE 8
#define COUNT_FILES_EVERY_NS (100 * NS_PER_MS)

/* An eighth of the connections can never be held, so that a user's command still gets through. */
#define UNHELD_SHARE 8

/* Bounds the memory of connections that are not held, at about 50 KiB each. */
#define MAX_UNHELD 2048

/* A client gets this long for its next step before its connection can be dropped for a new one. */
#define GRACE_NS (250 * NS_PER_MS)
#define HANDSHAKE_NS (20 * NS_PER_S)

/* How often to look for room while new connections wait in the kernel's queue. */
#define RETRY_MS 20

/* The connection of a node that has vanished is closed after two minutes. */
#define KEEPALIVE_IDLE_S 60
#define KEEPALIVE_INTERVAL_S 10
#define KEEPALIVE_COUNT 6

/* An eighth of the default, since a collector may inherit a job's limit on its address space. */
#define STACK_BYTES (1 << 20)

#define EVENTS_PER_TURN 64
#define ACCEPTS_PER_TURN 16

struct tls_client {
    struct relay relay;
    int grpc_fd;        /* -1 until it is handed over */
    int64_t waiting_ns; /* since when we have been waiting for the client */
    bool was_answered, awaits_grpc;
    bool is_due; /* it has a new event, or work left from the last turn */
    TAILQ_ENTRY(tls_client) by_age, in_turn;
};

TAILQ_HEAD(tls_clients, tls_client);

/* What the RPC server has reported about a connection. */
struct client_usage {
    int64_t called_ns; /* its last authenticated call, or 0 */
    int holds;
};

struct tls_listener {
    SSL_CTX *tls;
    tls_listener_handler *handler;
    void *context;
    int listen_fd, epoll, wake;
    pthread_t thread;
    bool has_thread;

    /* Used only by the listener's thread. */
    struct tls_clients all, due;
    size_t count;
    int64_t counted_ns, swept_ns;
    bool has_callers; /* the kernel's queue may hold connections */

    pthread_mutex_t lock;              /* guards the next three */
    ARRAY(struct client_usage) usages; /* by gRPC's descriptor */
    size_t holds;
    size_t other_files; /* open descriptors that belong to no connection */
    /* Held while a connection is handed to gRPC and while is_stopping is set. Taken before `lock`.
     */
    pthread_mutex_t handing_over;
    /* Set by the owner and read by the thread, in the default (sequentially consistent) order. */
    atomic_bool is_stopping, is_closing;
};

/* How many connections the descriptor limit allows. The limit is read each time, since a collector
 * raises it after starting. The caller holds the lock. */
static size_t capacity(const struct tls_listener *listener)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    size_t taken = listener->other_files + SPARE_FILES + limit.rlim_cur / SPARE_FILES_SHARE;

    return limit.rlim_cur > taken ? (limit.rlim_cur - taken) / FILES_PER_CONNECTION : 0;
}

bool tls_listener_has_room(struct tls_listener *listener)
{
    pthread_mutex_lock(&listener->lock);
    size_t most = capacity(listener);
    bool has_room = listener->holds + 1 + most / UNHELD_SHARE < most;
    pthread_mutex_unlock(&listener->lock);
    return has_room;
}

void tls_listener_note_call(struct tls_listener *listener, int fd, int holds)
{
    pthread_mutex_lock(&listener->lock);
    listener->holds += (size_t)holds;
    if (fd >= 0 && (size_t)fd < listener->usages.count) {
        listener->usages.items[fd].called_ns = clock_now_ns();
        listener->usages.items[fd].holds += holds;
    }
    pthread_mutex_unlock(&listener->lock);
}

/* Resets the usage of a reused descriptor number. `holds` is kept, since calls on the previous
 * connection with that number may not have ended yet. */
static bool begin_usage(struct tls_listener *listener, int fd)
{
    pthread_mutex_lock(&listener->lock);
    while (listener->usages.count <= (size_t)fd &&
           ARRAY_PUSH(listener->usages, (struct client_usage){0}))
        continue;
    bool has_place = listener->usages.count > (size_t)fd;

    if (has_place)
        listener->usages.items[fd].called_ns = 0;
    pthread_mutex_unlock(&listener->lock);
    return has_place;
}

static bool watch(const struct tls_listener *listener, int fd, uint32_t events, void *owner)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = owner};

    return epoll_ctl(listener->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void make_due(struct tls_listener *listener, struct tls_client *connection)
{
    if (!connection->is_due)
        TAILQ_INSERT_TAIL(&listener->due, connection, in_turn);
    connection->is_due = true;
}

static size_t files_of(const struct tls_client *connection)
{
    return (connection->relay.outer >= 0) + 2 * (size_t)(connection->relay.inner >= 0);
}

static void destroy_connection(struct tls_listener *listener, struct tls_client *connection)
{
    if (connection->is_due)
        TAILQ_REMOVE(&listener->due, connection, in_turn);
    TAILQ_REMOVE(&listener->all, connection, by_age);
    listener->count--;
    relay_free(&connection->relay);
    free(connection);
}

static void drop(struct tls_listener *listener, struct tls_client *connection)
{
    relay_hang_up(&connection->relay);
    if (connection->relay.stage == RELAY_CLOSED)
        destroy_connection(listener, connection);
}

static void hand_over(struct tls_listener *listener, struct tls_client *connection)
{
    int ends[2];

    pthread_mutex_lock(&listener->handing_over);
    if (listener->is_stopping ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) {
        relay_hang_up(&connection->relay);
    } else if (!begin_usage(listener, ends[1]) || !watch(listener, ends[0], EPOLLIN, connection)) {
        close(ends[0]);
        close(ends[1]);
        relay_hang_up(&connection->relay);
    } else {
        connection->relay.inner = ends[0];
        connection->relay.stage = RELAY_OPEN;
        connection->grpc_fd = ends[1];
        listener->handler(listener->context, ends[1]);
        /* Restart the grace period, since its first call is a round trip away. */
        connection->waiting_ns = clock_now_ns();
    }
    pthread_mutex_unlock(&listener->handing_over);
}

/* The socket pair becomes writable each time gRPC reads, so ask for that event only while bytes are
 * waiting. */
static void watch_for_room(const struct tls_listener *listener, struct tls_client *connection)
{
    bool is_behind = connection->relay.stage == RELAY_OPEN && connection->relay.inward.size;
    struct epoll_event event = {.events = EPOLLIN | EPOLLET | (is_behind ? EPOLLOUT : 0),
                                .data.ptr = connection};

    if (is_behind != connection->awaits_grpc)
        epoll_ctl(listener->epoll, EPOLL_CTL_MOD, connection->relay.inner, &event);
    connection->awaits_grpc = is_behind;
}

static void serve_due(struct tls_listener *listener)
{
    struct tls_clients turn = TAILQ_HEAD_INITIALIZER(turn);

    TAILQ_CONCAT(&turn, &listener->due, in_turn);
    for (struct tls_client *each = TAILQ_FIRST(&turn), *next; each; each = next) {
        next = TAILQ_NEXT(each, in_turn);
        each->is_due = false;
        bool has_more = relay_advance(&each->relay, listener->tls);

        if (!each->was_answered && relay_has_answered(&each->relay)) {
            each->was_answered = true;
            each->waiting_ns = clock_now_ns();
        }
        if (each->relay.stage == RELAY_READY) {
            hand_over(listener, each);
            has_more = true;
        }
        watch_for_room(listener, each);
        if (each->relay.stage == RELAY_CLOSED)
            destroy_connection(listener, each);
        else if (has_more)
            make_due(listener, each);
    }
}

/* Counts the descriptors that belong to no connection. They grow with new jobs, which arrive on new
 * connections, so counting when one is accepted is enough. */
static void count_other_files(struct tls_listener *listener)
{
    size_t all = 0, own = 0;
    struct tls_client *each;

    listener->counted_ns = clock_now_ns();
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return;
    while (directory_next(files))
        all++;
    TAILQ_FOREACH (each, &listener->all, by_age)
        own += files_of(each);
    pthread_mutex_lock(&listener->lock);
    listener->other_files = all - MIN(own, all);
    pthread_mutex_unlock(&listener->lock);
}

/* Chooses a connection to drop. Returns NULL if all are held, or if an unauthenticated one will
 * soon be a better choice. The caller holds the lock. */
static struct tls_client *choose_to_drop(const struct tls_listener *listener)
{
    int64_t now_ns = clock_now_ns(), idlest_ns = now_ns - GRACE_NS;
    struct tls_client *each, *idlest = NULL;
    bool has_newcomer = false;

    TAILQ_FOREACH (each, &listener->all, by_age) {
        struct client_usage usage = {0};

        if (each->relay.stage == RELAY_CLOSING)
            continue;
        if (each->grpc_fd >= 0)
            usage = listener->usages.items[each->grpc_fd];
        if (!usage.called_ns && !each->is_due && now_ns - each->waiting_ns > GRACE_NS)
            return each;
        has_newcomer |= !usage.called_ns;
        if (usage.called_ns && usage.called_ns < idlest_ns && !usage.holds) {
            idlest = each;
            idlest_ns = usage.called_ns;
        }
    }
    return has_newcomer ? NULL : idlest;
}

/* Returns whether a new connection can be accepted, after dropping one if need be. Even with no
 * room, a few are accepted, so that they can be told so. */
static bool make_room(struct tls_listener *listener)
{
    if (clock_now_ns() - listener->counted_ns > COUNT_FILES_EVERY_NS)
        count_other_files(listener);
    pthread_mutex_lock(&listener->lock);
    size_t most = CLAMP(capacity(listener), listener->holds + 2, listener->holds + MAX_UNHELD);
    struct tls_client *dropped = listener->count >= most ? choose_to_drop(listener) : NULL;
    pthread_mutex_unlock(&listener->lock);

    if (dropped)
        drop(listener, dropped);
    return listener->count < most;
}

static void tune(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_INTERVAL_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){KEEPALIVE_COUNT}, sizeof(int));
}

/* When the client last sent anything. This includes its time in the kernel's queue, so that a long
 * queue of idle connections is cleared quickly. */
static int64_t last_heard_ns(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return clock_now_ns() - info.tcpi_last_data_recv * NS_PER_MS;
}

/* Returns false if no connection is waiting, or there is no room yet. No failure stops the
 * listener. */
static bool accept_one(struct tls_listener *listener)
{
    listener->has_callers =
        poll(&(struct pollfd){.fd = listener->listen_fd, .events = POLLIN}, 1, 0) != 0;
    if (!listener->has_callers || !make_room(listener))
        return false;
    int fd = accept4(listener->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return false;
    struct tls_client *connection = malloc(sizeof(*connection));

    if (!connection || !watch(listener, fd, EPOLLIN | EPOLLOUT, connection)) {
        free(connection);
        close(fd);
        return false;
    }
    tune(fd);
    *connection = (struct tls_client){.relay = {.outer = fd, .inner = -1, .epoll = listener->epoll},
                                      .grpc_fd = -1,
                                      .waiting_ns = last_heard_ns(fd)};
    TAILQ_INSERT_TAIL(&listener->all, connection, by_age);
    listener->count++;
    make_due(listener, connection);
    return true;
}

/* Returns true if more may be waiting, and it stopped only to give existing connections their
 * turn. */
static bool accept_some(struct tls_listener *listener)
{
    int count = 0;

    while (count < ACCEPTS_PER_TURN && accept_one(listener))
        count++;
    return count == ACCEPTS_PER_TURN;
}

static void drop_overdue(struct tls_listener *listener)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns - listener->swept_ns < HANDSHAKE_NS / 2)
        return;
    listener->swept_ns = now_ns;
    for (struct tls_client *each = TAILQ_FIRST(&listener->all), *next; each; each = next) {
        next = TAILQ_NEXT(each, by_age);
        if (each->grpc_fd < 0 && now_ns - each->waiting_ns > HANDSHAKE_NS)
            drop(listener, each);
    }
}

static void wait_for_events(struct tls_listener *listener, bool is_busy)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int timeout_ms = listener->has_callers ? RETRY_MS : (int)(HANDSHAKE_NS / NS_PER_MS / 2);

    if (is_busy || !TAILQ_EMPTY(&listener->due))
        timeout_ms = 0;
    int count = epoll_wait(listener->epoll, events, EVENTS_PER_TURN, timeout_ms);

    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == listener)
            listener->has_callers = true;
        else if (events[i].data.ptr)
            make_due(listener, events[i].data.ptr);
    }
}

static void *run(void *context)
{
    struct tls_listener *listener = context;
    bool is_busy = false;
    struct tls_client *each;

    do {
        wait_for_events(listener, is_busy);
        serve_due(listener);
        listener->has_callers &= !listener->is_stopping;
        is_busy = listener->has_callers && accept_some(listener);
        drop_overdue(listener);
    } while (!listener->is_closing);
    /* Deliver gRPC's final messages, which may still be in the socket pairs. */
    TAILQ_FOREACH (each, &listener->all, by_age)
        relay_advance(&each->relay, listener->tls);
    return NULL;
}

/* The thread blocks all signals, including the SIGPIPE that OpenSSL's writes can raise. */
static int start_thread(struct tls_listener *listener)
{
    pthread_attr_t attributes;
    sigset_t all, before;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int rc = -pthread_create(&listener->thread, &attributes, run, listener);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    listener->has_thread = rc == 0;
    return rc;
}

static int open_sockets(struct tls_listener *listener, struct endpoint *local)
{
    struct endpoint bound = *local;

    if ((listener->listen_fd = endpoint_bind(local, SOCK_STREAM)) < 0)
        return listener->listen_fd;
    if (fcntl(listener->listen_fd, F_SETFL, O_NONBLOCK) < 0 ||
        listen(listener->listen_fd, INT_MAX) < 0 ||
        getsockname(listener->listen_fd, &bound.any, &bound.size) < 0 ||
        (listener->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (listener->wake = eventfd(0, EFD_CLOEXEC)) < 0 ||
        !watch(listener, listener->wake, EPOLLIN, NULL) ||
        !watch(listener, listener->listen_fd, EPOLLIN, listener))
        return error_from_errno();
    endpoint_set_port(local, endpoint_port(&bound));
    count_other_files(listener);
    return 0;
}

int tls_listener_open(struct endpoint *local, SSL_CTX *tls, tls_listener_handler *handler,
                      void *context, struct tls_listener **out, struct error *err)
{
    struct tls_listener *listener = malloc(sizeof(*listener));

    if (!listener)
        return error_no_memory(err);
    *listener = (struct tls_listener){.tls = tls,
                                      .handler = handler,
                                      .context = context,
                                      .epoll = -1,
                                      .wake = -1,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .handing_over = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&listener->all);
    TAILQ_INIT(&listener->due);
    int rc = open_sockets(listener, local);

    if (rc < 0)
        error_format(err, "cannot listen on %s: %s", endpoint_format(local).text, strerror(-rc));
    else if ((rc = start_thread(listener)) < 0)
        error_format(err, "cannot start a thread to listen; raise 'ulimit -u' or 'ulimit -v'");
    if (rc < 0) {
        tls_listener_close(listener);
        return rc;
    }
    *out = listener;
    return 0;
}

void tls_listener_stop_listening(struct tls_listener *listener)
{
    pthread_mutex_lock(&listener->handing_over);
    listener->is_stopping = true;
    pthread_mutex_unlock(&listener->handing_over);
    shutdown(listener->listen_fd, SHUT_RD);
}

void tls_listener_close(struct tls_listener *listener)
{
    if (!listener)
        return;
    if (listener->has_thread) {
        listener->is_closing = true;
        eventfd_write(listener->wake, 1);
        pthread_join(listener->thread, NULL);
    }
    for (struct tls_client *each = TAILQ_FIRST(&listener->all), *next; each; each = next) {
        next = TAILQ_NEXT(each, by_age);
        destroy_connection(listener, each);
    }
    descriptor_close(&listener->listen_fd);
    descriptor_close(&listener->epoll);
    descriptor_close(&listener->wake);
    free(listener->usages.items);
    free(listener);
}
