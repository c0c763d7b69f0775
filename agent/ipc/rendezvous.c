#include "agent/ipc/rendezvous.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/ipc/launch_file.h"
#include "agent/probe/ring.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/model/shm_budget.h"
#include "base/net/local_socket.h"
#include "base/process/child.h"
#include "base/process/descriptor.h"
#include "base/text.h"
#include "store/orphan_rings.h"

/* The last part of a directory's name, which tells runs of one name apart. */
#define RUN_FORMAT "%08x"
#define RUN_PATTERN "????????"

#define LOCK_WAIT_NS (10 * NS_PER_S) /* others hold it for an instant, unless they are stuck */

const char *rendezvous_parent(void)
{
    return access("/dev/shm", W_OK | X_OK) == 0 ? "/dev/shm" : path_temporary_directory();
}

static struct path directory_for(const char *parent, const char *job)
{
    uint64_t place = clock_identity();
    struct stat network;

    /* Containers can share /dev/shm without sharing a clock or a network namespace, and then need
     * separate agents. */
    if (!parent && stat("/proc/self/ns/net", &network) == 0)
        place = hash_pair(place, network.st_ino);
    return path_format("%s/" SHM_DIRECTORY_PREFIX "%u-%s-%04x",
                       parent ? parent : rendezvous_parent(), geteuid(), job,
                       (unsigned)place & 0xffff);
}

/* Opens and locks the directory. Returns its descriptor, or -EAGAIN if it was removed or renamed
 * meanwhile. */
static int lock_existing(const char *path, struct error *err)
{
    struct stat status, named;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), rc = 0;
    if (fd < 0)
        return errno == ENOENT ? -EAGAIN : error_system(err, "cannot open %s", path);

    if (fstat(fd, &status) < 0 || status.st_uid != geteuid() || (status.st_mode & 077))
        rc = error_set(err, -EPERM, "%s is not private to you; remove it", path);
    else if (file_lock_within(fd, LOCK_WAIT_NS) < 0)
        rc = error_system(err, "cannot lock %s", path);
    else if (stat(path, &named) < 0 || named.st_ino != status.st_ino)
        rc = -EAGAIN;
    if (rc == 0)
        return fd;
    close(fd);
    return rc;
}

static int lock_directory(const char *path, struct error *err)
{
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", path);
    return lock_existing(path, err);
}

bool rendezvous_restore(const char *directory)
{
    struct error ignored;
    int fd = lock_directory(directory, &ignored);
    bool is_private = fd >= 0;

    descriptor_close(&fd);
    return is_private;
}

/* The address includes the directory's device, since containers can share a network namespace
 * without sharing /dev/shm. */
static struct local_address address_of(const char *directory, int directory_fd)
{
    struct stat status = {0};

    fstat(directory_fd, &status);
    return local_socket_address(hash_pair(hash_string(directory), status.st_dev));
}

/* Returns the connected socket, or -ECONNREFUSED if no agent is listening. */
static int connect_to_agent(const char *directory, const struct local_address *local,
                            struct error *err)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), rc = 0;

    if (fd < 0 || connect(fd, (struct sockaddr *)&local->address, local->size_bytes) < 0)
        rc = error_system(err, "cannot reach the node agent of %s", directory);
    else if (!local_socket_peer_is_own_user(fd))
        rc = error_set(err, -EPERM,
                       "another user has the socket for %s; set another CLUSTERTRACE_JOB",
                       directory);
    if (rc < 0 && fd >= 0)
        close(fd);
    /* A full backlog gives EAGAIN, on which the caller would retry for ever. */
    if (rc == -EAGAIN)
        return -EBUSY;
    return rc < 0 ? rc : fd;
}

/* Forks twice, so that the agent is not our child. */
static void spawn_agent(const char *job, const char *directory, int listener, int journal)
{
    struct path program = path_of_program();
    char *command[] = {program.text, NODE_AGENT_ARGUMENT, (char *)job, (char *)directory, NULL};
    pid_t between = fork();

    if (between == 0)
        _exit(child_start_detached(command, listener, journal) < 0);
    if (between > 0)
        waitpid(between, NULL, 0);
}

/* Replaces *journal with the directory's journal, which is the newest. Creates one only if the
 * caller has none. */
static void find_journal(int directory_fd, int *journal)
{
    int named = openat(directory_fd, ORPHAN_RINGS_JOURNAL,
                       O_RDWR | O_CLOEXEC | (*journal < 0 ? O_CREAT : 0), 0600);

    if (named < 0)
        return;
    descriptor_close(journal);
    *journal = named;
}

/* The socket is listening before the agent starts, so no client has to wait for it. */
static int start_agent(const char *job, const char *directory, const struct local_address *local,
                       int journal, struct error *err)
{
    int listener = local_socket_bind(*local, SOCK_SEQPACKET | SOCK_NONBLOCK), fd;

    if (listener < 0 || listen(listener, SOMAXCONN) < 0)
        fd = error_system(err, "cannot create a socket for %s", directory);
    else if ((fd = connect_to_agent(directory, local, err)) >= 0)
        spawn_agent(job, directory, listener, journal);
    descriptor_close(&listener);
    return fd;
}

static bool has_locked_file(const char *directory, const char *suffix)
{
    DIR *listing = opendir(directory);
    bool in_use = false;

    for (const char *name; (name = directory_next(listing));) {
        if (!in_use && text_ends_with(name, suffix))
            in_use = file_is_locked(path_format("%s/%s", directory, name).text);
    }
    return in_use;
}

bool rendezvous_is_in_use(const char *directory)
{
    return has_locked_file(directory, LAUNCH_FILE_SUFFIX) ||
           has_locked_file(directory, RING_SUFFIX);
}

/* Renames a directory that a killed run of the same name has left, so that its events do not mix
 * with this run's, even if a stray process of it is still alive. */
static bool set_aside_if_left(const char *directory)
{
    struct path aside = path_format("%s.%08x", directory, (unsigned)hash_random());

    if (!orphan_rings_detect(directory) || has_locked_file(directory, LAUNCH_FILE_SUFFIX) ||
        rename(directory, aside.text) < 0)
        return false;
    log_warning("an earlier run was killed with its agents; 'gpuagent --recover' saves and removes "
                "what it left in %s",
                aside.text);
    return true;
}

static bool has_agent(const char *directory, int directory_fd)
{
    int fd = local_socket_bind(address_of(directory, directory_fd), SOCK_SEQPACKET);

    if (fd < 0)
        return true;
    close(fd);
    return false;
}

static void set_aside_earlier_runs(const char *prefix)
{
    struct error ignored;
    glob_t found = {0};

    glob(path_format("%s" RUN_PATTERN, prefix).text, GLOB_NOESCAPE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *directory = found.gl_pathv[i];
        int fd = rendezvous_is_in_use(directory) ? -1 : lock_existing(directory, &ignored);

        if (fd < 0)
            continue;
        if (!has_agent(directory, fd))
            set_aside_if_left(directory);
        close(fd);
    }
    globfree(&found);
}

static int try_joining(const char *job, const char *directory, bool always_resumes, int *journal,
                       struct error *err)
{
    int directory_fd = lock_directory(directory, err);

    if (directory_fd < 0)
        return directory_fd;
    struct local_address local = address_of(directory, directory_fd);
    int fd = connect_to_agent(directory, &local, err);

    if (fd == -ECONNREFUSED && !always_resumes && set_aside_if_left(directory)) {
        fd = -EAGAIN;
    } else if (fd == -ECONNREFUSED) {
        find_journal(directory_fd, journal);
        fd = start_agent(job, directory, &local, *journal, err);
    }
    flock(directory_fd, LOCK_UN);
    close(directory_fd);
    return fd;
}

int rendezvous_join(const char *parent, const char *job, uint64_t run, struct path *directory,
                    int *journal, struct error *err)
{
    int64_t deadline_ns = clock_now_ns() + LOCK_WAIT_NS;
    bool always_resumes = parent || *journal >= 0;
    int fd;

    *directory = directory_for(parent, job);
    if (!always_resumes)
        set_aside_earlier_runs(directory->text);
    if (!parent)
        *directory = path_format("%s" RUN_FORMAT, directory->text, (unsigned)run);
    /* EADDRINUSE: if the locked directory was removed, two gpuagents can start an agent at the same
     * moment. */
    while ((fd = try_joining(job, directory->text, always_resumes, journal, err)) == -EAGAIN ||
           (fd == -EADDRINUSE && clock_now_ns() < deadline_ns))
        clock_sleep_ns(NS_PER_MS);
    return fd;
}

bool rendezvous_close(const char *directory, int listener, bool remove)
{
    struct error ignored;
    int fd = lock_directory(directory, &ignored);
    bool awaited = poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) > 0;

    if (!awaited)
        close(listener);
    if (!awaited && remove)
        file_remove_directory(directory);
    descriptor_close(&fd);
    return !awaited;
}
