#include "agent/node/clients.h"

#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/ipc/launch_file.h"
#include "base/hash.h"
#include "base/net/local_socket.h"
#include "base/process/descriptor.h"
#include "base/text.h"

#define MAX_POLLED 256

static bool has_ended(const struct client *client)
{
    return client->launch.end != CT__END__END_NONE;
}

void clients_free(struct clients *clients)
{
    for (size_t i = 0; i < clients->all.count; i++) {
        descriptor_close(&clients->all.items[i]->fd);
        free(clients->all.items[i]);
    }
    free(clients->all.items);
    map_free(&clients->warned);
}

static void set_end(struct clients *clients, struct client *client, int wait_status,
                    int64_t ended_ns)
{
    bool signalled = WIFSIGNALED(wait_status);

    client->ended_ns = clock_now_ns();
    client->launch.ended_ns = CLAMP(ended_ns, 0, EVENT_MAX_NS);
    client->launch.end = signalled ? CT__END__END_SIGNAL : CT__END__END_EXIT;
    client->launch.code = (uint32_t)(signalled ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
    clients->failures += wait_status != 0;
}

static void copy_report(struct clients *clients, struct client *client,
                        const struct launch_report *report)
{
    client->launch.id = report->id;
    client->launch.rank = (uint32_t)report->place.rank;
    client->launch.size = (uint32_t)report->place.size;
    client->launch.attempt = (uint32_t)report->place.attempt;
    client->launch.pid = (uint32_t)report->pid;
    client->launch.is_launcher = report->is_launcher;
    client->launch.was_stopped = report->was_stopped;
    client->is_daemon = report->is_daemon;
    client->introduced = true;
    if (report->ended)
        set_end(clients, client, report->wait_status, report->ended_ns);
}

/* Marks a client as replaced. The next batch frees it without reporting an exit. */
static void supersede(struct client *client)
{
    client->introduced = false;
    client->launch.id = 0;
    client->launch.end = CT__END__END_UNKNOWN;
    client->end_is_spooled = true;
}

static void take_report(struct clients *clients, struct client *client,
                        const struct launch_report *report)
{
    bool is_new = !client->introduced;

    for (size_t i = 0; i < clients->all.count && is_new; i++) {
        if (clients->all.items[i]->fd < 0 && clients->all.items[i]->launch.id == report->id)
            supersede(clients->all.items[i]);
    }
    copy_report(clients, client, report);
    if (report->ended && !report->ended_ns)
        client->launch.ended_ns = client->ended_ns;
    clients->daemon_left &= !report->is_daemon;
    if (is_new)
        clients->on_arrival(clients->context, report);
}

static struct client *add_client(struct clients *clients, int fd)
{
    struct client *client = malloc(sizeof(*client));

    if (client && ARRAY_PUSH(clients->all, client)) {
        *client = (struct client){.fd = fd, .launch = CT__LAUNCH__INIT};
        return client;
    }
    free(client);
    return NULL;
}

void clients_resume(struct clients *clients)
{
    DIR *listing = opendir(clients->directory);
    struct launch_report report;

    for (const char *name; (name = directory_next(listing));) {
        struct client *client = NULL;

        if (text_ends_with(name, LAUNCH_FILE_SUFFIX) &&
            launch_file_read(path_format("%s/%s", clients->directory, name).text, &report) &&
            (client = add_client(clients, -1)))
            copy_report(clients, client, &report);
    }
}

/* Checks the launch files of clients that have not reconnected since this agent took over. */
static void look_for_absent(struct clients *clients)
{
    struct launch_report report;

    for (size_t i = 0; i < clients->all.count; i++) {
        struct client *client = clients->all.items[i];

        if (client->fd >= 0 || !client->introduced || has_ended(client))
            continue;
        if (launch_file_read(launch_file_path(clients->directory, client->launch.id).text, &report))
            copy_report(clients, client, &report);
        else
            set_end(clients, client, SIGKILL, 0);
    }
}

static void on_disconnect(struct clients *clients, struct client *client)
{
    descriptor_close(&client->fd);
    if (has_ended(client))
        return;
    clients->daemon_left |= client->is_daemon;
    /* Only SIGKILL makes a gpuagent vanish unannounced, and that kills its command too. */
    if (client->is_daemon || !client->introduced)
        supersede(client);
    else
        set_end(clients, client, SIGKILL, clock_now_ns());
}

static void listen_to(struct clients *clients, struct client *client)
{
    struct launch_report report;

    while (client->fd >= 0) {
        int descriptor;
        ssize_t size = local_socket_receive(client->fd, &report, sizeof(report), &descriptor);

        if (size == sizeof(report.id)) {
            if (descriptor >= 0)
                clients->on_ring(clients->context, report.id, descriptor);
        } else if (size == sizeof(report)) {
            /* A descriptor here is a failed command's rank lock. It is left open until this agent
             * exits. */
            take_report(clients, client, &report);
        } else if (size < 0 && errno == EAGAIN) {
            return;
        } else if (size >= 0 || errno != ECONNRESET) {
            /* ECONNRESET only means that the client left notices unread, and its last report may
             * still follow. */
            on_disconnect(clients, client);
        }
    }
}

static void admit(struct clients *clients)
{
    for (int fd; (fd = accept4(clients->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        if (!local_socket_peer_is_own_user(fd) || !add_client(clients, fd))
            close(fd);
    }
}

bool clients_serve(struct clients *clients, int timeout_ms, const int *others, size_t other_count)
{
    struct pollfd fds[MAX_POLLED + CLIENTS_MAX_OTHERS] = {{clients->listener, POLLIN, 0}};
    size_t count = MIN(clients->all.count + 1, MAX_POLLED);
    bool has_other = false;

    assert(other_count <= CLIENTS_MAX_OTHERS);

    look_for_absent(clients);
    for (size_t i = 1; i < count; i++)
        fds[i] = (struct pollfd){clients->all.items[i - 1]->fd, POLLIN, 0};
    for (size_t i = 0; i < other_count; i++)
        fds[count + i] = (struct pollfd){others[i], POLLIN, 0};
    if (poll(fds, count + other_count, timeout_ms) <= 0 && count < MAX_POLLED)
        return false;
    for (size_t i = 0; i < other_count; i++)
        has_other |= fds[count + i].revents != 0;
    admit(clients);
    for (size_t i = 0; i < clients->all.count; i++)
        listen_to(clients, clients->all.items[i]);
    return has_other;
}

bool clients_are_running(const struct clients *clients)
{
    for (size_t i = 0; i < clients->all.count; i++) {
        if (!has_ended(clients->all.items[i]))
            return true;
    }
    return false;
}

struct client *clients_lowest(const struct clients *clients)
{
    struct client *lowest = NULL;

    for (size_t i = 0; i < clients->all.count; i++) {
        struct client *client = clients->all.items[i];

        if (client->fd >= 0 && client->introduced &&
            (!lowest || client->launch.rank < lowest->launch.rank))
            lowest = client;
    }
    return lowest;
}

struct client *clients_rank_0(const struct clients *clients)
{
    struct client *lowest = clients_lowest(clients);
    return lowest && lowest->launch.rank == 0 ? lowest : NULL;
}

void clients_add_launches(struct clients *clients, struct batch_builder *batch)
{
    size_t kept = 0;

    for (size_t i = 0; i < clients->all.count; i++) {
        struct client *client = clients->all.items[i];

        if (client->end_is_spooled && client->fd < 0) {
            if (clients->listener >= 0)
                unlink(launch_file_path(clients->directory, client->launch.id).text);
            free(client);
            continue;
        }
        clients->all.items[kept++] = client;
        if (client->introduced && !client->end_is_spooled)
            batch->failed |= !ARRAY_PUSH(batch->launches, &client->launch);
        client->end_is_spooled = has_ended(client);
    }
    clients->all.count = kept;
}

static void send_notice(const struct client *client, const struct notice *notice)
{
    if (client && client->fd >= 0)
        send(client->fd, notice, sizeof(*notice), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void client_notify(const struct client *client, enum notice_kind kind, const char *text)
{
    struct notice notice = {.kind = kind};

    /* Long text, such as a hang report with stacks, is split into several notices at line
     * breaks. */
    do {
        text_copy(notice.text, sizeof(notice.text), text);
        char *last_break = strrchr(notice.text, '\n');

        if (text[strlen(notice.text)] && last_break)
            last_break[1] = '\0';
        text += strlen(notice.text);
        send_notice(client, &notice);
    } while (*text && kind == NOTICE_LINES);
}

void clients_warn(struct clients *clients, const char *text)
{
    struct map_slot *slot = map_insert(&clients->warned, hash_string(text));

    if (slot && !slot->number++)
        client_notify(clients_lowest(clients), NOTICE_WARNING, text);
}

void clients_send_timeline(struct clients *clients, const char *timeline)
{
    for (size_t i = 0; i < clients->all.count; i++) {
        struct client *client = clients->all.items[i];

        if (!client->knows_timeline)
            client_notify(client, NOTICE_TIMELINE, timeline);
        client->knows_timeline = true;
    }
}

void clients_share_journal(struct clients *clients, const struct journal *journal, bool is_new)
{
    struct notice notice = {.kind = NOTICE_JOURNAL};

    for (size_t i = 0; i < clients->all.count; i++) {
        struct client *client = clients->all.items[i];

        if (client->fd < 0 || !client->introduced || (client->has_journal && !is_new))
            continue;
        int fd = journal_reopen(journal->fd);

        client->has_journal = local_socket_send(client->fd, NULL, &notice, sizeof(notice), fd);
        descriptor_close(&fd);
    }
}

void clients_extend_wait(struct clients *clients, int64_t deadline_ns)
{
    for (size_t i = 0; i < clients->all.count; i++) {
        if (has_ended(clients->all.items[i]))
            send_notice(clients->all.items[i],
                        &(struct notice){.kind = NOTICE_WAIT, .deadline_ns = deadline_ns});
    }
}

void clients_release(struct clients *clients, const struct client *keep, bool leaving)
{
    for (size_t i = 0; i < clients->all.count; i++) {
        struct client *client = clients->all.items[i];

        if (client == keep || client->fd < 0 || !has_ended(client))
            continue;
        send_notice(client,
                    &(struct notice){.kind = NOTICE_RELEASE, .pid = leaving ? getpid() : 0});
        descriptor_close(&client->fd);
    }
}
