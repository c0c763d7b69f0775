/* Helpers for paths and files, and atomic files, which appear either complete or not at all. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* A path, returned by value. One that is too long is left empty, so that using it fails. */
struct path {
    char text[PATH_MAX];
};

struct path path_format(const char *format, ...) PRINTF_LIKE(1);
struct path path_directory(const char *path);
struct path path_absolute(const char *path);
/* The path itself if it exists, or else its nearest ancestor that does. */
struct path path_nearest_existing(const char *path);
const char *path_last_part(const char *path);

/* The path relative to the working directory if it lies below that, or else unchanged. The result
 * points into `path`. */
const char *path_shortened(const char *path);

struct path path_of_program(void);

/* Resolves `relative` against the directory of the running program. */
struct path path_beside_program(const char *relative);

/* TMPDIR if it is writable. Otherwise /var/tmp, which is usually on a disk, or else /tmp. */
const char *path_temporary_directory(void);

bool file_exists(const char *path);

/* Whether any process holds an exclusive flock on the file. */
bool file_is_locked(const char *path);

/* Takes an exclusive flock. Returns 0, or -1 with errno, which is ETIMEDOUT if another process held
 * the lock all the time. */
int file_lock_within(int fd, int64_t wait_ns);

/* These retry after signals and partial transfers. On failure they return -errno, and leave errno
 * set. A read returns its size, which is short only at the end of the file. */
int file_write_all(int fd, const void *bytes, size_t size_bytes);
ssize_t file_read_at(int fd, void *bytes, size_t size_bytes, int64_t offset);

/* Reads as much of a file as fits into `text`, as a C string. Returns 0 or -errno. */
int file_read_text(const char *path, char *text, size_t capacity);

/* Checks that an output file can be created or replaced at `path`, without changing what is
 * there. */
int file_check_writable(const char *path, struct error *err);

/* Creates a temporary file that disappears when it is closed. Returns its descriptor, or -1 with
 * errno. */
int file_open_unnamed(const char *directory);

/* Removes a directory and the files in it. It must have no subdirectories. */
void file_remove_directory(const char *path);

/* Raises the limit on open files to the hard limit, for this process and its future children. */
void file_raise_open_limit(void);

/* Syncs the parent directory, so that the creation or renaming of `path` survives a power cut. */
void file_sync_parent(const char *path);

struct atomic_file;

/* Runs just before a complete file is renamed to its final name. It may move an existing file out
 * of the way, or refuse by returning an error. */
typedef int atomic_file_hook(const struct atomic_file *file, struct error *err);

/* An atomic file: it is written under a temporary name in the same directory, and renamed when
 * complete. A device, a pipe or a descriptor such as /dev/stdout is written directly instead. */
struct atomic_file {
    int fd;
    struct path temporary;
    struct path final;
    atomic_file_hook *before_rename; /* or NULL */
};

/* Sets the hook for every atomic file that is opened for exactly this path from now on. A process
 * can guard only one path, its output. Call it while no other thread is opening an atomic file. */
void atomic_file_guard(const char *path, atomic_file_hook *before_rename);

int atomic_file_open(struct atomic_file *file, const char *path, mode_t mode, struct error *err);
int atomic_file_write(struct atomic_file *file, const void *bytes, size_t size_bytes,
                      struct error *err);

/* Closes the file. If `rc` is 0, renames it to its final name. Otherwise removes it and returns
 * `rc`. */
int atomic_file_close(struct atomic_file *file, int rc, struct error *err);

/* Writes a whole file atomically. */
int file_replace(const char *path, const void *bytes, size_t size_bytes, mode_t mode,
                 struct error *err);

#endif
