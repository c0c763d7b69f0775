/* Small helpers for file descriptors and directory listings. Thread-safe. */
#ifndef BASE_PROCESS_DESCRIPTOR_H
#define BASE_PROCESS_DESCRIPTOR_H

#include <dirent.h>

#include "base/buffer.h"

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void descriptor_close(int *fd);

/* Replaces `out` with the first max_bytes of a regular file, followed by a terminator, and closes
 * `fd`. That may be the result of an open() that has just failed. Returns 0, -EINVAL for another
 * kind of file, or another negative errno. */
int descriptor_read_and_close(int fd, size_t max_bytes, struct buffer *out);

/* Returns the next name in a listing from opendir(), "." and ".." included. At the end it closes
 * the listing and returns NULL, so a loop over it must run to the end. A NULL listing is empty. */
const char *directory_next(DIR *listing);

#endif
