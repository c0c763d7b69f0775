/* Compresses a text in pieces that do not depend on each other, and that make one deflate stream
 * when they are put one after another and followed by DEFLATER_END. */
#ifndef MERGE_WRITE_DEFLATER_H
#define MERGE_WRITE_DEFLATER_H

#include "base/buffer.h"

/* An empty last block. */
#define DEFLATER_END "\x03\x00"

struct deflater;

/* NULL when out of memory. */
struct deflater *deflater_create(void);
void deflater_destroy(struct deflater *deflater);

/* Appends a piece, and returns the CRC-32 of its text. A failure is marked in `out`. */
uint32_t deflater_add(struct deflater *deflater, const struct buffer *text, struct buffer *out);

#endif
