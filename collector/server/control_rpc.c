#include "collector/server/control_rpc.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "collector/server/retention.h"
#include "collector/server/server.h"
#include "collector/server/status.h"
#include "collector/server/token_scope.h"
#include "store/file_names.h"

#define CHUNK_BYTES (1 << 20)
#define MAX_NAMED_JOBS 10

static bool is_running(const struct job *job)
{
    return job_is_collecting(job) && job->source.job[0];
}

static int check_name(const struct rpc_peer *peer, const char *name, struct error *err)
{
    int rc = token_scope_may_own(peer, name) ? 0 : token_scope_check(peer, name, err);

    if (rc == 0 && *name && !job_is_valid_name(name))
        return error_set(err, -EINVAL, "that is not a valid job name");
    return rc;
}

/* Finds the running job that a request names, or the only one if it names none. */
static int find_running(const struct server *server, const struct rpc_peer *peer, const char *named,
                        struct job **out, struct error *err)
{
    const char *name = token_scope_choose(peer, named);
    struct buffer names = {0};
    size_t count = 0;
    int rc = check_name(peer, name, err);

    for (size_t i = 0; i < server->jobs.count && rc == 0; i++) {
        struct job *job = server->jobs.items[i];

        if (!is_running(job) || (*name && strcmp(name, token_scope_name(peer, job)) != 0))
            continue;
        *out = job;
        /* On a shard, runs of one name have no aliases, and the name means the newest. */
        if (*name)
            count = 0;
        if (++count <= MAX_NAMED_JOBS)
            buffer_printf(&names, "%s%s", count > 1 ? ", " : "", job_display_name(job));
    }
    if (rc == 0 && !count)
        rc = error_set(err, -EINVAL, "no job%s%s is running; 'collector status' lists the jobs",
                       *name ? " " : "", name);
    else if (count > 1)
        rc = error_set(err, -EINVAL, "%zu jobs are running; choose one with --job: %s%s", count,
                       buffer_string(&names), count > MAX_NAMED_JOBS ? ", ..." : "");
    buffer_free(&names);
    return rc;
}

static void send_progress(struct rpc_peer *peer, struct job *job)
{
    Ct__CaptureProgress progress = CT__CAPTURE_PROGRESS__INIT;

    progress.job = (char *)token_scope_name(peer, job);
    progress.number = job->captures.number;
    progress.phase = job->captures.phase;
    progress.nodes = job->captures.nodes;
    progress.timeline = job->captures.timeline.text;
    progress.lines = (char *)buffer_string(&job->captures.lines);
    rpc_peer_send(peer, &progress);
}

static int start_capture(const struct server *server, struct rpc_peer *peer,
                         const Ct__CaptureOrder *order, struct error *err)
{
    struct job *job = NULL;
    int rc = find_running(server, peer, order->job, &job, err);

    if (rc == 0 && (rc = captures_order(job, order, err)) == 0)
        send_progress(peer, job);
    return rc;
}

static int follow_capture(const struct server *server, struct rpc_peer *peer,
                          const Ct__CaptureQuery *query, struct error *err)
{
    struct job *job = NULL;
    int rc = find_running(server, peer, query->job, &job, err);

    if (rc < 0 || (rc = captures_follow(&job->captures, query->number, err)) < 0)
        return rc;
    send_progress(peer, job);
    if (query->is_last)
        captures_release(&job->captures);
    return 0;
}

static int flush_gpus(const struct server *server, struct rpc_peer *peer,
                      const Ct__FlushOrder *order, struct error *err)
{
    Ct__FlushProgress progress = CT__FLUSH_PROGRESS__INIT;
    struct job *job = NULL;
    int rc = find_running(server, peer, order->job, &job, err);

    if (rc < 0)
        return rc;
    progress.id = order->id ? order->id : captures_order_flush(job, order->age_ns);
    progress.is_over = captures_flush_is_over(job, progress.id);
    rpc_peer_send(peer, &progress);
    return 0;
}

/* The newest run in memory that the caller knows by this name, or NULL. */
static const struct job *find_newest(const struct server *server, const struct rpc_peer *peer,
                                     const char *name)
{
    for (size_t i = server->jobs.count; i-- > 0;) {
        if (!strcmp(name, token_scope_name(peer, server->jobs.items[i])))
            return server->jobs.items[i];
    }
    return NULL;
}

/* Where the timeline of a job that is only on disk would be. Empty unless this is `serve`. */
static struct path stored_timeline(const struct server *server, const char *name)
{
    return server->retention ? retention_timeline(server->retention->directory, name)
                             : (struct path){""};
}

/* Gives the path of a finished job's timeline, which need not exist. */
static int find_timeline(const struct server *server, const struct rpc_peer *peer, const char *name,
                         struct path *out, struct error *err)
{
    if (server->options->shards.count)
        return error_set(err, -EINVAL,
                         "it is a shard, and this command is too old for shards; upgrade it");
    const struct job *job = find_newest(server, peer, name);

    if (job && (job->is_loading || job->stage != CT__STAGE__STAGE_FINISHED))
        return error_set(err, -EBUSY,
                         "job %s has not finished; 'collector capture' gives a part of it now",
                         name);
    *out = job ? job->outputs.timeline : stored_timeline(server, name);
    return 0;
}

/* Sends one chunk of a file. `most_bytes` cuts off the unfinished end of a growing segment. */
static int send_chunk(struct rpc_peer *peer, int fd, uint64_t offset, uint32_t segment,
                      int64_t most_bytes, struct error *err)
{
    Ct__Chunk chunk = CT__CHUNK__INIT;
    struct buffer bytes = {0};
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_system(err, "it cannot read the file");
    if (!buffer_reserve(&bytes, CHUNK_BYTES))
        return error_no_memory(err);
    chunk.size = (uint64_t)MIN(status.st_size, most_bytes);
    offset = MIN(offset, chunk.size);
    ssize_t got =
        file_read_at(fd, bytes.data, MIN(CHUNK_BYTES, chunk.size - offset), (int64_t)offset);
    int rc = got < 0 ? error_system(err, "it cannot read the file") : 0;

    if (got >= 0) {
        chunk.segment = segment;
        chunk.version =
            hash_pair(status.st_ino, segment ? 0 : (uint64_t)clock_timespec_ns(status.st_mtim));
        chunk.data = (ProtobufCBinaryData){(size_t)got, (uint8_t *)bytes.data};
        rpc_peer_send(peer, &chunk);
    }
    buffer_free(&bytes);
    return rc;
}

/* Returns the path of a job's store, which is empty if there is none, and gives where its complete
 * frames end. */
static struct path find_store(const struct server *server, const struct rpc_peer *peer,
                              const char *name, struct segment_place *end)
{
    const struct job *job = find_newest(server, peer, name);

    *end = job && is_running(job) ? job->store.end : (struct segment_place){UINT32_MAX, INT64_MAX};
    if (job)
        return job->outputs.store;
    return server->retention ? file_names_store(stored_timeline(server, name).text)
                             : (struct path){""};
}

/* Sends a chunk of the first segment from the requested one on, since a trim may have removed that.
 * An empty chunk means that there are no more. */
static int fetch_segment(const struct server *server, struct rpc_peer *peer,
                         const Ct__FetchRequest *request, struct error *err)
{
    Ct__Chunk chunk = CT__CHUNK__INIT;
    struct segment_place end;
    uint32_t *files = NULL, found = 0;
    size_t count = 0;
    int fd = -1;

    struct path store = find_store(server, peer, request->job, &end);

    if (!token_scope_allows_store(peer, store.text))
        store.text[0] = '\0';
    if (request->wants_store_size) {
        chunk.size = (uint64_t)store_writer_measure(store.text);
        rpc_peer_send(peer, &chunk);
        return 0;
    }
    int rc = file_exists(store.text) ? segment_list(store.text, &files, &count, err) : 0;

    for (size_t i = 0; rc == 0 && i < count && files[i] <= end.file && fd < 0; i++) {
        if ((found = files[i]) >= request->segment &&
            (fd = open(segment_path(store.text, found).text, O_RDONLY | O_CLOEXEC)) < 0 &&
            errno != ENOENT)
            rc = error_system(err, "it cannot read the store");
    }
    free(files);
    if (fd >= 0) {
        rc = send_chunk(peer, fd, request->offset, found,
                        found == end.file ? end.offset : INT64_MAX, err);
        close(fd);
    } else if (rc == 0) {
        rpc_peer_send(peer, &chunk);
    }
    return rc;
}

static int fetch_timeline(const struct server *server, struct rpc_peer *peer,
                          const Ct__FetchRequest *request, struct error *err)
{
    struct job *job = NULL;
    struct path path;
    int rc = request->capture ? find_running(server, peer, request->job, &job, err)
                              : find_timeline(server, peer, request->job, &path, err);

    if (rc < 0 || (job && (rc = captures_follow(&job->captures, request->capture, err)) < 0))
        return rc;
    if (job)
        path = job->captures.timeline;
    bool is_allowed = job || token_scope_allows_store(peer, file_names_store(path.text).text);
    int fd = is_allowed ? open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

    if (fd < 0)
        return error_set(err, -EINVAL,
                         "it has no timeline of %s; 'collector status' lists the jobs",
                         request->job);
    rc = send_chunk(peer, fd, request->offset, 0, INT64_MAX, err);
    close(fd);
    return rc;
}

static int fetch(const struct server *server, struct rpc_peer *peer,
                 const Ct__FetchRequest *request, struct error *err)
{
    if (!*request->job)
        return error_set(err, -EINVAL, "that is not a valid job name");
    int rc = check_name(peer, request->job, err);

    if (rc < 0)
        return rc;
    if (request->segment || request->wants_store_size)
        return fetch_segment(server, peer, request, err);
    return fetch_timeline(server, peer, request, err);
}

static int send_shards(const struct server *server, struct rpc_peer *peer,
                       const Ct__ShardsRequest *request, struct error *err)
{
    size_t count = request->wants_parts ? server->jobs.count : 0;
    Ct__Part *parts = calloc(count + 1, sizeof(*parts));
    Ct__ShardsReply reply = CT__SHARDS_REPLY__INIT;
    char host[HOST_NAME_BYTES];

    reply.parts = calloc(count + 1, sizeof(Ct__Part *));
    int rc = parts && reply.parts ? 0 : error_no_memory(err);

    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (!token_scope_allows(peer, server->jobs.items[i]->source.job))
            continue;
        parts[i] = shard_progress_describe_part(server->jobs.items[i]);
        reply.parts[reply.n_parts++] = &parts[i];
    }
    clock_host_name(host);
    reply.addresses = (char **)server->options->shards.addresses;
    reply.n_addresses = server->options->shards.count;
    reply.index = server->options->shards.own;
    reply.host = host;
    reply.clock = server->pings.clock;
    reply.ping_port = (uint32_t)server->pings.port;
    struct ping_key key = ping_key_for(&server->pings.root, rpc_peer_job(peer));

    reply.ping_key = key.id;
    reply.ping_secret = (ProtobufCBinaryData){sizeof(key.secret), key.secret};
    reply.now_ns = clock_now_ns();
    if (rc == 0)
        rpc_peer_send(peer, &reply);
    free(reply.parts);
    free(parts);
    return rc;
}

static int send_status(const struct server *server, struct rpc_peer *peer,
                       const Ct__StatusRequest *request, struct error *err)
{
    Ct__StatusReply reply = CT__STATUS_REPLY__INIT;
    struct buffer json = {0};
    int rc = check_name(peer, token_scope_choose(peer, request->job), err);

    if (rc == 0 && !request->is_brief)
        rc = status_describe(server, peer, request->job, &json, err);
    reply.json = (char *)buffer_string(&json);
    if (rc == 0)
        rpc_peer_send(peer, &reply);
    buffer_free(&json);
    return rc;
}

CONTROL_RPC_HANDLER(control_start_capture, ct__capture_order__descriptor, start_capture)
CONTROL_RPC_HANDLER(control_follow_capture, ct__capture_query__descriptor, follow_capture)
CONTROL_RPC_HANDLER(control_flush_gpus, ct__flush_order__descriptor, flush_gpus)
CONTROL_RPC_HANDLER(control_fetch, ct__fetch_request__descriptor, fetch)
CONTROL_RPC_HANDLER(control_status, ct__status_request__descriptor, send_status)
CONTROL_RPC_HANDLER(control_shards, ct__shards_request__descriptor, send_shards)
