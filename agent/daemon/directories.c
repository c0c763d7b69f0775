#include "agent/daemon/directories.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/launch/injection.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/process/descriptor.h"
#include "base/text.h"

#define ALIVE_FILE "jobs/.alive"
#define STUCK_AFTER_NS (30 * NS_PER_S)

/* A health check holds the lock for an instant. */
#define LOCK_WAIT_NS NS_PER_S

/* The hooks' path relative to the probe, both where it is installed and where pods see it. */
#define HOOKS_PARENT "clustertrace"
#define HOOKS HOOKS_PARENT "/python"

/* Creates a directory, or checks an existing one. A directory of root's is accepted unchanged by a
 * daemon that runs as another user, since that is how a sidecar's emptyDir looks. */
static int claim_directory(const char *path, mode_t mode, struct error *err)
{
    struct stat status;

    if ((mkdir(path, mode) < 0 && errno != EEXIST) || lstat(path, &status) < 0)
        return error_system(err, "cannot create %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, -ENOTDIR, "%s is a file or a link, not a directory; remove it", path);
    if (status.st_uid == geteuid())
        return chmod(path, mode) < 0 ? error_system(err, "cannot set the mode of %s", path) : 0;
    if (status.st_uid == 0)
        return 0;
    return error_set(err, -EPERM,
                     "%s belongs to user %u, who could read or alter the traced jobs; remove it, "
                     "or give another --dir",
                     path, status.st_uid);
}

static int lock_alive_file(const char *directory, struct error *err)
{
    struct path path = path_format("%s/" ALIVE_FILE, directory);
    int fd = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_system(err, "cannot create %s", path.text);
    if (file_lock_within(fd, LOCK_WAIT_NS) == 0)
        return ftruncate(fd, 0) < 0 ? error_system(err, "cannot write %s", path.text) : fd;
    close(fd);
    return error_set(err, -EBUSY, "another daemon serves %s; stop it, or give another --dir",
                     directory);
}

int daemon_dirs_open(struct daemon_dirs *home, const char *directory, struct error *err)
{
    *home =
        (struct daemon_dirs){path_format("%s/probe", directory), path_format("%s/pods", directory),
                             path_format("%s/jobs", directory), -1};
    /* Others may write to the home only once its parts exist. */
    int rc = file_exists(home->jobs.text) ? 0 : claim_directory(directory, 0755, err);

    if (rc == 0)
        rc = claim_directory(home->probe.text, 0755, err);
    if (rc == 0)
        rc = claim_directory(home->pods.text, 0700, err);
    if (rc == 0)
        rc = claim_directory(home->jobs.text, 0700, err);
    if (rc == 0)
        rc = claim_directory(directory, DAEMON_POD_MODE, err);
    if (rc == 0 && (home->alive = lock_alive_file(directory, err)) < 0)
        rc = home->alive;
    return rc;
}

static int provide_file(const char *from, const char *to, struct error *err)
{
    struct buffer wanted = {0}, present = {0};
    int rc = descriptor_read_and_close(open(from, O_RDONLY | O_CLOEXEC), SIZE_MAX, &wanted);

    if (rc < 0)
        error_format(err, "cannot read %s: %s", from, strerror(-rc));
    else if (descriptor_read_and_close(open(to, O_RDONLY | O_CLOEXEC), SIZE_MAX, &present) < 0 ||
             present.size != wanted.size || memcmp(present.data, wanted.data, wanted.size) != 0)
        rc = file_replace(to, wanted.data, wanted.size, 0644, err);
    buffer_free(&wanted);
    buffer_free(&present);
    return rc;
}

static int provide_tree(const char *from, const char *to, struct error *err)
{
    DIR *listing = opendir(from);

    if (!listing)
        return errno == ENOTDIR ? provide_file(from, to, err)
                                : error_system(err, "cannot read %s", from);
    int rc = claim_directory(to, 0755, err);

    for (const struct dirent *entry; rc == 0 && (entry = readdir(listing));) {
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, "__pycache__") != 0)
            rc = provide_tree(path_format("%s/%s", from, entry->d_name).text,
                              path_format("%s/%s", to, entry->d_name).text, err);
    }
    closedir(listing);
    return rc;
}

int daemon_dirs_provide_probe(const struct daemon_dirs *home, struct error *err)
{
    struct injection installed = {0};
    struct statvfs volume;
    const char *to = home->probe.text;
    int rc = injection_find_probe(&installed, err);

    if (rc < 0)
        return rc;
    if (statvfs(to, &volume) == 0 && (volume.f_flag & ST_NOEXEC))
        log_warning("%s is mounted noexec, so pods may be unable to load the probe from it; give "
                    "--dir a directory on another tmpfs",
                    to);
    rc = provide_file(installed.probe.text,
                      path_format("%s/%s", to, path_last_part(installed.probe.text)).text, err);

    struct path hooks = path_format("%s/" HOOKS, path_directory(installed.probe.text).text);
    if (rc < 0 || !file_exists(hooks.text))
        return rc;
    rc = claim_directory(path_format("%s/" HOOKS_PARENT, to).text, 0755, err);
    return rc < 0 ? rc : provide_tree(hooks.text, path_format("%s/" HOOKS, to).text, err);
}

bool daemon_dirs_is_whole(const struct daemon_dirs *home)
{
    struct stat status;

    return fstat(home->alive, &status) == 0 && status.st_nlink;
}

void daemon_dirs_note_alive(const struct daemon_dirs *home)
{
    int64_t now_ns = clock_now_ns();

    /* If this fails, so does the health check, which is its one reader. */
    if (lseek(home->alive, 0, SEEK_SET) == 0)
        file_write_all(home->alive, &now_ns, sizeof(now_ns));
}

int daemon_dirs_check(const char *directory, struct error *err)
{
    int fd = open(path_format("%s/" ALIVE_FILE, directory).text, O_RDONLY | O_CLOEXEC), rc = 0;
    int64_t alive_ns;

    if (fd < 0 && errno != ENOENT)
        return error_system(err, "cannot check the daemon of %s", directory);
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0)
        rc = error_set(err, -ESRCH, "no daemon serves %s", directory);
    else if (file_read_at(fd, &alive_ns, sizeof(alive_ns), 0) != sizeof(alive_ns))
        rc = error_set(err, -EAGAIN, "the daemon of %s is still starting", directory);
    else if (clock_now_ns() - alive_ns > STUCK_AFTER_NS)
        rc = error_set(err, -ETIMEDOUT, "the daemon of %s has been stuck for %s; restart it",
                       directory, text_duration((double)(clock_now_ns() - alive_ns)).text);
    descriptor_close(&fd);
    return rc;
}
