#include "agent/uplink/discovery.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/process/child.h"
#include "base/text.h"
#include "proto/shards.h"

/* Short at first, since one of several addresses may swallow packets; longer for a busy network. */
#define FIRST_TIMEOUT_MS 2000
#define LONGEST_TIMEOUT_MS 8000

void connection_close(struct connection *connection)
{
    rpc_channel_close(connection->channel);
    message_free(connection->welcome);
    *connection = (struct connection){0};
}

static Ct__Claim describe_claim(const struct run_claim *claim)
{
    Ct__Claim told = CT__CLAIM__INIT;

    told.launch = claim->launch;
    told.marks = (uint64_t *)claim->marks;
    told.n_marks = JOB_MARK_COUNT;
    told.rank = claim->rank;
    told.size = (uint32_t)claim->size;
    told.attempt = (uint32_t)claim->attempt;
    told.copy = (uint32_t)claim->copy;
    told.is_launcher = claim->is_launcher;
    return told;
}

static int greet(const struct discovery *finder, const struct endpoint *endpoint, const char *token,
                 struct connection *connection, struct error *err)
{
    Ct__Greeting greeting = CT__GREETING__INIT;
    Ct__Claim claims[CLAIMS_PER_NODE], *listed[CLAIMS_PER_NODE];
    struct endpoint_text dialed = endpoint_format(endpoint);
    void *welcome = NULL;

    for (size_t i = 0; i < finder->claims.count; i++) {
        claims[i] = describe_claim(&finder->claims.items[i]);
        listed[i] = &claims[i];
    }
    greeting.claims = listed;
    greeting.n_claims = finder->claims.count;
    greeting.age_ns = clock_now_ns() - finder->claims.since_ns;
    greeting.dialed = dialed.text;
    greeting.version = WIRE_VERSION;
    greeting.job = (char *)finder->source->job;
    greeting.stream = finder->source->stream;
    greeting.host = (char *)finder->source->host;
    *connection = (struct connection){rpc_channel_open(endpoint, token), *endpoint, NULL};
    if (!connection->channel)
        return error_no_memory(err);

    int rc =
        rpc_call(connection->channel, METHOD_GREET, &greeting, &ct__welcome__descriptor, &welcome,
                 MIN(FIRST_TIMEOUT_MS * (finder->rounds + 1), LONGEST_TIMEOUT_MS), err);
    connection->welcome = welcome;
    if (rc < 0)
        connection_close(connection);
    return rc;
}

static bool is_answer(int rc)
{
    return rc == 0 || rc == -EBUSY || rc == -EACCES || rc == -ENOTSUP;
}

static int greet_any(const struct discovery *finder, const struct contact *contact,
                     struct connection *connection, struct error *err)
{
    struct endpoint endpoints[ADDRESS_MAX_COUNT];
    size_t count = address_resolve_list(contact->addresses, endpoints);
    int rc = error_set(err, -EHOSTUNREACH, "its host name is unknown here");

    for (size_t i = 0; i < count && !is_answer(rc); i++)
        rc = greet(finder, &endpoints[i], contact->token, connection, err);
    if (rc < 0)
        error_format(err, "cannot use the collector at %.*s: %s",
                     (int)strcspn(contact->addresses, ","), contact->addresses, err->message);
    return rc;
}

static struct contact shard_contact(const struct contact *asked, const char *address)
{
    struct contact contact = *asked;

    text_copy(contact.addresses, sizeof(contact.addresses), address);
    return contact;
}

/* Notes what a welcome says of shards. False, with the connection closed, if the node belongs to
 * another. */
static bool is_own_collector(struct discovery *finder, struct contact asked,
                             struct connection *connection)
{
    const Ct__Welcome *welcome = connection->welcome;
    uint32_t own = shard_of(finder->source->host, welcome->n_shards);

    finder->own_shard = shard_contact(&asked, welcome->n_shards ? welcome->shards[own] : "");
    finder->first_shard = shard_contact(&asked, welcome->n_shards ? welcome->shards[0] : "");
    if (welcome->shard == own)
        return true;
    connection_close(connection);
    return false;
}

static int try_own_shard(struct discovery *finder, struct connection *connection, struct error *err)
{
    struct contact own = finder->own_shard;
    int rc = greet_any(finder, &own, connection, err);

    if (rc == 0 && !is_own_collector(finder, own, connection))
        rc = error_set(err, -EAGAIN,
                       "the shard at %s sends this node on to another; give all shards the same "
                       "--shards",
                       own.addresses);
    return rc;
}

/* Any shard will do for finding the node's own. */
static int try_contact(struct discovery *finder, const struct contact *contact,
                       struct connection *connection, struct error *err)
{
    int rc = greet_any(finder, contact, connection, err);

    return rc < 0 || is_own_collector(finder, *contact, connection)
               ? rc
               : try_own_shard(finder, connection, err);
}

/* A refused token may come from whoever has the port of a stale file, so it is never final. Other
 * TLS settings or another version are, or the job would get a second collector in silence. True
 * if there is no more to try, with the result in *rc. */
static bool try_file(struct discovery *finder, const char *path, struct connection *connection,
                     int *rc, struct error *err)
{
    struct contact contact;
    int found = contact_load(path, &contact, err);

    if (found < 0 && !finder->told_of_distrust)
        buffer_printf(&finder->said, "warning: %s\n", err->message);
    finder->told_of_distrust |= found < 0;
    if (found <= 0 || (contact.job[0] && strcmp(contact.job, finder->source->job) != 0))
        return false;
    *rc = try_contact(finder, &contact, connection, err);
    if (*rc == -ENOTSUP)
        error_format(err, "%s, or remove %s if its collector has ended", err->message, path);
    /* Its collector lives, so the network is cut, and a second one would split the job. */
    if (*rc < 0 && *rc != -EBUSY && *rc != -EACCES && file_is_locked(path))
        finder->sees_collector = true;
    return *rc == 0 || *rc == -ENOTSUP || finder->own_shard.addresses[0];
}

/* The further files are there only while jobs of one name run at once. */
static bool try_job_files(struct discovery *finder, const char *directory,
                          struct connection *connection, int *rc, struct error *err)
{
    *rc = 0;
    for (int i = 0; i < CONTACT_FILES_PER_NAME && (i == 0 || *rc < 0); i++) {
        if (try_file(finder, contact_job_path(directory, finder->source->job, i).text, connection,
                     rc, err))
            return true;
    }
    return false;
}

/* The new collector writes its messages and then its contact to the pipe, and closes it. */
static void listen_to_start(struct discovery *finder, int fd)
{
    struct contact_text lines = {""};
    size_t size = 0;

    for (ssize_t got; (got = read(fd, lines.text + size, sizeof(lines.text) - 1 - size)) > 0;)
        size += (size_t)got;
    if (!contact_parse(lines, &finder->started))
        finder->started.addresses[0] = '\0';

    const char *contact = strstr(lines.text, "addresses=");
    buffer_add(&finder->said, lines.text, contact ? (size_t)(contact - lines.text) : size);
}

static void start_collector(struct discovery *finder, const struct destination *destination)
{
    struct path program = path_beside_program("collector");
    char *command[] = {program.text,
                       SELF_START_ARGUMENT,
                       (char *)finder->source->job,
                       (char *)destination->directory.text,
                       (char *)destination->timeline.text,
                       destination->one_node ? "127.0.0.1:0" : ":0",
                       NULL};
    int ends[2];

    finder->tried_starting = true;
    if (access(program.text, X_OK) < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        buffer_printf(&finder->said, "warning: cannot start %s: %s; keep it beside gpuagent\n",
                      program.text, strerror(errno));
        return;
    }
    int pid = child_start_detached(command, ends[1], -1);

    finder->started_pid = MAX(pid, 0);
    close(ends[1]);
    listen_to_start(finder, ends[0]);
    close(ends[0]);
}

static int try_each(struct discovery *finder, const struct destination *destination,
                    struct connection *connection, struct error *err)
{
    const char *directory = destination->directory.text;
    int rc = 0;

    /* The one that named it may be down by now. */
    if (finder->own_shard.addresses[0] && try_own_shard(finder, connection, err) == 0)
        return 0;
    if (destination->given.addresses[0] && !finder->given_is_busy) {
        rc = try_contact(finder, &destination->given, connection, err);
        if (rc != -EBUSY)
            return rc;
        finder->given_is_busy = true;
        if (destination->may_start_collector)
            buffer_printf(&finder->said, "warning: %s, so this one gets its own\n", err->message);
    }
    error_format(err,
                 "no collector has left a contact file in %s; without a shared directory, start "
                 "the job as 'collector --out FILE -- mpirun ...'",
                 directory);
    finder->sees_collector = false;
    if (!finder->started.addresses[0] &&
        (try_job_files(finder, directory, connection, &rc, err) ||
         try_job_files(finder, path_directory(destination->timeline.text).text, connection, &rc,
                       err) ||
         try_file(finder, contact_path(directory, NULL).text, connection, &rc, err)))
        return rc;
    if (destination->may_start_collector && !finder->found_before && !finder->tried_starting &&
        !finder->sees_collector && !finder->own_shard.addresses[0])
        start_collector(finder, destination);
    if (finder->started.addresses[0])
        return try_contact(finder, &finder->started, connection, err);
    return -ENOENT;
}

int discovery_connect(struct discovery *finder, const struct destination *destination,
                      struct connection *connection, struct error *err)
{
    int rc = try_each(finder, destination, connection, err);

    finder->found_before |= rc == 0;
    finder->rounds = rc == 0 ? 0 : finder->rounds + (rc == -ETIMEDOUT);
    return rc;
}
