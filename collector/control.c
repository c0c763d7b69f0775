#include "collector/control.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "collector/archive.h"
#include "collector/intake.h"
#include "collector/status.h"

#define CHUNK_BYTES (1 << 20)
#define MAX_NAMED_JOBS 10

static bool is_running(const struct run *run)
{
    return !run->is_loading && run->source.job[0] && run->stage == CT__STAGE__STAGE_COLLECTING;
}

static int check_name(const char *job, struct error *err)
{
    return !*job || run_is_job_name(job) ? 0 : error_set(err, -EINVAL, "that is no job's name");
}

static int find_running(const struct intake *intake, const char *job, struct run **out,
                        struct error *err)
{
    struct buffer names = {0};
    size_t count = 0;
    int rc = check_name(job, err);

    for (size_t i = 0; i < intake->runs.count && rc == 0; i++) {
        struct run *run = intake->runs.items[i];

        if (!is_running(run) || (*job && strcmp(job, run->source.job) != 0))
            continue;
        *out = run;
        if (++count <= MAX_NAMED_JOBS)
            buffer_printf(&names, "%s%s", count > 1 ? ", " : "", run->source.job);
    }
    if (rc == 0 && !count)
        rc = error_set(err, -EINVAL, "no job%s%s is running; 'collector status' lists the jobs",
                       *job ? " " : "", job);
    else if (count > 1)
        rc = error_set(err, -EINVAL, "%zu jobs are running; choose one with --job: %s%s", count,
                       buffer_string(&names), count > MAX_NAMED_JOBS ? ", ..." : "");
    buffer_free(&names);
    return rc;
}

static void send_progress(struct rpc_peer *peer, struct run *run)
{
    Ct__CaptureProgress progress = CT__CAPTURE_PROGRESS__INIT;

    progress.job = run->source.job;
    progress.number = run->captures.number;
    progress.phase = run->captures.phase;
    progress.nodes = run->captures.nodes;
    progress.timeline = run->captures.timeline.text;
    progress.lines = (char *)buffer_string(&run->captures.lines);
    rpc_peer_send(peer, &progress);
}

static int start_capture(const struct intake *intake, struct rpc_peer *peer,
                         const Ct__CaptureOrder *order, struct error *err)
{
    struct run *run = NULL;
    int rc = find_running(intake, order->job, &run, err);

    if (rc == 0 && (rc = captures_order(run, order, err)) == 0)
        send_progress(peer, run);
    return rc;
}

static int follow_capture(const struct intake *intake, struct rpc_peer *peer,
                          const Ct__CaptureQuery *query, struct error *err)
{
    struct run *run = NULL;
    int rc = find_running(intake, query->job, &run, err);

    if (rc < 0 || (rc = captures_follow(&run->captures, query->number, err)) < 0)
        return rc;
    send_progress(peer, run);
    if (query->is_last)
        captures_release(&run->captures);
    return 0;
}

static int find_timeline(const struct intake *intake, const char *job, struct path *out,
                         struct error *err)
{
    if (!run_is_job_name(job))
        return error_set(err, -EINVAL, "that is no job's name");
    for (size_t i = intake->runs.count; i-- > 0;) {
        const struct run *run = intake->runs.items[i];

        if (strcmp(job, run->source.job) != 0)
            continue;
        *out = run->outputs.timeline;
        if (!run->is_loading && run->stage == CT__STAGE__STAGE_FINISHED)
            return 0;
        return error_set(err, -EBUSY,
                         "job %s has not finished; 'collector capture' gives a part of it now",
                         job);
    }
    *out =
        intake->archive ? archive_timeline(intake->archive->directory, job) : path_format("%s", "");
    return 0;
}

static int send_chunk(struct rpc_peer *peer, int fd, uint64_t offset, struct error *err)
{
    Ct__Chunk chunk = CT__CHUNK__INIT;
    struct buffer bytes = {0};
    struct stat status;

    if (!buffer_reserve(&bytes, CHUNK_BYTES))
        return error_no_memory(err);
    ssize_t got = fstat(fd, &status) < 0
                      ? -1
                      : file_read_at(fd, bytes.data, CHUNK_BYTES,
                                     (int64_t)MIN(offset, (uint64_t)status.st_size));
    int rc = got < 0 ? error_system(err, "it cannot read the timeline") : 0;

    if (got >= 0) {
        chunk.size = (uint64_t)status.st_size;
        chunk.version = hash_pair(status.st_ino, (uint64_t)clock_timespec_ns(status.st_mtim));
        chunk.data = (ProtobufCBinaryData){(size_t)got, (uint8_t *)bytes.data};
        rpc_peer_send(peer, &chunk);
    }
    buffer_free(&bytes);
    return rc;
}

static int fetch(const struct intake *intake, struct rpc_peer *peer,
                 const Ct__FetchRequest *request, struct error *err)
{
    struct run *run = NULL;
    struct path path;
    int rc = request->capture ? find_running(intake, request->job, &run, err)
                              : find_timeline(intake, request->job, &path, err);

    if (rc < 0 || (run && (rc = captures_follow(&run->captures, request->capture, err)) < 0))
        return rc;
    int fd = open(run ? run->captures.timeline.text : path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        return error_set(err, -EINVAL,
                         "it has no timeline of %s; 'collector status' lists the jobs",
                         request->job);
    rc = send_chunk(peer, fd, request->offset, err);
    close(fd);
    return rc;
}

static int tell_status(const struct intake *intake, struct rpc_peer *peer,
                       const Ct__StatusRequest *request, struct error *err)
{
    Ct__StatusReply reply = CT__STATUS_REPLY__INIT;
    struct buffer json = {0};
    int rc = check_name(request->job, err);

    if (rc == 0 && !request->is_brief)
        rc = status_describe(intake, request->job, &json, err);
    reply.json = (char *)buffer_string(&json);
    if (rc == 0)
        rpc_peer_send(peer, &reply);
    buffer_free(&json);
    return rc;
}

#define DEFINE_HANDLER(name, descriptor, answer)                                     \
    int name(void *context, struct rpc_peer *peer, const struct buffer *message,     \
             struct error *err)                                                      \
    {                                                                                \
        void *request = message_unpack(&(descriptor), message->data, message->size); \
        int rc = request ? answer(context, peer, request, err)                       \
                         : error_set(err, -EINVAL, "the request is malformed");      \
        message_free(request);                                                       \
        return rc;                                                                   \
    }

DEFINE_HANDLER(control_start_capture, ct__capture_order__descriptor, start_capture)
DEFINE_HANDLER(control_follow_capture, ct__capture_query__descriptor, follow_capture)
DEFINE_HANDLER(control_fetch, ct__fetch_request__descriptor, fetch)
DEFINE_HANDLER(control_status, ct__status_request__descriptor, tell_status)
