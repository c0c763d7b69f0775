#include "collector/server/multi_job.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process/child.h"
#include "base/text.h"
#include "collector/server/http_routes.h"
#include "collector/server/job_table.h"
#include "collector/server/metrics.h"
#include "collector/server/shard_poller.h"
#include "proto/tls/tls.h"

#define LOCK_FILE ".lock"

struct service {
    const struct multi_job_request *request;
    struct path directory;
    int lock_fd;
    struct child *signals;
    struct contact contact;
    bool made_token;
    struct agent_rpc intake;
    struct retention archive;
    struct job_table roster;
    struct shard_poller *peers;
    struct http *http;
    struct endpoint http_local;
};

/* Shards can share a directory, since each has its own below it. */
static struct path own_directory(const struct multi_job_request *request)
{
    const struct shard_list *shards = &request->options.shards;

    return shards->count ? path_format("%s/shard%u", request->directory, shards->own)
                         : path_format("%s", request->directory);
}

static int claim_directory(struct service *s, struct error *err)
{
    struct path own = own_directory(s->request);
    const char *given = own.text;

    mkdir(s->request->directory, 0700);
    if ((mkdir(given, 0700) < 0 && errno != EEXIST) || !realpath(given, s->directory.text) ||
        (s->lock_fd = open(path_format("%s/" LOCK_FILE, given).text, O_RDWR | O_CREAT | O_CLOEXEC,
                           0600)) < 0) {
        int rc = error_system(err, "cannot use %s", given);
        return error_set(err, rc, "%s; give --dir a directory that you can write to", err->message);
    }
    if (flock(s->lock_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, -EBUSY,
                         "another collector serves %s; stop it, or choose another --dir", given);
    return 0;
}

static struct path identity_file(const struct service *s)
{
    return path_format("%s/" MULTI_JOB_IDENTITY_FILE, s->directory.text);
}

static int choose_token(struct service *s, struct error *err)
{
    int rc = contact_own_token_from_environment(&s->contact, err);

    s->made_token = rc == 0;
    if (rc == 0 && !contact_read(identity_file(s).text, &s->contact))
        contact_make_token(&s->contact);
    return MIN(rc, 0);
}

static int resolve(const char *given, int default_port, struct endpoint *local, struct error *err)
{
    struct address address = {"", -1};
    int rc = given ? address_parse(given, strlen(given), &address, err) : 0;

    address.port = address.port < 0 ? default_port : address.port;
    return rc < 0 ? rc : address_resolve_local(&address, local, err);
}

static int start_intake(struct service *s, struct error *err)
{
    struct buffer addresses = {0};
    struct endpoint local;
    int port = shard_list_port(s->intake.shards);
    int rc = resolve(s->request->listen, port < 0 ? ADDRESS_DEFAULT_PORT : port, &local, err);

    if (rc < 0)
        return rc;
    if ((rc = agent_rpc_listen(&s->intake, &local, err)) < 0)
        return error_set(err, rc, "%s; choose another address or port with --listen", err->message);
    address_list_own(&local, &addresses);
    text_copy(s->contact.addresses, sizeof(s->contact.addresses), buffer_string(&addresses));
    buffer_free(&addresses);
    /* Unless given its own, HTTP is no more exposed than the rest. */
    s->http_local = local;
    endpoint_set_port(&s->http_local, HTTP_DEFAULT_PORT);
    return 0;
}

static int start_http(struct service *s, struct error *err)
{
    const char *given = s->request->http;
    struct http_options options = {s->directory.text, s->contact.token,
                                   s->request->private_metrics};

    if (given && !strcmp(given, MULTI_JOB_NO_HTTP))
        return 0;
    int rc = given ? resolve(given, HTTP_DEFAULT_PORT, &s->http_local, err) : 0;

    if (rc == 0)
        rc = http_start(&s->http_local, &options, &s->http, err);
    if (rc == -EADDRINUSE && !given) {
        endpoint_set_port(&s->http_local, 0);
        rc = http_start(&s->http_local, &options, &s->http, err);
    }
    return rc < 0
               ? error_set(err, rc, "%s; choose another address or port with --http", err->message)
               : 0;
}

static int publish(const struct service *s, struct error *err)
{
    struct error ignored;
    int rc = s->made_token ? contact_write(identity_file(s).text, &s->contact, err) : 0;

    if (rc < 0)
        return rc;
    /* A service's working directory is seldom the jobs', and often cannot be written. */
    contact_write(contact_path(".", NULL).text, &s->contact, &ignored);
    log_progress("serving jobs on %.*s, into %s", (int)strcspn(s->contact.addresses, ","),
                 s->contact.addresses, own_directory(s->request).text);
    if (s->intake.shards->count)
        log_progress("this is shard %u of %zu%s", s->intake.shards->own, s->intake.shards->count,
                     s->intake.shards->own ? "" : ", and keeps the reference clock");
    if (s->http)
        log_progress("/healthz and /metrics are at http://%s",
                     endpoint_format(&s->http_local).text);
    if (s->made_token)
        log_progress(CONTACT_TOKEN_VARIABLE " is not set, so the token is in %s",
                     path_shortened(identity_file(s).text));
    return 0;
}

static int start(struct service *s, struct error *err)
{
    const struct multi_job_request *request = s->request;

    s->archive =
        (struct retention){s->directory.text, request->keep_ns, .keep_bytes = request->keep_bytes};
    s->roster = (struct job_table){&s->intake, &s->archive, &request->options,
                                   .measure_every_ns = request->measure_every_ns};
    s->intake = (struct agent_rpc){s->contact.token,       false,
                                   roster_route,           &s->roster,
                                   .archive = &s->archive, .shards = &request->options.shards};
    file_raise_open_limit();
    int rc = child_create(&s->signals, err);

    if (rc == 0)
        rc = claim_directory(s, err);
    if (rc == 0)
        rc = choose_token(s, err);
    if (rc == 0)
        rc = start_intake(s, err);
    if (rc == 0)
        rc = start_http(s, err);
    if (rc == 0 && request->options.shards.count)
        rc = shard_poller_start(&s->intake, &s->peers, err);
    if (rc == 0)
        rc = publish(s, err);
    return rc < 0 ? rc : job_table_resume(&s->roster, err);
}

/* Unlike the free space, a write also tells of quotas and of a directory that has gone. */
static int try_writing(const char *directory)
{
    static const char block[4096];
    int fd = file_open_unnamed(directory);

    if (fd < 0)
        return error_from_errno();
    int rc = file_write_all(fd, block, sizeof(block));

    close(fd);
    return rc;
}

/* Anyone may read this, so it names no job, host or path. */
static void add_problem(const struct service *s, struct buffer *out)
{
    size_t unfinished = 0;
    int rc = try_writing(s->directory.text);

    for (size_t i = 0; i < s->intake.runs.count; i++)
        unfinished += s->intake.runs.items[i]->stage != CT__STAGE__STAGE_FINISHED;
    if (!agent_rpc_can_take_agent(&s->intake))
        buffer_add_string(out, "it is near its limit of open files");
    else if (unfinished >= JOB_TABLE_MAX_JOBS)
        buffer_printf(out, "it serves %d jobs already", JOB_TABLE_MAX_JOBS);
    else if (rc < 0)
        buffer_printf(out, "it cannot write to its directory: %s", strerror(-rc));
}

static void write_page(void *context, enum http_page page, struct buffer *out)
{
    const struct service *s = context;

    if (page == HTTP_PAGE_PROBLEM)
        add_problem(s, out);
    else
        metrics_add(&s->intake, page == HTTP_PAGE_METRICS, out);
}

static void serve(struct service *s)
{
    for (int status; !child_stop_requests(s->signals); child_poll(s->signals, &status)) {
        agent_rpc_poll(&s->intake);
        if (s->peers)
            shard_poller_tend(s->peers);
        job_table_tend(&s->roster);
        retention_tend(&s->archive);
        if (s->http)
            http_tend(s->http, write_page, s);
    }
    job_table_secure(&s->roster);
    agent_rpc_flush(&s->intake);
    log_progress("stopped; the next collector for %s resumes the jobs that have not finished",
                 s->request->directory);
}

int multi_job_run(const struct multi_job_request *request)
{
    static struct service s;
    struct error err;

    s.request = request;
    s.lock_fd = -1;
    int status = start(&s, &err) < 0 ? log_failure(&err) : EXIT_DONE;

    if (status == EXIT_DONE)
        serve(&s);
    contact_remove(contact_path(".", NULL).text, &s.contact);
    agent_rpc_close(&s.intake);
    shard_poller_stop(s.peers);
    http_stop(s.http);
    /* Loading, trimming and sweeping may all be cut short at any point. */
    bool is_sweeping = background_thread_abandon(&s.archive.sweep);

    if (job_table_abandon_chores(&s.roster) || is_sweeping)
        _exit(status);
    job_table_close(&s.roster);
    retention_close(&s.archive);
    child_destroy(s.signals);
    if (s.lock_fd >= 0)
        close(s.lock_fd);
    return status;
}
