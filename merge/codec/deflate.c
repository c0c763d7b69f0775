#include "merge/codec/deflate.h"

#include <endian.h>
#include <stdlib.h>

#if HAVE_ISAL
#include <isa-l/crc.h>
#else
#include <zlib.h>
#endif

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "base/cpu.h"
#include "merge/codec/huffman.h"

#define HASH_BITS 13
#define MIN_REPEAT 4

/* A shorter gap between two repeats is nearly always a number, and not worth searching. */
#define MIN_SEARCHED_BYTES 20

/* How far past the end of the text may be read, and past the end of the tokens written. */
#define PADDING (HUFFMAN_MAX_LENGTH + 64)

struct deflater {
    ARRAY(uint32_t) tokens;
    uint32_t seen[1 << HASH_BITS]; /* offsets, by the hash of the text there */
};

/* The text before `done` has been turned into the tokens before `token`. */
struct tokenizer {
    const uint8_t *text;
    size_t size, done;
    uint32_t *token;
};

struct deflater *deflater_create(void)
{
    return calloc(1, sizeof(struct deflater));
}

void deflater_destroy(struct deflater *deflater)
{
    if (deflater)
        free(deflater->tokens.items);
    free(deflater);
}

static inline uint64_t word_at(const uint8_t *at)
{
    uint64_t word;

    memcpy(&word, at, sizeof(word));
    return le64toh(word);
}

/* Compares 32 bytes. Returns 0 if they are equal, and otherwise a mask whose lowest set bit is the
 * first that differs. */
static inline uint32_t differences(const uint8_t *a, const uint8_t *b)
{
#if defined(__SSE2__)
    const __m128i *left = (const __m128i *)a, *right = (const __m128i *)b;
    __m128i low = _mm_cmpeq_epi8(_mm_loadu_si128(left), _mm_loadu_si128(right));
    __m128i high = _mm_cmpeq_epi8(_mm_loadu_si128(left + 1), _mm_loadu_si128(right + 1));

    return ~((uint32_t)_mm_movemask_epi8(low) | (uint32_t)_mm_movemask_epi8(high) << 16);
#else
    for (unsigned i = 0; i < 32; i += 8) {
        uint64_t unlike = word_at(a + i) ^ word_at(b + i);

        if (unlike)
            return 1U << (i + (unsigned)__builtin_ctzll(unlike) / 8);
    }
    return 0;
#endif
}

static inline size_t common_length(const struct tokenizer *parse, size_t at, size_t earlier)
{
    size_t length = 0, limit = parse->size - at;
    uint32_t unlike;

    while (!(unlike = differences(parse->text + at + length, parse->text + earlier + length))) {
        if ((length += 32) >= limit)
            return limit;
    }
    return MIN(length + (size_t)__builtin_ctz(unlike), limit);
}

static inline void take_literals(struct tokenizer *parse, size_t until)
{
    const uint8_t *text = parse->text + parse->done;
    size_t count = until - parse->done, i = 0;

    do {
#if defined(__SSE2__)
        __m128i zero = _mm_setzero_si128(), *out = (__m128i *)(parse->token + i);
        __m128i wide = _mm_unpacklo_epi8(_mm_loadl_epi64((const __m128i *)(text + i)), zero);

        _mm_storeu_si128(out, _mm_unpacklo_epi16(wide, zero));
        _mm_storeu_si128(out + 1, _mm_unpackhi_epi16(wide, zero));
#else
        for (size_t k = i; k < i + 8; k++)
            parse->token[k] = text[k];
#endif
    } while ((i += 8) < count);
    parse->token += count;
    parse->done = until;
}

/* Emits the literals before a repeat, and then the repeat. It first extends the repeat backwards by
 * up to 7 bytes. */
static inline void take_repeat(struct tokenizer *parse, size_t at, size_t earlier, size_t length)
{
    uint32_t distance = huffman_distance_token(at - earlier);

    if (earlier >= 8) {
        uint64_t unlike = word_at(parse->text + at - 8) ^ word_at(parse->text + earlier - 8);
        size_t before = MIN((size_t)__builtin_clzll(unlike | 1) / 8, at - parse->done);

        at -= before;
        length += before;
    }
    take_literals(parse, at);
    parse->done += length;
    while (length > HUFFMAN_MAX_LENGTH) {
        size_t part = MIN(HUFFMAN_MAX_LENGTH, length - HUFFMAN_MIN_LENGTH);

        *parse->token++ = huffman_length_token(part);
        *parse->token++ = distance;
        length -= part;
    }
    *parse->token++ = huffman_length_token(length);
    *parse->token++ = distance;
}

static inline bool is_in_reach(size_t at, size_t earlier)
{
    return at - earlier - 1 < DEFLATER_REACH;
}

static inline uint32_t *slot_for(struct deflater *deflater, const uint8_t *at)
{
    return &deflater->seen[(word_at(at) << 16) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - HASH_BITS)];
}

/* Searches with a hash table for repeats that begin before `until`, and emits them. It takes larger
 * steps for as long as it finds none. */
static struct tokenizer search(struct deflater *deflater, struct tokenizer parse, size_t until)
{
    for (size_t at = parse.done; at + MIN_REPEAT <= until;) {
        uint32_t *slot = slot_for(deflater, parse.text + at);
        size_t earlier = *slot;

        *slot = (uint32_t)at;
        if (!is_in_reach(at, earlier) ||
            memcmp(parse.text + at, parse.text + earlier, MIN_REPEAT) != 0) {
            at += 1 + (at - parse.done) / 64;
            continue;
        }
        take_repeat(&parse, at, earlier, common_length(&parse, at, earlier));
        *slot_for(deflater, parse.text + at + 1) = (uint32_t)at + 1;
        *slot_for(deflater, parse.text + at + 2) = (uint32_t)at + 2;
        at = parse.done;
    }
    return parse;
}

/* Turns the piece into tokens, and returns their number. */
static size_t find_repeats(struct deflater *deflater, const struct hinted_text *piece)
{
    struct tokenizer parse = {(const uint8_t *)piece->text.data, piece->text.size, 0,
                              deflater->tokens.items};

    memset(deflater->seen, 0, sizeof(deflater->seen));
    for (const struct deflate_hint *hint = piece->hints.items, *end = ARRAY_END(piece->hints);
         hint < end; hint++) {
        size_t at = hint->offset, earlier = hint->earlier;

        if (at < parse.done || at >= parse.size || !is_in_reach(at, earlier))
            continue;
        if (at - parse.done >= MIN_SEARCHED_BYTES &&
            (parse = search(deflater, parse, at)).done > at)
            continue;
        size_t length = common_length(&parse, at, earlier);

        if (length >= MIN_REPEAT)
            take_repeat(&parse, at, earlier, length);
    }
    parse = search(deflater, parse, parse.size);
    take_literals(&parse, parse.size);
    return (size_t)(parse.token - deflater->tokens.items);
}

CPU_MODERN static size_t find_repeats_modern(struct deflater *deflater,
                                             const struct hinted_text *piece)
{
    return find_repeats(deflater, piece);
}

static uint32_t checksum(const struct buffer *text)
{
#if HAVE_ISAL
    return crc32_gzip_refl(0, (const uint8_t *)text->data, text->size);
#else
    return (uint32_t)crc32_z(0, (const Bytef *)text->data, text->size);
#endif
}

uint32_t deflater_add(struct deflater *deflater, struct hinted_text *piece, struct buffer *out)
{
    struct buffer *text = &piece->text;

    out->failed |= text->size > UINT32_MAX - PADDING || !buffer_reserve(text, PADDING) ||
                   !ARRAY_RESERVE(deflater->tokens, text->size + PADDING);
    if (!text->size || out->failed)
        return 0;
    memset(text->data + text->size, 0, PADDING);
    size_t count = (cpu_is_modern() ? find_repeats_modern : find_repeats)(deflater, piece);

    huffman_add_block(deflater->tokens.items, count, out);
    return checksum(text);
}
