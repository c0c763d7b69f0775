/* Compresses a text in pieces that do not depend on each other, and that make one deflate stream
 * when they are put one after another and followed by DEFLATER_END.
 *
 * A library spends most of its time in searching for repeats, while a timeline's formatter knows
 * where they are. So this takes hints, and searches only between them. Its bytes depend on the text
 * and the hints alone, whatever the processor. */
#ifndef MERGE_CODEC_DEFLATE_H
#define MERGE_CODEC_DEFLATE_H

#include "base/array.h"
#include "base/buffer.h"

/* An empty last block. */
#define DEFLATER_END "\x03\x00"

/* How far back a repeat can lie. */
#define DEFLATER_REACH 32768

/* The text at `offset` is likely to repeat that at `earlier`. A wrong one only costs bytes. */
struct hint {
    uint32_t offset, earlier;
};

/* All zeroes is empty. */
struct hinted_text {
    struct buffer text;
    ARRAY(struct hint) hints; /* by offset */
};

/* `last` is where the same kind of text was before, and 0 at first. Reserve room in `hints`. */
static inline void hinted_text_mark(struct hinted_text *out, size_t offset, uint32_t *last)
{
    out->hints.items[out->hints.count++] = (struct hint){(uint32_t)offset, *last};
    *last = (uint32_t)offset;
}

struct deflater;

/* NULL when out of memory. */
struct deflater *deflater_create(void);
void deflater_destroy(struct deflater *deflater);

/* Appends a piece, and returns the CRC-32 of its text, which it pads. A failure is marked in `out`.
 */
uint32_t deflater_add(struct deflater *deflater, struct hinted_text *piece, struct buffer *out);

#endif
