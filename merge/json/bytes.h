/* The contents of a file or a pipe, whether it is plain, gzip or zstd, in any number of members.
 * Text in UTF-16, as Windows PowerShell saves it, comes as UTF-8, and a byte order mark is left
 * out. */
#ifndef MERGE_JSON_BYTES_H
#define MERGE_JSON_BYTES_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* The least that bytes_read() may be asked for. */
#define BYTES_MIN_READ 64

enum bytes_fault {
    BYTES_FINE,
    BYTES_CUT_SHORT,
    BYTES_DAMAGED,
    BYTES_UNREADABLE,
};

struct bytes;

int bytes_open(const char *path, struct bytes **out, struct error *err);
void bytes_close(struct bytes *bytes);

/* Returns 0 at the end, which is also where a fault stopped it. */
size_t bytes_read(struct bytes *bytes, void *out, size_t capacity);

enum bytes_fault bytes_fault(const struct bytes *bytes);
bool bytes_are_compressed(const struct bytes *bytes);

#endif
