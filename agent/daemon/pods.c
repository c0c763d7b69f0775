#include "agent/daemon/pods.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/daemon/directories.h"
#include "agent/probe/ring.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process/descriptor.h"
#include "base/text.h"

/* A full scan finds the rings that had to wait, and covers directories that got no inotify
 * watch. */
#define SWEEP_EVERY_NS NS_PER_S

/* Most directories belong to pods that have gone. After this long without a change, only a
 * directory's mtime is checked, and its inotify watch is released, since the kubelet shares the
 * same limit. */
#define DORMANT_AFTER_NS (3600 * NS_PER_S)

/* These keep one pod from taking all of the daemon's time, or flooding its log. */
#define ENTRIES_PER_LOOK 1024
#define WARN_EVERY_NS (60 * NS_PER_S)

struct pod {
    char name[NAME_MAX + 1];
    int watch; /* not above 0 if there is none */
    bool changed, listed;
    bool is_clear; /* the last look left no ring waiting */
    int64_t warned_ns;
};

void daemon_pods_start(struct daemon_pods *pods)
{
    pods->changes = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (pods->changes < 0 || inotify_add_watch(pods->changes, pods->directory, IN_CREATE) < 0)
        log_warning("cannot watch %s (%s), so a new process waits up to a second for its agent; "
                    "raise the limits in /proc/sys/fs/inotify",
                    pods->directory, strerror(errno));
}

void daemon_pods_free(struct daemon_pods *pods)
{
    map_free_with_values(&pods->known);
    descriptor_close(&pods->changes);
}

/* Opening a device or a FIFO has effects, so the file is looked at through O_PATH first. */
static int open_regular(int at, const char *name, struct error *err)
{
    int handle = openat(at, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), fd;
    struct stat status;

    if (handle < 0)
        return error_system(err, "cannot open it");
    if (fstat(handle, &status) < 0 || !S_ISREG(status.st_mode))
        fd = error_set(err, -EBADMSG, "it is not a regular file");
    else if ((fd = open(path_format("/proc/self/fd/%d", handle).text,
                        O_RDWR | O_NONBLOCK | O_CLOEXEC)) < 0)
        fd = error_set(err, -EAGAIN, "cannot open it: %s%s", strerror(errno),
                       errno == EACCES ? "; run the daemon as root or as the job's user" : "");
    close(handle);
    return fd;
}

static void take_ring(struct daemon_pods *pods, struct pod *pod, int at, const char *name)
{
    struct error err;
    int fd = open_regular(at, name, &err);
    int rc = fd < 0 ? fd : daemon_jobs_take_ring(pods->jobs, hash_string(pod->name), fd, &err);

    descriptor_close(&fd);
    if (rc == -EAGAIN)
        pod->is_clear = false;
    else
        unlinkat(at, name, 0);
    if (rc == 0 || (pod->warned_ns && clock_now_ns() - pod->warned_ns < WARN_EVERY_NS))
        return;
    pod->warned_ns = clock_now_ns();
    log_warning("pod %s: %s %s: %s", pod->name, name, rc == -EAGAIN ? "has to wait" : "is refused",
                err.message);
}

static struct path path_of(const struct daemon_pods *pods, const struct pod *pod)
{
    return path_format("%s/%s", pods->directory, pod->name);
}

static void look_into(struct daemon_pods *pods, struct pod *pod)
{
    int fd = open(path_of(pods, pod).text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    const struct dirent *entry;

    pod->changed = false;
    pod->is_clear = listing;
    if (!listing) {
        descriptor_close(&fd);
        return;
    }
    for (int i = 0; i < ENTRIES_PER_LOOK && (entry = readdir(listing)); i++) {
        if (text_ends_with(entry->d_name, RING_SUFFIX))
            take_ring(pods, pod, fd, entry->d_name);
    }
    closedir(listing);
}

/* The time since the directory last changed. Each new ring updates its mtime. */
static int64_t unused_ns(const struct stat *status)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    /* A pod that owns its directory can give it any time. */
    return (now.tv_sec - CLAMP(status->st_mtime, 0, now.tv_sec)) * NS_PER_S;
}

static void sweep_pod(struct daemon_pods *pods, const char *name, const struct stat *status)
{
    struct pod *pod = map_find_or_add(&pods->known, hash_string(name), sizeof(*pod));

    if (!pod)
        return;
    text_copy(pod->name, sizeof(pod->name), name);
    pod->listed = true;
    bool is_dormant = unused_ns(status) >= DORMANT_AFTER_NS;

    /* If the pod started before the first daemon, the kubelet created this directory for root
     * only. */
    if ((status->st_mode & 07777) != DAEMON_POD_MODE && status->st_uid == geteuid())
        chmod(path_of(pods, pod).text, DAEMON_POD_MODE);
    if (is_dormant && pod->watch > 0)
        inotify_rm_watch(pods->changes, pod->watch);
    else if (!is_dormant && pod->watch <= 0)
        pod->watch =
            inotify_add_watch(pods->changes, path_of(pods, pod).text, IN_MOVED_TO | IN_DONT_FOLLOW);
    if (!is_dormant || !pod->is_clear)
        look_into(pods, pod);
    /* The daemon is never told that a pod has gone, so it goes by age. */
    else if (unused_ns(status) >= pods->forget_ns)
        file_remove_directory(path_of(pods, pod).text);
}

static void drop_unlisted(struct daemon_pods *pods)
{
    ARRAY(uint64_t) gone = {0};

    MAP_EACH (slot, &pods->known) {
        struct pod *pod = slot->pointer;

        if (!pod->listed && ARRAY_PUSH(gone, slot->key))
            free(pod);
        else
            pod->listed = false;
    }
    for (size_t i = 0; i < gone.count; i++)
        map_delete(&pods->known, gone.items[i]);
    free(gone.items);
}

void daemon_pods_sweep(struct daemon_pods *pods)
{
    DIR *listing = opendir(pods->directory);
    struct stat status;

    if (!listing)
        return;
    for (const char *name; (name = directory_next(listing));) {
        if (name[0] != '.' && fstatat(dirfd(listing), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(status.st_mode))
            sweep_pod(pods, name, &status);
    }
    drop_unlisted(pods);
    pods->swept_ns = clock_now_ns();
}

/* Marks a pod as changed. Returns false if the event belongs to no known pod, which means a new pod
 * or an overflow of the queue. */
static bool note_change(struct daemon_pods *pods, const struct inotify_event *event)
{
    MAP_EACH (slot, &pods->known) {
        struct pod *pod = slot->pointer;

        if (pod->watch <= 0 || pod->watch != event->wd)
            continue;
        pod->changed = true;
        if (event->mask & IN_IGNORED)
            pod->watch = 0;
        return true;
    }
    return false;
}

void daemon_pods_serve(struct daemon_pods *pods)
{
    _Alignas(struct inotify_event) char events[16384];
    ssize_t size = read(pods->changes, events, sizeof(events));
    bool sweep = clock_now_ns() - pods->swept_ns >= SWEEP_EVERY_NS;

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(events + at);

        sweep |= !note_change(pods, event);
        at += (ssize_t)(sizeof(*event) + event->len);
    }
    if (sweep) {
        daemon_pods_sweep(pods);
        return;
    }
    MAP_EACH (slot, &pods->known) {
        if (((struct pod *)slot->pointer)->changed)
            look_into(pods, slot->pointer);
    }
}
