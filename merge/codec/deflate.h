/* A fast deflate encoder for timelines. It compresses a text in independent pieces, which form one
 * deflate stream when they are concatenated and followed by DEFLATER_END.
 *
 * A general library spends most of its time searching for repeats, but the formatter of a timeline
 * knows where they are. So this encoder takes hints, and searches only between them. Its output
 * depends only on the text and the hints, not on the processor. */
#ifndef MERGE_CODEC_DEFLATE_H
#define MERGE_CODEC_DEFLATE_H

#include "base/array.h"
#include "base/buffer.h"

/* An empty final block. */
#define DEFLATER_END "\x03\x00"

/* Deflate's window: how far back a repeat can refer. */
#define DEFLATER_REACH 32768

/* Says that the text at `offset` probably repeats the text at `earlier`. A wrong hint only makes
 * the output larger. */
struct deflate_hint {
    uint32_t offset, earlier;
};

/* All zeroes is empty. */
struct hinted_text {
    struct buffer text;
    ARRAY(struct deflate_hint) hints; /* sorted by offset */
};

/* Adds a hint that the text at `offset` repeats that at *last, and then sets *last to `offset`.
 * Start *last at 0. The caller must have reserved room in `hints`. */
static inline void hinted_text_mark(struct hinted_text *out, size_t offset, uint32_t *last)
{
    out->hints.items[out->hints.count++] = (struct deflate_hint){(uint32_t)offset, *last};
    *last = (uint32_t)offset;
}

struct deflater;

/* Returns NULL when out of memory. Each thread needs a deflater of its own. */
struct deflater *deflater_create(void);
void deflater_destroy(struct deflater *deflater);

/* Appends the compressed piece to `out`, and returns the CRC-32 of its text. It writes padding
 * after the text's end. A failure sets out->failed. */
uint32_t deflater_add(struct deflater *deflater, struct hinted_text *piece, struct buffer *out);

#endif
