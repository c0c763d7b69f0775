/* The contents of a file or a pipe, whether it is plain, gzip or zstd, in any number of members.
 * Text in UTF-16, as Windows PowerShell saves it, comes as UTF-8, and a byte order mark is left
 * out. */
#ifndef MERGE_CODEC_DECOMPRESS_H
#define MERGE_CODEC_DECOMPRESS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* The least that decompressor_read() may be asked for. */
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

/* Returns 0 at the end, which is also where a fault stopped it. */
size_t decompressor_read(struct decompressor *bytes, void *out, size_t capacity);

enum decompressor_fault decompressor_fault(const struct decompressor *bytes);
bool decompressor_are_compressed(const struct decompressor *bytes);

#endif
