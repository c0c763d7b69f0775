#include "agent/meeting.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child.h"
#include "base/clock.h"

#define SOCKET_NAME "agent"

static struct path directory_for(const char *parent, const char *job)
{
    if (!parent)
        parent = access("/dev/shm", W_OK | X_OK) == 0 ? "/dev/shm" : path_temporary_directory();

    /* Containers can share /dev/shm without sharing a clock. */
    return path_format("%s/clustertrace-%u-%s-%04x", parent, geteuid(), job,
                       (unsigned)clock_identity() & 0xffff);
}

/* Returns the directory, locked, or -EAGAIN if an agent removed it meanwhile. */
static int lock_directory(const char *path, struct error *err)
{
    struct stat status;

    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", path);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), rc = 0;
    if (fd < 0)
        return errno == ENOENT ? -EAGAIN : error_system(err, "cannot open %s", path);

    if (fstat(fd, &status) < 0 || status.st_uid != geteuid() || (status.st_mode & 077))
        rc = error_set(err, -EPERM, "%s is not private to you; remove it", path);
    else if (flock(fd, LOCK_EX) < 0)
        rc = error_system(err, "cannot lock %s", path);
    else if (fstat(fd, &status) < 0 || !status.st_nlink)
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

int meeting_join(const char *parent, const char *job, struct path *directory, struct error *err)
{
    int directory_fd;

    *directory = directory_for(parent, job);
    do
        directory_fd = lock_directory(directory->text, err);
    while (directory_fd == -EAGAIN);
    if (directory_fd < 0)
        return directory_fd;

    int fd = connect_to_agent(directory_fd);
    if (fd < 0)
        fd = start_agent(job, directory->text, directory_fd, err);
    flock(directory_fd, LOCK_UN);
    close(directory_fd);
    return fd;
}

bool meeting_dissolve(const char *directory, int listener)
{
    struct error ignored;
    int fd = lock_directory(directory, &ignored);
    bool awaited = poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) > 0;

    if (!awaited)
        file_remove_directory(directory);
    if (fd >= 0)
        close(fd);
    return !awaited;
}
