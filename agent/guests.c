#include "agent/guests.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"

#define MAX_POLLED 256

static bool has_ended(const struct guest *guest)
{
    return guest->launch.end != CT__END__END_NONE;
}

static void hang_up(struct guest *guest)
{
    if (guest->fd >= 0)
        close(guest->fd);
    guest->fd = -1;
}

void guests_free(struct guests *guests)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        hang_up(guests->all.items[i]);
        free(guests->all.items[i]);
    }
    free(guests->all.items);
    map_free(&guests->warned);
}

static void set_end(struct guest *guest, int wait_status)
{
    bool signalled = WIFSIGNALED(wait_status);

    guest->ended_ns = clock_now_ns();
    guest->launch.ended_ns = guest->ended_ns;
    guest->launch.end = signalled ? CT__END__END_SIGNAL : CT__END__END_EXIT;
    guest->launch.code = (uint32_t)(signalled ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
}

static void take_report(struct guests *guests, struct guest *guest,
                        const struct launch_report *report)
{
    guest->launch.id = report->id;
    guest->launch.rank = (uint32_t)report->place.rank;
    guest->launch.size = (uint32_t)report->place.size;
    guest->launch.attempt = (uint32_t)report->place.attempt;
    guest->launch.pid = (uint32_t)report->pid;
    guest->launch.is_launcher = report->is_launcher;
    guest->launch.was_stopped = report->was_stopped;
    if (report->ended)
        set_end(guest, report->wait_status);
    if (guest->introduced)
        return;
    guest->introduced = true;
    guests->on_arrival(guests->context, report);
}

static void listen_to(struct guests *guests, struct guest *guest)
{
    struct launch_report report;

    while (guest->fd >= 0) {
        ssize_t size = recv(guest->fd, &report, sizeof(report), MSG_DONTWAIT);

        if (size == sizeof(report)) {
            take_report(guests, guest, &report);
        } else if (size < 0 && errno == EAGAIN) {
            return;
        } else if (size >= 0 || errno != ECONNRESET) {
            /* A reset only means that it left notices unread; its last report may still follow.
             * gpuagent outlives every signal but SIGKILL, which it passes to its command. */
            if (!has_ended(guest))
                set_end(guest, SIGKILL);
            hang_up(guest);
        }
    }
}

static void admit(struct guests *guests)
{
    for (int fd; (fd = accept4(guests->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct guest *guest = malloc(sizeof(*guest));

        if (guest && ARRAY_PUSH(guests->all, guest)) {
            *guest = (struct guest){.fd = fd, .launch = CT__LAUNCH__INIT};
        } else {
            free(guest);
            close(fd);
        }
    }
}

void guests_serve(struct guests *guests, int timeout_ms)
{
    struct pollfd fds[MAX_POLLED] = {{guests->listener, POLLIN, 0}};
    size_t count = MIN(guests->all.count + 1, MAX_POLLED);

    for (size_t i = 1; i < count; i++)
        fds[i] = (struct pollfd){guests->all.items[i - 1]->fd, POLLIN, 0};
    if (poll(fds, count, timeout_ms) <= 0 && count < MAX_POLLED)
        return;
    admit(guests);
    for (size_t i = 0; i < guests->all.count; i++)
        listen_to(guests, guests->all.items[i]);
}

bool guests_are_running(const struct guests *guests)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        if (!has_ended(guests->all.items[i]))
            return true;
    }
    return false;
}

struct guest *guests_lowest(const struct guests *guests)
{
    struct guest *lowest = NULL;

    for (size_t i = 0; i < guests->all.count; i++) {
        struct guest *guest = guests->all.items[i];

        if (guest->fd >= 0 && guest->introduced &&
            (!lowest || guest->launch.rank < lowest->launch.rank))
            lowest = guest;
    }
    return lowest;
}

struct guest *guests_rank_0(const struct guests *guests)
{
    struct guest *lowest = guests_lowest(guests);
    return lowest && lowest->launch.rank == 0 ? lowest : NULL;
}

void guests_describe(struct guests *guests, struct draft_batch *draft)
{
    size_t kept = 0;

    for (size_t i = 0; i < guests->all.count; i++) {
        struct guest *guest = guests->all.items[i];

        if (guest->end_is_spooled && guest->fd < 0) {
            free(guest);
            continue;
        }
        guests->all.items[kept++] = guest;
        if (guest->introduced && !guest->end_is_spooled)
            draft->failed |= !ARRAY_PUSH(draft->launches, &guest->launch);
        guest->end_is_spooled = has_ended(guest);
    }
    guests->all.count = kept;
}

static void send_notice(const struct guest *guest, const struct notice *notice)
{
    if (guest && guest->fd >= 0)
        send(guest->fd, notice, sizeof(*notice), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void guest_notify(const struct guest *guest, enum notice_kind kind, const char *text)
{
    struct notice notice = {.kind = kind};

    text_copy(notice.text, sizeof(notice.text), text);
    send_notice(guest, &notice);
}

void guests_warn(struct guests *guests, const char *text)
{
    struct map_slot *slot = map_insert(&guests->warned, hash_string(text));

    if (slot && !slot->number++)
        guest_notify(guests_lowest(guests), NOTICE_WARNING, text);
}

void guests_name_timeline(struct guests *guests, const char *timeline)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        struct guest *guest = guests->all.items[i];

        if (!guest->knows_timeline)
            guest_notify(guest, NOTICE_TIMELINE, timeline);
        guest->knows_timeline = true;
    }
}

void guests_release(struct guests *guests, const struct guest *keep, bool leaving)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        struct guest *guest = guests->all.items[i];

        if (guest == keep || guest->fd < 0 || !has_ended(guest))
            continue;
        send_notice(guest, &(struct notice){.kind = NOTICE_RELEASE, .pid = leaving ? getpid() : 0});
        hang_up(guest);
    }
}
