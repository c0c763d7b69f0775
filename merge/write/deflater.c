#include "merge/write/deflater.h"

#include <stdlib.h>

#if HAVE_ISAL
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#else
#include <zlib.h>
#endif

/* Beyond an eighth more than the text, which no piece reaches. */
#define SPARE_BYTES 4096

#if HAVE_ISAL

struct deflater {
    struct isal_zstream stream;
    uint8_t level_memory[ISAL_DEF_LVL1_DEFAULT];
};

struct deflater *deflater_create(void)
{
    return calloc(1, sizeof(struct deflater));
}

void deflater_destroy(struct deflater *deflater)
{
    free(deflater);
}

/* Without a history, ISA-L hashes its own address in the place of the third byte, and now and then
 * that changes the output. So the first byte goes ahead in a stored block, and is the history. */
static bool start_history(struct isal_zstream *stream)
{
    const uint8_t block[] = {0, 1, 0, 0xfe, 0xff, *stream->next_in};

    memcpy(stream->next_out, block, sizeof(block));
    stream->next_out += sizeof(block);
    stream->avail_out -= sizeof(block);
    stream->avail_in--;
    return isal_deflate_set_dict(stream, stream->next_in++, 1) == COMP_OK;
}

static bool deflate_piece(struct deflater *deflater)
{
    deflater->stream.level = 1;
    deflater->stream.level_buf = deflater->level_memory;
    deflater->stream.level_buf_size = sizeof(deflater->level_memory);
    deflater->stream.flush = SYNC_FLUSH;
    return start_history(&deflater->stream) && isal_deflate(&deflater->stream) == COMP_OK;
}

static void reset(struct deflater *deflater)
{
    isal_deflate_init(&deflater->stream);
}

static uint32_t checksum(const struct buffer *text)
{
    return crc32_gzip_refl(0, (const uint8_t *)text->data, text->size);
}

#else

struct deflater {
    z_stream stream;
};

struct deflater *deflater_create(void)
{
    struct deflater *deflater = calloc(1, sizeof(*deflater));

    if (deflater &&
        deflateInit2(&deflater->stream, 1, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY) == Z_OK)
        return deflater;
    free(deflater);
    return NULL;
}

void deflater_destroy(struct deflater *deflater)
{
    if (deflater)
        deflateEnd(&deflater->stream);
    free(deflater);
}

static bool deflate_piece(struct deflater *deflater)
{
    return deflate(&deflater->stream, Z_SYNC_FLUSH) == Z_OK;
}

static void reset(struct deflater *deflater)
{
    deflateReset(&deflater->stream);
}

static uint32_t checksum(const struct buffer *text)
{
    return (uint32_t)crc32_z(0, (const Bytef *)text->data, text->size);
}

#endif

uint32_t deflater_add(struct deflater *deflater, const struct buffer *text, struct buffer *out)
{
    size_t room = text->size + text->size / 8 + SPARE_BYTES;

    out->failed |= room > UINT32_MAX;
    if (!text->size || out->failed || !buffer_reserve(out, room))
        return 0;
    reset(deflater);
    deflater->stream.next_in = (uint8_t *)text->data;
    deflater->stream.avail_in = (uint32_t)text->size;
    deflater->stream.next_out = (uint8_t *)out->data + out->size;
    deflater->stream.avail_out = (uint32_t)room;
    out->failed =
        !deflate_piece(deflater) || deflater->stream.avail_in || !deflater->stream.avail_out;
    out->size += room - deflater->stream.avail_out;
    return checksum(text);
}
