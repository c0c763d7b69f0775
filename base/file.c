#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list args;

    va_start(args, format);
    int size = vsnprintf(path.text, sizeof(path.text), format, args);
    va_end(args);
    if (size < 0 || (size_t)size >= sizeof(path.text))
        path.text[0] = '\0';
    return path;
}

struct path path_directory(const char *path)
{
    const char *slash = strrchr(path, '/');

    if (!slash)
        return path_format(".");
    return path_format("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

struct path path_absolute(const char *path)
{
    char here[PATH_MAX];

    if (path[0] == '/' || !getcwd(here, sizeof(here)))
        return path_format("%s", path);
    if (!strcmp(path, "."))
        return path_format("%s", here);
    return path_format("%s/%s", strcmp(here, "/") ? here : "", path);
}

struct path path_nearest_existing(const char *path)
{
    struct path at = path_format("%s", path);

    while (!file_exists(at.text)) {
        struct path parent = path_directory(at.text);

        if (!strcmp(parent.text, at.text))
            break;
        at = parent;
    }
    return at;
}

const char *path_last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_shortened(const char *path)
{
    struct path here = path_absolute(".");
    size_t size = strlen(here.text);

    /* A name that starts with a dash would be taken for an option. */
    if (!strncmp(path, here.text, size) && path[size] == '/' && path[size + 1] != '-')
        return path + size + 1;
    return path;
}

struct path path_of_program(void)
{
    struct path program = {""};

    if (readlink("/proc/self/exe", program.text, sizeof(program.text) - 1) < 0)
        program.text[0] = '\0';
    return program;
}

struct path path_beside_program(const char *relative)
{
    return path_format("%s/%s", path_directory(path_of_program().text).text, relative);
}

const char *path_temporary_directory(void)
{
    const char *given = getenv("TMPDIR");

    if (given && access(given, W_OK | X_OK) == 0)
        return given;
    return access("/var/tmp", W_OK | X_OK) == 0 ? "/var/tmp" : "/tmp";
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

int file_write_all(int fd, const void *bytes, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t written = write(fd, (const char *)bytes + done, size_bytes - done);

        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return error_from_errno();
    }
    return 0;
}

ssize_t file_read_at(int fd, void *bytes, size_t size_bytes, int64_t offset)
{
    size_t done = 0;

    while (done < size_bytes) {
        ssize_t got = pread(fd, (char *)bytes + done, size_bytes - done, offset + (off_t)done);

        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            break;
        else if (errno != EINTR)
            return error_from_errno();
    }
    return (ssize_t)done;
}

int file_read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    text[0] = '\0';
    if (fd < 0)
        return error_from_errno();
    ssize_t size = file_read_at(fd, text, capacity - 1, 0);

    close(fd);
    if (size < 0)
        return (int)size;
    text[size] = '\0';
    return 0;
}

/* Whether to write to the path directly. A path such as /dev/stdout counts even if it leads to a
 * regular file, to which the shell may be appending. */
static bool is_stream(const char *path)
{
    struct stat status;

    if (text_after(path, "/dev/std") || text_after(path, "/dev/fd/") ||
        text_after(path, "/proc/self/fd/"))
        return file_exists(path);
    return stat(path, &status) == 0 && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode));
}

int file_check_writable(const char *path, struct error *err)
{
    struct atomic_file file;
    struct stat status;

    if (!*path)
        return error_set(err, -EINVAL, "the output's name is empty; name a file");
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, -EISDIR, "cannot write %s: it is a directory; name a file", path);
    if (is_stream(path))
        return 0;
    int rc = atomic_file_open(&file, path, 0600, err);

    if (rc == 0)
        atomic_file_close(&file, -ECANCELED, err);
    return rc;
}

int file_open_unnamed(const char *directory)
{
    struct path path = path_format("%s/.clustertrace-XXXXXX", directory);
    int fd = mkostemp(path.text, O_CLOEXEC);

    if (fd >= 0)
        unlink(path.text);
    return fd;
}

bool file_is_locked(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    bool locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;

    if (fd >= 0)
        close(fd);
    return locked;
}

int file_lock_within(int fd, int64_t wait_ns)
{
    int64_t deadline_ns = clock_now_ns() + wait_ns;
    int rc;

    while ((rc = flock(fd, LOCK_EX | LOCK_NB)) < 0 && errno == EWOULDBLOCK) {
        if (clock_now_ns() > deadline_ns) {
            errno = ETIMEDOUT;
            break;
        }
        clock_sleep_ns(NS_PER_MS);
    }
    return rc;
}

void file_remove_directory(const char *path)
{
    DIR *directory = opendir(path);

    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
    rmdir(path);
}

void file_raise_open_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

void file_sync_parent(const char *path)
{
    int fd = open(path_directory(path).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

static struct {
    struct path path;
    atomic_file_hook *before_rename;
} guard;

void atomic_file_guard(const char *path, atomic_file_hook *before_rename)
{
    guard.path = path_format("%s", path);
    guard.before_rename = before_rename;
}

int atomic_file_open(struct atomic_file *file, const char *path, mode_t mode, struct error *err)
{
    file->before_rename = strcmp(path, guard.path.text) ? NULL : guard.before_rename;
    file->final = path_format("%s", path);
    if (is_stream(path)) {
        file->temporary.text[0] = '\0';
        file->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    } else {
        /* If the path is a symbolic link, replace its target. */
        if (!realpath(path, file->final.text))
            file->final = path_format("%s", path);
        file->temporary =
            path_format("%s/.clustertrace-%016llx.tmp", path_directory(file->final.text).text,
                        (unsigned long long)hash_random());
        file->fd = open(file->temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    }
    if (file->fd >= 0)
        return 0;
    int rc = error_system(err, "cannot write %s", path);
    return error_set(err, rc, "%s; choose a file in an existing directory that you can write to",
                     err->message);
}

int atomic_file_write(struct atomic_file *file, const void *bytes, size_t size_bytes,
                      struct error *err)
{
    if (file_write_all(file->fd, bytes, size_bytes) < 0)
        return error_system(err, "cannot write %s", file->final.text);
    return 0;
}

int atomic_file_close(struct atomic_file *file, int rc, struct error *err)
{
    if (close(file->fd) < 0 && rc == 0)
        rc = error_system(err, "cannot write %s", file->final.text);
    file->fd = -1;
    if (!file->temporary.text[0])
        return rc;
    if (rc == 0 && file->before_rename)
        rc = file->before_rename(file, err);
    if (rc == 0 && rename(file->temporary.text, file->final.text) < 0)
        rc = error_system(err, "cannot write %s", file->final.text);
    if (rc < 0)
        unlink(file->temporary.text);
    return rc;
}

int file_replace(const char *path, const void *bytes, size_t size_bytes, mode_t mode,
                 struct error *err)
{
    struct atomic_file file;
    int rc = atomic_file_open(&file, path, mode, err);

    return rc < 0 ? rc
                  : atomic_file_close(&file, atomic_file_write(&file, bytes, size_bytes, err), err);
}
