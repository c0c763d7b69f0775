#include "collector/server/multi_job.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process/child.h"
#include "collector/server/http_routes.h"
#include "collector/server/job_table.h"
#include "collector/server/metrics.h"
#include "collector/server/shard_poller.h"

#define LOCK_FILE ".lock"

struct multi_job {
    const struct multi_job_request *request;
    struct path directory;
    int lock_fd;
    struct child *signals;
    bool made_token; /* or read one that an earlier collector made: the user gave none */
    struct server server;
    struct retention retention;
    struct job_table table;
    struct shard_poller poller;
    struct http_routes *http;
    struct endpoint http_local;
};

/* Each shard uses a subdirectory, so that all can be given the same --dir. */
static struct path own_directory(const struct multi_job_request *request)
{
    const struct shard_list *shards = &request->options.shards;

    return shards->count ? path_format("%s/shard%u", request->directory, shards->own)
                         : path_format("%s", request->directory);
}

/* Creates and locks the directory, so that no two collectors serve it. */
static int claim_directory(struct multi_job *s, struct error *err)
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

static struct path token_file(const struct multi_job *s)
{
    return path_format("%s/" MULTI_JOB_TOKEN_FILE, s->directory.text);
}

static int choose_token(struct multi_job *s, struct error *err)
{
    int rc = contact_own_token_from_environment(&s->server.contact, err);

    s->made_token = rc == 0;
    if (rc == 0 && !contact_read(token_file(s).text, &s->server.contact))
        contact_make_token(&s->server.contact);
    return MIN(rc, 0);
}

static int start_listening(struct multi_job *s, struct error *err)
{
    const char *given = s->request->listen;
    struct address address = {"", -1};
    int rc = given ? address_parse(given, strlen(given), &address, err) : 0;

    if (address.port < 0)
        address.port = shard_list_port(&s->request->options.shards);
    return rc < 0 ? rc : server_listen(&s->server, address, false, err);
}

static int resolve_http(const char *given, struct endpoint *local, struct error *err)
{
    struct address address = {"", -1};
    int rc = address_parse(given, strlen(given), &address, err);

    if (address.port < 0)
        address.port = HTTP_DEFAULT_PORT;
    return rc < 0 ? rc : address_resolve_local(&address, local, err);
}

static int start_http(struct multi_job *s, struct error *err)
{
    const char *given = s->request->http;
    struct http_routes_options options = {s->directory.text, s->server.contact.token,
                                          s->request->private_metrics};

    if (given && !strcmp(given, MULTI_JOB_NO_HTTP))
        return 0;
    /* Without --http, it listens on the same interfaces as gRPC, and so is no more exposed. */
    s->http_local = s->server.local;
    endpoint_set_port(&s->http_local, HTTP_DEFAULT_PORT);
    int rc = given ? resolve_http(given, &s->http_local, err) : 0;

    if (rc == 0)
        rc = http_routes_start(&s->http_local, &options, &s->http, err);
    if (rc == -EADDRINUSE && !given) {
        endpoint_set_port(&s->http_local, 0);
        rc = http_routes_start(&s->http_local, &options, &s->http, err);
    }
    if (rc < 0)
        return error_set(err, rc, "%s; choose another address or port with --http", err->message);
    return 0;
}

/* Writes the contact files, and logs how to reach this collector. */
static int publish(const struct multi_job *s, struct error *err)
{
    struct error ignored;
    int rc = s->made_token ? contact_write(token_file(s).text, &s->server.contact, err) : 0;

    if (rc < 0)
        return rc;
    /* This may fail: a service's working directory is seldom the jobs', and often not writable. */
    contact_write(contact_path(".", NULL).text, &s->server.contact, &ignored);
    log_progress("serving jobs on %.*s, into %s", (int)strcspn(s->server.contact.addresses, ","),
                 s->server.contact.addresses, own_directory(s->request).text);
    if (s->request->options.shards.count)
        log_progress("this is shard %u of %zu%s", s->request->options.shards.own,
                     s->request->options.shards.count,
                     s->request->options.shards.own ? "" : ", and keeps the reference clock");
    if (s->http)
        log_progress("/healthz and /metrics are at http://%s",
                     endpoint_format(&s->http_local).text);
    if (s->made_token)
        log_progress(CONTACT_TOKEN_VARIABLE " is not set, so the token is in %s",
                     path_shortened(token_file(s).text));
    return 0;
}

static int start(struct multi_job *s, struct error *err)
{
    const struct multi_job_request *request = s->request;

    s->retention =
        (struct retention){s->directory.text, request->keep_ns, .keep_bytes = request->keep_bytes};
    s->table = (struct job_table){&s->server, .retention = &s->retention};
    s->server =
        (struct server){&job_table_mode, &s->table, &request->options, .retention = &s->retention};
    s->poller.server = &s->server;
    file_raise_open_limit();
    int rc = child_create(&s->signals, err);

    if (rc == 0)
        rc = claim_directory(s, err);
    if (rc == 0)
        rc = choose_token(s, err);
    if (rc == 0)
        rc = start_listening(s, err);
    if (rc == 0)
        rc = start_http(s, err);
    if (rc == 0)
        rc = publish(s, err);
    return rc < 0 ? rc : job_table_resume(&s->table, err);
}

/* Unlike a check of the free space, a real write also detects a quota or a deleted directory. */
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

/* Says why /healthz fails, if it does. Anyone may read that, so it names no job, host or path. */
static void add_problem(const struct multi_job *s, struct buffer *out)
{
    int rc = try_writing(s->directory.text);

    if (!rpc_server_has_room(s->server.rpc))
        buffer_add_string(out, "it is near its limit of open files");
    else if (job_table_is_full(&s->table))
        buffer_printf(out, "it serves %d jobs already", JOB_TABLE_MAX_JOBS);
    else if (rc < 0)
        buffer_printf(out, "it cannot write to its directory: %s", strerror(-rc));
}

static void write_page(void *context, enum http_page page, struct buffer *out)
{
    const struct multi_job *s = context;

    if (page == HTTP_PAGE_PROBLEM)
        add_problem(s, out);
    else
        metrics_add(&s->server, page == HTTP_PAGE_METRICS, out);
}

static void serve(struct multi_job *s)
{
    for (int status; !child_stop_requests(s->signals); child_poll(s->signals, &status)) {
        server_poll(&s->server);
        job_table_poll(&s->table);
        shard_poller_poll(&s->poller);
        retention_poll(&s->retention);
        if (s->http)
            http_routes_poll(s->http, write_page, s);
    }
    server_stop(&s->server);
    log_progress("stopped; the next collector for %s resumes the jobs that have not finished",
                 s->request->directory);
}

int multi_job_run(const struct multi_job_request *request)
{
    static struct multi_job s;
    struct error err;

    s.request = request;
    s.lock_fd = -1;
    int status = start(&s, &err) < 0 ? log_failure(&err) : EXIT_DONE;

    if (status == EXIT_DONE)
        serve(&s);
    contact_remove(contact_path(".", NULL).text, &s.server.contact);
    server_close(&s.server);
    shard_poller_close(&s.poller);
    http_routes_stop(s.http);
    /* Loading, trimming and retention are all safe to interrupt, so do not wait for them. */
    bool is_sweeping = background_thread_abandon(&s.retention.sweep);

    if (job_table_abandon_threads(&s.table) || is_sweeping)
        _exit(status);
    job_table_close(&s.table);
    retention_close(&s.retention);
    child_destroy(s.signals);
    if (s.lock_fd >= 0)
        close(s.lock_fd);
    return status;
}
