/* Paths, whole reads and writes, and files that appear complete or not at all. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Returned by value. One that does not fit is left empty, so that using it fails. */
struct path {
    char text[PATH_MAX];
};

struct path path_format(const char *format, ...) PRINTF_LIKE(1);
struct path path_directory(const char *path);
struct path path_absolute(const char *path);
struct path path_nearest_existing(const char *path);
const char *path_last_part(const char *path);

/* Relative to the working directory if it lies below it. Points into `path`. */
const char *path_shortened(const char *path);

struct path path_of_program(void);

/* `relative`, seen from the directory of the running program. */
struct path path_beside_program(const char *relative);

/* TMPDIR, or else a directory that is usually on a disk. */
const char *path_temporary_directory(void);

bool file_exists(const char *path);

/* Whether a process holds an exclusive flock on it. */
bool file_is_locked(const char *path);

/* Takes an exclusive flock. Returns -1 with errno, which is ETIMEDOUT if another kept it. */
int file_lock_within(int fd, int64_t wait_ns);

/* These retry after signals and short transfers. They return -errno, with errno set too. */
int file_write_all(int fd, const void *bytes, size_t size_bytes);
ssize_t file_read_at(int fd, void *bytes, size_t size_bytes, int64_t offset);

/* Reads the start of a file as a C string. */
int file_read_text(const char *path, char *text, size_t capacity);

/* Fails unless a regular file can be created, or replaced, at `path`. */
int file_check_writable(const char *path, struct error *err);

/* A temporary file that is gone once it is closed. Returns its descriptor, or -1 with errno. */
int file_open_unnamed(const char *directory);

/* Removes a directory that holds only files. */
void file_remove_directory(const char *path);

/* Lets this process, and those it starts from now on, open as many files as they may. */
void file_raise_open_limit(void);

/* Makes the creation or renaming of `path` durable. */
void file_sync_parent(const char *path);

struct draft;

/* Runs just before a complete draft gets its name. It may move away what is there, or refuse. */
typedef int draft_way_maker(const struct draft *draft, struct error *err);

/* A file written under a temporary name beside its final one. A final name that is a device, a
 * pipe or a descriptor such as /dev/stdout is written directly. */
struct draft {
    int fd;
    struct path temporary;
    struct path final;
    draft_way_maker *before_rename; /* or NULL */
};

/* Applies to every draft that is opened for exactly this path from now on. A process guards one
 * path, its output. Call it while no other thread opens a draft. */
void draft_guard(const char *path, draft_way_maker *before_rename);

int draft_open(struct draft *draft, const char *path, mode_t mode, struct error *err);
int draft_write(struct draft *draft, const void *bytes, size_t size_bytes, struct error *err);

/* Closes the draft. If `rc` is 0 the file gets its name, else it is removed and `rc` returned. */
int draft_close(struct draft *draft, int rc, struct error *err);

int file_replace(const char *path, const void *bytes, size_t size_bytes, mode_t mode,
                 struct error *err);

#endif
