#include "agent/uplink/discovery.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/process/child.h"
#include "proto/shards.h"

/* The first try is short, since one of several addresses may silently drop packets. Later tries are
 * longer, for a busy network. */
#define FIRST_TIMEOUT_MS 2000
#define LONGEST_TIMEOUT_MS 8000

void agent_link_close(struct agent_link *connection)
{
    rpc_channel_close(connection->channel);
    message_free(connection->welcome);
    *connection = (struct agent_link){0};
}

static Ct__Claim describe_claim(const struct run_claim *claim)
{
    Ct__Claim message = CT__CLAIM__INIT;

    message.launch = claim->launch;
    message.marks = (uint64_t *)claim->marks;
    message.n_marks = JOB_MARK_COUNT;
    message.rank = claim->rank;
    message.size = (uint32_t)claim->size;
    message.attempt = (uint32_t)claim->attempt;
    message.copy = (uint32_t)claim->copy;
    message.is_launcher = claim->is_launcher;
    return message;
}

struct dated_greeting {
    Ct__Greeting message; /* first, so that a pointer to the whole is one to the message */
    int64_t since_ns;
    struct endpoint_text dialed;
};

static void update_greeting(void *request, const struct endpoint *endpoint)
{
    struct dated_greeting *greeting = request;

    greeting->dialed = endpoint_format(endpoint);
    greeting->message.dialed = greeting->dialed.text;
    greeting->message.age_ns = clock_now_ns() - greeting->since_ns;
}

static int greet(const struct discovery *search, const struct contact *contact,
                 struct agent_link *connection, struct error *err)
{
    struct dated_greeting greeting = {CT__GREETING__INIT, .since_ns = search->claims.since_ns};
    struct first_call call = {METHOD_GREET, &greeting, &ct__welcome__descriptor,
                              .prepare = update_greeting};
    Ct__Claim claims[CLAIMS_PER_NODE], *listed[CLAIMS_PER_NODE];
    struct rpc_link link = {0};

    for (size_t i = 0; i < search->claims.count; i++) {
        claims[i] = describe_claim(&search->claims.items[i]);
        listed[i] = &claims[i];
    }
    greeting.message.claims = listed;
    greeting.message.n_claims = search->claims.count;
    greeting.message.version = WIRE_VERSION;
    greeting.message.job = (char *)search->source->job;
    greeting.message.stream = search->source->stream;
    greeting.message.host = (char *)search->source->host;
    call.timeout_ms = MIN(FIRST_TIMEOUT_MS * (search->rounds + 1), LONGEST_TIMEOUT_MS);

    int rc = locate_connect(&link, contact, &call, err);

    *connection = (struct agent_link){link.channel, link.endpoint, call.reply};
    return rc;
}

/* Records the shard addresses in a Welcome. If this node belongs to another shard, closes the
 * connection and returns false. */
static bool is_own_collector(struct discovery *search, struct contact asked,
                             struct agent_link *connection)
{
    const Ct__Welcome *welcome = connection->welcome;
    uint32_t own = shard_of(search->source->host, welcome->n_shards);

    search->own_shard = contact_at(&asked, welcome->n_shards ? welcome->shards[own] : "");
    search->first_shard = contact_at(&asked, welcome->n_shards ? welcome->shards[0] : "");
    if (welcome->shard == own)
        return true;
    agent_link_close(connection);
    return false;
}

static int try_own_shard(struct discovery *search, struct agent_link *connection, struct error *err)
{
    struct contact own = search->own_shard;
    int rc = greet(search, &own, connection, err);

    if (rc == 0 && !is_own_collector(search, own, connection))
        rc = error_set(
            err, -EAGAIN,
            "the shard at %s redirects this node to yet another; give all shards the same "
            "--shards",
            own.addresses);
    return rc;
}

/* Connects to a collector. If that is another node's shard, follows it to this node's own. */
static int try_contact(struct discovery *search, const struct contact *contact,
                       struct agent_link *connection, struct error *err)
{
    int rc = greet(search, contact, connection, err);

    if (rc < 0 || is_own_collector(search, *contact, connection))
        return rc;
    return try_own_shard(search, connection, err);
}

/* Tries one contact file. Returns true if the search is over, with its result in *rc.
 *
 * A refused token never ends the search, since the file may be stale and its port reused.
 * Incompatible TLS settings or versions do, or the job would silently get a second collector. */
static bool try_file(struct discovery *search, struct contact_search *files,
                     struct agent_link *connection, int *rc, struct error *err)
{
    const char *path = files->path.text;
    struct contact contact;
    int found = contact_load(path, &contact, err);

    if (found < 0 && !search->warned_of_distrust)
        buffer_printf(&search->said, "warning: %s\n", err->message);
    search->warned_of_distrust |= found < 0;
    if (found <= 0 || (contact.job[0] && strcmp(contact.job, search->source->job) != 0))
        return false;
    *rc = try_contact(search, &contact, connection, err);
    files->tries_same_name = true;
    if (*rc == -ENOTSUP)
        error_format(err, "%s, or remove %s if its collector has ended", err->message, path);
    /* The lock shows that its collector is alive but unreachable. Starting a second would split the
     * job. */
    if (*rc < 0 && *rc != -EBUSY && *rc != -EACCES && file_is_locked(path))
        search->sees_collector = true;
    return *rc == 0 || *rc == -ENOTSUP || search->own_shard.addresses[0];
}

/* The new collector writes its messages and then its contact to the pipe, and closes it. */
static void listen_to_start(struct discovery *search, int fd)
{
    struct contact_text lines = {""};
    size_t size = 0;

    for (ssize_t got; (got = read(fd, lines.text + size, sizeof(lines.text) - 1 - size)) > 0;)
        size += (size_t)got;
    if (!contact_parse(lines, &search->started))
        search->started.addresses[0] = '\0';

    const char *contact = strstr(lines.text, "addresses=");
    buffer_add(&search->said, lines.text, contact ? (size_t)(contact - lines.text) : size);
}

static void start_collector(struct discovery *search, const struct destination *destination)
{
    struct path program = path_beside_program("collector");
    char *command[] = {program.text,
                       SELF_START_ARGUMENT,
                       (char *)search->source->job,
                       (char *)destination->directory.text,
                       (char *)destination->timeline.text,
                       destination->one_node ? "127.0.0.1:0" : ":0",
                       NULL};
    int ends[2];

    search->tried_starting = true;
    if (access(program.text, X_OK) < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        buffer_printf(&search->said, "warning: cannot start %s: %s; keep it beside gpuagent\n",
                      program.text, strerror(errno));
        return;
    }
    int pid = child_start_detached(command, ends[1], -1);

    search->started_pid = MAX(pid, 0);
    close(ends[1]);
    listen_to_start(search, ends[0]);
    close(ends[0]);
}

static int try_each(struct discovery *search, const struct destination *destination,
                    struct agent_link *connection, struct error *err)
{
    struct contact_search files = {search->source->job, destination->directory.text,
                                   .timeline = destination->timeline.text};
    int rc = 0;

    /* Go straight to our own shard, since the one that redirected us may be down by now. */
    if (search->own_shard.addresses[0] && try_own_shard(search, connection, err) == 0)
        return 0;
    if (destination->given.addresses[0] && !search->given_is_busy) {
        rc = try_contact(search, &destination->given, connection, err);
        if (rc != -EBUSY)
            return rc;
        search->given_is_busy = true;
        if (destination->may_start_collector)
            buffer_printf(&search->said, "warning: %s, so this job starts its own collector\n",
                          err->message);
    }
    error_format(err,
                 "no collector has left a contact file in %s; without a shared directory, start "
                 "the job as 'collector --out FILE -- mpirun ...'",
                 files.directory);
    search->sees_collector = false;
    while (!search->started.addresses[0] && locate_next_file(&files)) {
        if (try_file(search, &files, connection, &rc, err))
            return rc;
    }
    if (destination->may_start_collector && !search->found_before && !search->tried_starting &&
        !search->sees_collector && !search->own_shard.addresses[0])
        start_collector(search, destination);
    if (search->started.addresses[0])
        return try_contact(search, &search->started, connection, err);
    return -ENOENT;
}

int discovery_connect(struct discovery *search, const struct destination *destination,
                      struct agent_link *connection, struct error *err)
{
    int rc = try_each(search, destination, connection, err);

    search->found_before |= rc == 0;
    search->rounds = rc == 0 ? 0 : search->rounds + (rc == -ETIMEDOUT);
    return rc;
}
