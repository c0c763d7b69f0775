#include "agent/meeting.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/launch_file.h"
#include "agent/probe/ring.h"
#include "base/child.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/shm_budget.h"
#include "base/text.h"
#include "store/leftovers.h"

#define SOCKET_NAME "agent"

#define LOCK_WAIT_NS (10 * NS_PER_S) /* others hold it for an instant, unless they are stuck */

const char *meeting_parent(void)
{
    return access("/dev/shm", W_OK | X_OK) == 0 ? "/dev/shm" : path_temporary_directory();
}

static struct path directory_for(const char *parent, const char *job)
{
    /* Containers can share /dev/shm without sharing a clock. */
    return path_format("%s/" SHM_DIRECTORY_PREFIX "%u-%s-%04x", parent ? parent : meeting_parent(),
                       geteuid(), job, (unsigned)clock_identity() & 0xffff);
}

/* Returns the directory, locked, or -EAGAIN if it was removed or renamed meanwhile. */
static int lock_directory(const char *path, struct error *err)
{
    struct stat status, named;

    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", path);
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

/* Through the descriptor, since a socket's path may have only 107 bytes. */
static struct sockaddr_un socket_address(int directory_fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
             directory_fd);
    return address;
}

static int connect_to_agent(int directory_fd)
{
    struct sockaddr_un address = socket_address(directory_fd);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    close(fd);
    return -1;
}

/* Through a process in between, so that the agent is no child of ours. */
static void spawn_agent(const char *job, const char *directory, int listener)
{
    struct path program = path_of_program();
    char *command[] = {program.text, NODE_AGENT_ARGUMENT, (char *)job, (char *)directory, NULL};
    pid_t between = fork();

    if (between == 0)
        _exit(child_start_detached(command, listener) < 0);
    if (between > 0)
        waitpid(between, NULL, 0);
}

/* The socket listens before the agent runs, so nobody has to wait for that. */
static int start_agent(const char *job, const char *directory, int directory_fd, struct error *err)
{
    struct sockaddr_un address = socket_address(directory_fd);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), fd = -1;

    unlinkat(directory_fd, SOCKET_NAME, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, SOMAXCONN) < 0 || (fd = connect_to_agent(directory_fd)) < 0)
        fd = error_system(err, "cannot create a socket in %s", directory);
    else
        spawn_agent(job, directory, listener);
    if (listener >= 0)
        close(listener);
    return fd;
}

bool meeting_is_attended(const char *directory)
{
    DIR *listing = opendir(directory);
    bool attended = false;

    for (const struct dirent *entry; listing && !attended && (entry = readdir(listing));) {
        if (text_ends_with(entry->d_name, LAUNCH_FILE_SUFFIX) ||
            text_ends_with(entry->d_name, RING_SUFFIX))
            attended = file_is_locked(path_format("%s/%s", directory, entry->d_name).text);
    }
    if (listing)
        closedir(listing);
    return attended;
}

/* What an earlier run under the same name has left is no part of this one. */
static bool set_aside_if_left(const char *directory)
{
    struct path aside = path_format("%s.%08x", directory, (unsigned)hash_random());

    if (!leftovers_detect(directory) || meeting_is_attended(directory) ||
        rename(directory, aside.text) < 0)
        return false;
    log_warning("an earlier run was killed with its agents; 'gpuagent --recover' saves and removes "
                "what it left in %s",
                aside.text);
    return true;
}

static int try_joining(const char *job, const char *directory, bool always_resumes,
                       struct error *err)
{
    int directory_fd = lock_directory(directory, err);

    if (directory_fd < 0)
        return directory_fd;
    int fd = connect_to_agent(directory_fd);

    if (fd < 0)
        fd = !always_resumes && set_aside_if_left(directory)
                 ? -EAGAIN
                 : start_agent(job, directory, directory_fd, err);
    flock(directory_fd, LOCK_UN);
    close(directory_fd);
    return fd;
}

int meeting_join(const char *parent, const char *job, struct path *directory, struct error *err)
{
    int fd;

    *directory = directory_for(parent, job);
    do
        fd = try_joining(job, directory->text, parent, err);
    while (fd == -EAGAIN);
    return fd;
}

bool meeting_dissolve(const char *directory, int listener, bool remove)
{
    struct error ignored;
    int fd = lock_directory(directory, &ignored);
    bool awaited = poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) > 0;

    if (!awaited && remove)
        file_remove_directory(directory);
    else if (!awaited)
        unlinkat(fd, SOCKET_NAME, 0);
    if (fd >= 0)
        close(fd);
    return !awaited;
}
