/* Reads a file or a pipe that is plain, gzip or zstd, with any number of members. Text in UTF-16,
 * as Windows PowerShell saves it, is converted to UTF-8, and a byte order mark is dropped.
 *
 * A large compressed file is decompressed ahead on a second thread. Use a decompressor from one
 * thread only. */
#ifndef MERGE_CODEC_DECOMPRESS_H
#define MERGE_CODEC_DECOMPRESS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* The smallest capacity that decompressor_read() may be given. */
#define DECOMPRESSOR_MIN_READ 64

enum decompressor_fault {
    DECOMPRESSOR_FINE,
    DECOMPRESSOR_CUT_SHORT,
    DECOMPRESSOR_DAMAGED,
    DECOMPRESSOR_UNREADABLE,
};

struct decompressor;

int decompressor_open(const char *path, struct decompressor **out, struct error *err);
void decompressor_close(struct decompressor *bytes);

/* Returns the number of bytes read, or 0 at the end. A fault also ends the reading, so check
 * decompressor_fault() then. */
size_t decompressor_read(struct decompressor *bytes, void *out, size_t capacity);

enum decompressor_fault decompressor_fault(const struct decompressor *bytes);
bool decompressor_is_compressed(const struct decompressor *bytes);

#endif
