/* The entropy coder of deflate (RFC 1951). It writes literals and repeats as one block with dynamic
 * Huffman codes. */
#ifndef MERGE_CODEC_HUFFMAN_H
#define MERGE_CODEC_HUFFMAN_H

#include "base/buffer.h"

#define HUFFMAN_MIN_LENGTH 3
#define HUFFMAN_MAX_LENGTH 258

/* A token is a literal byte, a length or a distance. A length is always followed by a distance. */
#define HUFFMAN_FIRST_LENGTH 256
#define HUFFMAN_FIRST_DISTANCE 512

static inline uint32_t huffman_length_token(size_t length)
{
    return HUFFMAN_FIRST_LENGTH + (uint32_t)length - HUFFMAN_MIN_LENGTH;
}

/* The token has the distance's symbol in its low bits, and its extra bits from bit 16 on. */
static inline uint32_t huffman_distance_token(size_t distance)
{
    uint32_t less = (uint32_t)distance - 1, extra_count = 30 - (uint32_t)__builtin_clz(less | 2);
    uint32_t high = less >> extra_count;

    return (HUFFMAN_FIRST_DISTANCE + 2 * extra_count + high) | (less - (high << extra_count)) << 16;
}

/* Appends a block that is not the final one, and pads it to a byte boundary. */
void huffman_add_block(const uint32_t *tokens, size_t count, struct buffer *out);

#endif
