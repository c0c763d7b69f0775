#include "agent/daemon/jobs.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/probe/ring.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process/descriptor.h"
#include "base/text.h"

#define COUNT_EVERY_NS (100 * NS_PER_MS)

/* A node agent that keeps dying is started no more often than this. */
#define JOIN_EVERY_NS NS_PER_S

struct daemon_job {
    char name[JOB_NAME_BYTES];
    uint64_t pod; /* the pod whose ring started the job */
    struct launch_report report;
    struct path parent, rings;
    int agent; /* -1 while there is none */
    size_t ring_count;
    int64_t joined_ns, counted_ns, active_ns;
};

/* Validates a job's name, which comes from an untrusted pod and becomes a directory's name. */
static bool is_job_name(const char *name)
{
    size_t size = strnlen(name, JOB_NAME_BYTES);

    for (size_t i = 0; i < size; i++) {
        if (!isascii(name[i]) || !(isalnum(name[i]) || strchr("._-", name[i])))
            return false;
    }
    return size && size < JOB_NAME_BYTES && name[0] != '.';
}

void daemon_jobs_free(struct daemon_jobs *jobs)
{
    for (size_t i = 0; i < jobs->all.count; i++) {
        descriptor_close(&jobs->all.items[i]->agent);
        free(jobs->all.items[i]);
    }
    free(jobs->all.items);
}

/* Returns how many rings the directory had. With `move_to` they go there. */
static size_t list_rings(const char *directory, const char *move_to)
{
    DIR *listing = opendir(directory);
    size_t count = 0;

    for (const char *name; (name = directory_next(listing));) {
        if (!text_ends_with(name, RING_SUFFIX))
            continue;
        count++;
        if (move_to)
            renameat(dirfd(listing), name, AT_FDCWD, path_format("%s/%s", move_to, name).text);
    }
    return count;
}

/* Moves rings from the job's older agent directories into the current one. The directory's name
 * depends on the clock's identity, which changes with the host name. */
static void gather_stray_rings(const struct daemon_job *job)
{
    DIR *listing = opendir(job->parent.text);

    for (const char *name; (name = directory_next(listing));) {
        struct path other = path_format("%s/%s", job->parent.text, name);

        if (name[0] == '.' || !strcmp(other.text, job->rings.text))
            continue;
        list_rings(other.text, job->rings.text);
        file_remove_directory(other.text);
    }
}

static void send_report(const struct daemon_job *job)
{
    send(job->agent, &job->report, sizeof(job->report), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void report_end(struct daemon_job *job)
{
    job->report.ended = true;
    send_report(job);
}

static int join(struct daemon_job *job, struct error *err)
{
    descriptor_close(&job->agent);
    job->report.ended = false;
    job->joined_ns = job->active_ns = clock_now_ns();
    if (mkdir(job->parent.text, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", job->parent.text);

    int journal = -1;
    int fd = rendezvous_join(job->parent.text, job->name, 0, &job->rings, &journal, err);

    descriptor_close(&journal);
    if (fd < 0)
        return fd;
    job->agent = fd;
    gather_stray_rings(job);
    send_report(job);
    return 0;
}

/* The launch id must survive a restart of the daemon, or the collector would wait for the old one
 * to end. Two sidecars on one host get different ids, since their directories differ. */
static uint64_t launch_id(const struct daemon_jobs *jobs, const char *name)
{
    char host[HOST_NAME_BYTES];
    struct stat status = {0};

    clock_host_name(host);
    stat(jobs->directory, &status);
    return hash_pair(hash_pair(hash_string(name), hash_string(host)),
                     hash_pair(status.st_dev, status.st_ino));
}

static struct daemon_job *add_job(struct daemon_jobs *jobs, const char *name, uint64_t pod)
{
    struct daemon_job *job = calloc(1, sizeof(*job));

    if (!job || !ARRAY_PUSH(jobs->all, job)) {
        free(job);
        return NULL;
    }
    text_copy(job->name, sizeof(job->name), name);
    job->pod = pod;
    job->parent = path_format("%s/%s", jobs->directory, name);
    job->agent = -1;
    job->report = (struct launch_report){.id = launch_id(jobs, name),
                                         .pid = getpid(),
                                         .is_daemon = true,
                                         .is_launcher = true,
                                         .wants_samples = jobs->wants_samples,
                                         .destination = *jobs->destination};
    return job;
}

void daemon_jobs_resume(struct daemon_jobs *jobs)
{
    DIR *listing = opendir(jobs->directory);

    for (const char *name; (name = directory_next(listing));) {
        if (is_job_name(name) && add_job(jobs, name, 0))
            log_progress("job %s: resumed", name);
    }
}

static int read_header(int ring, struct ring_header *header, struct error *err)
{
    if (file_read_at(ring, header, sizeof(*header), 0) != sizeof(*header) ||
        header->magic != RING_MAGIC)
        return error_set(err, -EBADMSG, "it is not a ring");
    if (header->version != RING_VERSION)
        return error_set(err, -ENOTSUP,
                         "it has ring version %u, not %d; restart the pod, so that it loads this "
                         "daemon's probe",
                         header->version, RING_VERSION);
    if (!is_job_name(header->job))
        return error_set(err, -EINVAL,
                         "its job has no usable name; set CLUSTERTRACE_JOB to letters, digits, "
                         "'.', '_' and '-', with no dot first");
    return 0;
}

static int find_or_add_job(struct daemon_jobs *jobs, uint64_t pod, const struct ring_header *header,
                           struct daemon_job **out, struct error *err)
{
    size_t of_pod = 0;

    for (size_t i = 0; i < jobs->all.count; i++) {
        *out = jobs->all.items[i];
        if (!strcmp((*out)->name, header->job))
            return 0;
        of_pod += (*out)->pod == pod;
    }
    if (of_pod >= DAEMON_JOBS_PER_POD)
        return error_set(err, -EAGAIN,
                         "the pod has %d jobs already; give its processes one CLUSTERTRACE_JOB",
                         DAEMON_JOBS_PER_POD);
    if (jobs->all.count >= (size_t)jobs->limit)
        return error_set(err, -EAGAIN, "this host has %zu job%s already; raise --max-jobs",
                         jobs->all.count, text_plural((int64_t)jobs->all.count));
    if (!(*out = add_job(jobs, header->job, pod)))
        return error_set(err, -EAGAIN, "out of memory");
    log_progress("job %s: began", header->job);
    return 0;
}

/* Links the ring through its descriptor, since the pod could swap the file under its name. The new
 * name derives from the inode, so a pod cannot choose it and a retry finds the first link. */
static int link_ring(struct daemon_job *job, int ring, uint64_t process, struct error *err)
{
    struct stat status;

    if (fstat(ring, &status) < 0)
        return error_system(err, "cannot read it");
    struct path name = path_format("%s/%016llx" RING_SUFFIX, job->rings.text,
                                   (unsigned long long)hash_pair(status.st_ino, process));

    if (linkat(AT_FDCWD, path_format("/proc/self/fd/%d", ring).text, AT_FDCWD, name.text,
               AT_SYMLINK_FOLLOW) < 0 &&
        errno != EEXIST) {
        error_format_errno(err, "cannot move it to %s", job->rings.text);
        return -EAGAIN;
    }
    job->ring_count++;
    job->active_ns = clock_now_ns();
    return 0;
}

int daemon_jobs_take_ring(struct daemon_jobs *jobs, uint64_t pod, int ring, struct error *err)
{
    struct ring_header header;
    struct daemon_job *job = NULL;
    int rc = read_header(ring, &header, err);

    if (rc < 0 || (rc = find_or_add_job(jobs, pod, &header, &job, err)) < 0)
        return rc;
    if (job->ring_count >= DAEMON_RINGS_PER_JOB)
        return error_set(err, -EAGAIN, "job %s has %d traced processes on this host already",
                         job->name, DAEMON_RINGS_PER_JOB);
    /* Join again after reporting an end, since that agent may remove its directory at any
     * moment. */
    if ((!job->joined_ns || job->report.ended) && join(job, err) < 0)
        return -EAGAIN;
    return link_ring(job, ring, header.process, err);
}

static void log_lines(const struct daemon_job *job, char *lines)
{
    for (const char *line; (line = strsep(&lines, "\n"));) {
        const char *bare = text_after(line, "clustertrace: ");

        if (*line)
            log_progress("job %s: %s", job->name, bare ? bare : line);
    }
}

/* Handles the node agent's notices. Returns true once it has finished with the job. */
static bool take_notices(struct daemon_job *job, bool stopping)
{
    struct notice notice;

    while (job->agent >= 0) {
        ssize_t size = recv(job->agent, &notice, sizeof(notice), MSG_DONTWAIT);

        if (size < 0 && errno == EAGAIN)
            break;
        if (size != sizeof(notice)) {
            if (!stopping)
                log_warning("job %s: its node agent has died, and will be restarted", job->name);
            descriptor_close(&job->agent);
            break;
        }
        notice.text[sizeof(notice.text) - 1] = '\0';
        if (notice.kind == NOTICE_RELEASE)
            return true;
        if (notice.kind == NOTICE_WARNING)
            log_warning("job %s: %s", job->name, notice.text);
        else if (notice.kind == NOTICE_LINES)
            log_lines(job, notice.text);
    }
    return false;
}

static void watch_for_end(const struct daemon_jobs *jobs, struct daemon_job *job, int64_t now_ns)
{
    if (job->report.ended || now_ns - job->counted_ns < COUNT_EVERY_NS)
        return;
    job->counted_ns = now_ns;
    job->ring_count = list_rings(job->rings.text, NULL);
    if (job->ring_count)
        job->active_ns = now_ns;
    else if (now_ns - job->active_ns >= jobs->linger_ns)
        report_end(job);
}

/* Returns whether the daemon is done with the job. */
static bool serve_job(const struct daemon_jobs *jobs, struct daemon_job *job)
{
    int64_t now_ns = clock_now_ns();
    struct error err;

    if (take_notices(job, jobs->stopping)) {
        rmdir(job->parent.text);
        log_progress("job %s: ended", job->name);
        return true;
    }
    if (jobs->stopping)
        return job->agent < 0;
    if (job->agent >= 0)
        watch_for_end(jobs, job, now_ns);
    else if ((!job->joined_ns || now_ns - job->joined_ns >= JOIN_EVERY_NS) && join(job, &err) < 0)
        log_warning("job %s: %s", job->name, err.message);
    return false;
}

void daemon_jobs_serve(struct daemon_jobs *jobs)
{
    size_t kept = 0;

    for (size_t i = 0; i < jobs->all.count; i++) {
        struct daemon_job *job = jobs->all.items[i];

        if (!serve_job(jobs, job)) {
            jobs->all.items[kept++] = job;
            continue;
        }
        descriptor_close(&job->agent);
        free(job);
    }
    jobs->all.count = kept;
}

void daemon_jobs_stop(struct daemon_jobs *jobs)
{
    jobs->stopping = true;
    for (size_t i = 0; i < jobs->all.count; i++) {
        struct daemon_job *job = jobs->all.items[i];

        if (job->agent < 0 || job->report.ended)
            continue;
        if (!rendezvous_is_in_use(job->rings.text)) {
            report_end(job);
            continue;
        }
        log_progress("job %s: still runs, and is left to the next daemon", job->name);
        shutdown(job->agent, SHUT_WR);
    }
}
