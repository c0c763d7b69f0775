#include "agent/node/clients.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/ipc/launch_file.h"
#include "base/hash.h"
#include "base/net/local_socket.h"
#include "base/text.h"

#define MAX_POLLED 256

static bool has_ended(const struct client *guest)
{
    return guest->launch.end != CT__END__END_NONE;
}

static void hang_up(struct client *guest)
{
    if (guest->fd >= 0)
        close(guest->fd);
    guest->fd = -1;
}

void clients_free(struct clients *guests)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        hang_up(guests->all.items[i]);
        free(guests->all.items[i]);
    }
    free(guests->all.items);
    map_free(&guests->warned);
}

static void set_end(struct clients *guests, struct client *guest, int wait_status, int64_t ended_ns)
{
    bool signalled = WIFSIGNALED(wait_status);

    guest->ended_ns = clock_now_ns();
    guest->launch.ended_ns = CLAMP(ended_ns, 0, EVENT_MAX_NS);
    guest->launch.end = signalled ? CT__END__END_SIGNAL : CT__END__END_EXIT;
    guest->launch.code = (uint32_t)(signalled ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
    guests->failures += wait_status != 0;
}

static void copy_report(struct clients *guests, struct client *guest,
                        const struct launch_report *report)
{
    guest->launch.id = report->id;
    guest->launch.rank = (uint32_t)report->place.rank;
    guest->launch.size = (uint32_t)report->place.size;
    guest->launch.attempt = (uint32_t)report->place.attempt;
    guest->launch.pid = (uint32_t)report->pid;
    guest->launch.is_launcher = report->is_launcher;
    guest->launch.was_stopped = report->was_stopped;
    guest->is_daemon = report->is_daemon;
    guest->introduced = true;
    if (report->ended)
        set_end(guests, guest, report->wait_status, report->ended_ns);
}

static bool is_absent(const struct client *guest)
{
    return guest->fd < 0 && guest->introduced && !has_ended(guest);
}

/* What stood for a guest is dropped at the next batch, without a word. */
static void supersede(struct client *guest)
{
    guest->introduced = false;
    guest->launch.id = 0;
    guest->launch.end = CT__END__END_UNKNOWN;
    guest->end_is_spooled = true;
}

static void take_report(struct clients *guests, struct client *guest,
                        const struct launch_report *report)
{
    bool is_new = !guest->introduced;

    for (size_t i = 0; i < guests->all.count && is_new; i++) {
        if (guests->all.items[i]->fd < 0 && guests->all.items[i]->launch.id == report->id)
            supersede(guests->all.items[i]);
    }
    copy_report(guests, guest, report);
    if (report->ended && !report->ended_ns)
        guest->launch.ended_ns = guest->ended_ns;
    guests->daemon_left &= !report->is_daemon;
    if (is_new)
        guests->on_arrival(guests->context, report);
}

static struct client *add_guest(struct clients *guests, int fd)
{
    struct client *guest = malloc(sizeof(*guest));

    if (guest && ARRAY_PUSH(guests->all, guest)) {
        *guest = (struct client){.fd = fd, .launch = CT__LAUNCH__INIT};
        return guest;
    }
    free(guest);
    return NULL;
}

void clients_resume(struct clients *guests)
{
    DIR *listing = opendir(guests->directory);
    struct launch_report report;

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct client *guest = NULL;

        if (text_ends_with(entry->d_name, LAUNCH_FILE_SUFFIX) &&
            launch_file_read(path_format("%s/%s", guests->directory, entry->d_name).text,
                             &report) &&
            (guest = add_guest(guests, -1)))
            copy_report(guests, guest, &report);
    }
    if (listing)
        closedir(listing);
}

static void look_for_absent(struct clients *guests)
{
    struct launch_report report;

    for (size_t i = 0; i < guests->all.count; i++) {
        struct client *guest = guests->all.items[i];

        if (!is_absent(guest))
            continue;
        if (launch_file_read(launch_file_path(guests->directory, guest->launch.id).text, &report))
            copy_report(guests, guest, &report);
        else
            set_end(guests, guest, SIGKILL, 0);
    }
}

static void see_off(struct clients *guests, struct client *guest)
{
    hang_up(guest);
    if (has_ended(guest))
        return;
    guests->daemon_left |= guest->is_daemon;
    /* gpuagent outlives every signal but SIGKILL, which it passes to its command. */
    if (guest->is_daemon || !guest->introduced)
        supersede(guest);
    else
        set_end(guests, guest, SIGKILL, clock_now_ns());
}

static void listen_to(struct clients *guests, struct client *guest)
{
    struct launch_report report;

    while (guest->fd >= 0) {
        int descriptor;
        ssize_t size = local_socket_receive(guest->fd, &report, sizeof(report), &descriptor);

        if (size == sizeof(report.id)) {
            if (descriptor >= 0)
                guests->on_ring(guests->context, report.id, descriptor);
        } else if (size == sizeof(report)) {
            /* A descriptor is a failed command's seat, which stays open until this agent exits. */
            take_report(guests, guest, &report);
        } else if (size < 0 && errno == EAGAIN) {
            return;
        } else if (size >= 0 || errno != ECONNRESET) {
            /* A reset only means that it left notices unread; its last report may still follow.
             */
            see_off(guests, guest);
        }
    }
}

static void admit(struct clients *guests)
{
    for (int fd; (fd = accept4(guests->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        if (!local_socket_peer_is_own_user(fd) || !add_guest(guests, fd))
            close(fd);
    }
}

bool clients_serve(struct clients *guests, int timeout_ms, const int *others, size_t other_count)
{
    struct pollfd fds[MAX_POLLED + CLIENTS_MAX_OTHERS] = {{guests->listener, POLLIN, 0}};
    size_t count = MIN(guests->all.count + 1, MAX_POLLED);
    bool has_other = false;

    look_for_absent(guests);
    for (size_t i = 1; i < count; i++)
        fds[i] = (struct pollfd){guests->all.items[i - 1]->fd, POLLIN, 0};
    for (size_t i = 0; i < other_count; i++)
        fds[count + i] = (struct pollfd){others[i], POLLIN, 0};
    if (poll(fds, count + other_count, timeout_ms) <= 0 && count < MAX_POLLED)
        return false;
    for (size_t i = 0; i < other_count; i++)
        has_other |= fds[count + i].revents != 0;
    admit(guests);
    for (size_t i = 0; i < guests->all.count; i++)
        listen_to(guests, guests->all.items[i]);
    return has_other;
}

bool clients_are_running(const struct clients *guests)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        if (!has_ended(guests->all.items[i]))
            return true;
    }
    return false;
}

struct client *clients_lowest(const struct clients *guests)
{
    struct client *lowest = NULL;

    for (size_t i = 0; i < guests->all.count; i++) {
        struct client *guest = guests->all.items[i];

        if (guest->fd >= 0 && guest->introduced &&
            (!lowest || guest->launch.rank < lowest->launch.rank))
            lowest = guest;
    }
    return lowest;
}

struct client *clients_rank_0(const struct clients *guests)
{
    struct client *lowest = clients_lowest(guests);
    return lowest && lowest->launch.rank == 0 ? lowest : NULL;
}

void clients_describe(struct clients *guests, struct batch_builder *draft)
{
    size_t kept = 0;

    for (size_t i = 0; i < guests->all.count; i++) {
        struct client *guest = guests->all.items[i];

        if (guest->end_is_spooled && guest->fd < 0) {
            if (guests->listener >= 0)
                unlink(launch_file_path(guests->directory, guest->launch.id).text);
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

static void send_notice(const struct client *guest, const struct notice *notice)
{
    if (guest && guest->fd >= 0)
        send(guest->fd, notice, sizeof(*notice), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void client_notify(const struct client *guest, enum notice_kind kind, const char *text)
{
    struct notice notice = {.kind = kind};

    /* A hang's report with its stacks takes several, each of whole lines. */
    do {
        text_copy(notice.text, sizeof(notice.text), text);
        char *last_break = strrchr(notice.text, '\n');

        if (text[strlen(notice.text)] && last_break)
            last_break[1] = '\0';
        text += strlen(notice.text);
        send_notice(guest, &notice);
    } while (*text && kind == NOTICE_LINES);
}

void clients_warn(struct clients *guests, const char *text)
{
    struct map_slot *slot = map_insert(&guests->warned, hash_string(text));

    if (slot && !slot->number++)
        client_notify(clients_lowest(guests), NOTICE_WARNING, text);
}

void clients_name_timeline(struct clients *guests, const char *timeline)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        struct client *guest = guests->all.items[i];

        if (!guest->knows_timeline)
            client_notify(guest, NOTICE_TIMELINE, timeline);
        guest->knows_timeline = true;
    }
}

void clients_share_journal(struct clients *guests, const struct journal *journal, bool is_new)
{
    struct notice notice = {.kind = NOTICE_JOURNAL};

    for (size_t i = 0; i < guests->all.count; i++) {
        struct client *guest = guests->all.items[i];

        if (guest->fd < 0 || !guest->introduced || (guest->has_journal && !is_new))
            continue;
        int fd = journal_share(journal);

        guest->has_journal = local_socket_send(guest->fd, NULL, &notice, sizeof(notice), fd);
        if (fd >= 0)
            close(fd);
    }
}

void clients_extend_wait(struct clients *guests, int64_t deadline_ns)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        if (has_ended(guests->all.items[i]))
            send_notice(guests->all.items[i],
                        &(struct notice){.kind = NOTICE_WAIT, .deadline_ns = deadline_ns});
    }
}

void clients_release(struct clients *guests, const struct client *keep, bool leaving)
{
    for (size_t i = 0; i < guests->all.count; i++) {
        struct client *guest = guests->all.items[i];

        if (guest == keep || guest->fd < 0 || !has_ended(guest))
            continue;
        send_notice(guest, &(struct notice){.kind = NOTICE_RELEASE, .pid = leaving ? getpid() : 0});
        hang_up(guest);
    }
}
