#include "merge/codec/huffman.h"

#include <endian.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/cpu.h"

#define END_OF_BLOCK 256
#define MAIN_SYMBOLS 286 /* literals, the end of the block, and lengths */
#define DISTANCE_SYMBOLS 30
#define TOKEN_KINDS (HUFFMAN_FIRST_DISTANCE + DISTANCE_SYMBOLS)
#define MAX_CODE_BITS 15
#define MAX_PUT_BITS 56
#define MAX_FRAME_BYTES 256

/* The codes are built from a sample: the first SAMPLE_TOKENS of every SAMPLE_STRIDE. */
#define SAMPLE_TOKENS 32
#define SAMPLE_STRIDE 256
#define SAMPLE_WEIGHT 8

struct huffman_code {
    uint32_t bits;
    uint16_t count, with_extra;
};

struct bit_writer {
    uint8_t *at;
    uint64_t waiting;
    unsigned count;
};

static inline void put_bits(struct bit_writer *out, uint64_t bits, unsigned count)
{
    out->waiting |= bits << out->count;
    out->count += count;
    uint64_t bytes = htole64(out->waiting);

    memcpy(out->at, &bytes, sizeof(bytes));
    out->at += out->count / 8;
    out->waiting >>= out->count & ~7U;
    out->count %= 8;
}

static uint32_t reversed(uint32_t code, unsigned count)
{
    code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
    code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
    code = (code & 0x0f0f) << 4 | (code >> 4 & 0x0f0f);
    return ((code & 0xff) << 8 | code >> 8) >> (16 - count);
}

static int compare_leaves(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* Builds a Huffman tree, sets each symbol's code length, and returns the greatest. A leaf is its
 * weight above 16 bits of symbol, and they are sorted lightest first. A larger `shift` flattens the
 * weights, and so the tree. */
static unsigned find_depths(const uint64_t *leaves, size_t count, unsigned shift,
                            struct huffman_code *codes)
{
    uint64_t weights[2 * MAIN_SYMBOLS] = {0};
    uint16_t above[2 * MAIN_SYMBOLS] = {0}; /* each node's parent, and then its depth */
    size_t leaf = 0, inner = count, root = 2 * count - 2;
    unsigned deepest = 0;

    for (size_t i = 0; i < count; i++)
        weights[i] = (leaves[i] >> 16 >> shift) + 1;
    for (size_t node = count; node <= root; node++) {
        for (int child = 0; child < 2; child++) {
            size_t lightest = leaf < count && (inner == node || weights[leaf] <= weights[inner])
                                  ? leaf++
                                  : inner++;

            weights[node] += weights[lightest];
            above[lightest] = (uint16_t)node;
        }
    }
    for (size_t node = root; node-- > 0;)
        above[node] = above[above[node]] + 1;
    for (size_t i = 0; i < count; i++) {
        codes[leaves[i] & 0xffff].count = above[i];
        deepest = MAX(deepest, above[i]);
    }
    return deepest;
}

/* Builds canonical codes. Every symbol gets one, since the counts are only a sample. */
static void make_codes(const uint32_t *counts, size_t count, struct huffman_code *codes)
{
    uint64_t leaves[MAIN_SYMBOLS];
    uint32_t next[MAX_CODE_BITS + 2] = {0};
    size_t unseen = 0, seen = count;

    for (size_t i = 0; i < count; i++)
        leaves[counts[i] ? --seen : unseen++] = (uint64_t)counts[i] * SAMPLE_WEIGHT << 16 | i;
    qsort(leaves + seen, count - seen, sizeof(*leaves), compare_leaves);
    for (unsigned shift = 0; find_depths(leaves, count, shift, codes) > MAX_CODE_BITS;)
        shift += 2;
    for (size_t i = 0; i < count; i++)
        next[codes[i].count + 1]++;
    for (size_t bits = 2; bits <= MAX_CODE_BITS; bits++)
        next[bits] = (next[bits - 1] + next[bits]) << 1;
    for (size_t i = 0; i < count; i++) {
        codes[i].bits = reversed(next[codes[i].count]++, codes[i].count);
        codes[i].with_extra = codes[i].count;
    }
}

/* Returns the symbol for a length, given as the length minus HUFFMAN_MIN_LENGTH. */
static unsigned length_symbol(unsigned less, unsigned *extra_count)
{
    *extra_count = less == 255 ? 0 : 29 - (unsigned)__builtin_clz(less | 4);
    return END_OF_BLOCK + 1 + (less == 255 ? 28 : 4 * *extra_count + (less >> *extra_count));
}

/* Writes the block's header. The code lengths are not compressed: each takes four bits. */
static void put_head(struct bit_writer *out, const struct huffman_code *main,
                     const struct huffman_code *distances)
{
    put_bits(out, 2 << 1, 3);
    put_bits(out, MAIN_SYMBOLS - 257, 5);
    put_bits(out, DISTANCE_SYMBOLS - 1, 5);
    put_bits(out, 19 - 4, 4);
    for (int i = 0; i < 19; i++)
        put_bits(out, i < 3 ? 0 : 4, 3);
    for (size_t i = 0; i < MAIN_SYMBOLS; i++)
        put_bits(out, reversed(main[i].count, 4), 4);
    for (size_t i = 0; i < DISTANCE_SYMBOLS; i++)
        put_bits(out, reversed(distances[i].count, 4), 4);
}

/* Builds the code for each token, writes the block's header, and returns the end-of-block code. */
static struct huffman_code start_block(struct bit_writer *out, const uint32_t *counts,
                                       struct huffman_code *by_token)
{
    uint32_t main_counts[MAIN_SYMBOLS] = {0};
    struct huffman_code main[MAIN_SYMBOLS] = {0}, *distances = by_token + HUFFMAN_FIRST_DISTANCE;
    unsigned extra_count;

    memcpy(main_counts, counts, END_OF_BLOCK * sizeof(*counts));
    for (unsigned less = 0; less < 256; less++)
        main_counts[length_symbol(less, &extra_count)] += counts[HUFFMAN_FIRST_LENGTH + less];
    make_codes(main_counts, MAIN_SYMBOLS, main);
    make_codes(counts + HUFFMAN_FIRST_DISTANCE, DISTANCE_SYMBOLS, distances);
    put_head(out, main, distances);

    memcpy(by_token, main, END_OF_BLOCK * sizeof(*main));
    for (unsigned less = 0; less < 256; less++) {
        struct huffman_code code = main[length_symbol(less, &extra_count)];

        code.bits |= (less & ((1U << extra_count) - 1)) << code.count;
        code.with_extra += extra_count;
        by_token[HUFFMAN_FIRST_LENGTH + less] = code;
    }
    for (unsigned i = 4; i < DISTANCE_SYMBOLS; i++)
        distances[i].with_extra += i / 2 - 1;
    return main[END_OF_BLOCK];
}

/* Encodes two tokens, and returns the number of bits. That is at most 48, since two distances are
 * never adjacent. */
static inline unsigned code_pair(const struct huffman_code *codes, const uint32_t *tokens,
                                 uint64_t *bits)
{
    const struct huffman_code *a = &codes[tokens[0] & 0xffff], *b = &codes[tokens[1] & 0xffff];

    *bits = (a->bits | tokens[0] >> 16 << a->count) |
            (uint64_t)(b->bits | tokens[1] >> 16 << b->count) << a->with_extra;
    return a->with_extra + b->with_extra;
}

static struct bit_writer put_tokens(struct bit_writer out, const struct huffman_code *codes,
                                    const uint32_t *tokens, size_t count)
{
    for (; count >= 4; count -= 4, tokens += 4) {
        uint64_t first, second;
        unsigned first_count = code_pair(codes, tokens, &first);
        unsigned second_count = code_pair(codes, tokens + 2, &second);

        if (__builtin_expect(first_count + second_count > MAX_PUT_BITS, 0)) {
            put_bits(&out, first, first_count);
            first = first_count = 0;
        }
        put_bits(&out, first | second << first_count, first_count + second_count);
    }
    for (; count; count--, tokens++) {
        const struct huffman_code *code = &codes[*tokens & 0xffff];

        put_bits(&out, code->bits | *tokens >> 16 << code->count, code->with_extra);
    }
    return out;
}

CPU_MODERN static struct bit_writer put_tokens_modern(struct bit_writer out,
                                                      const struct huffman_code *codes,
                                                      const uint32_t *tokens, size_t count)
{
    return put_tokens(out, codes, tokens, count);
}

void huffman_add_block(const uint32_t *tokens, size_t count, struct buffer *out)
{
    uint32_t counts[TOKEN_KINDS] = {0};
    struct huffman_code codes[TOKEN_KINDS] = {0};

    if (!buffer_reserve(out, 3 * count + MAX_FRAME_BYTES))
        return;
    for (size_t first = 0; first < count; first += SAMPLE_STRIDE) {
        for (size_t i = first; i < MIN(first + SAMPLE_TOKENS, count); i++)
            counts[tokens[i] & 0xffff]++;
    }
    struct bit_writer bits = {(uint8_t *)out->data + out->size, 0, 0};
    struct huffman_code end = start_block(&bits, counts, codes);

    bits = (cpu_is_modern() ? put_tokens_modern : put_tokens)(bits, codes, tokens, count);
    /* An empty stored block follows, which brings the stream to a byte boundary. */
    put_bits(&bits, end.bits, end.count + 3U);
    put_bits(&bits, 0, -bits.count % 8);
    put_bits(&bits, 0xffff0000, 32);
    out->size = (size_t)((char *)bits.at - out->data);
}
