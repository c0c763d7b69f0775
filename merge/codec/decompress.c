#include "merge/codec/decompress.h"

#include <assert.h>

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <zstd.h>

#if HAVE_ISAL
#include <isa-l/igzip_lib.h>
#else
#include <zlib.h>
#endif

#include "base/array.h"
#include "base/cli/progress.h"
#include "base/ordered_pool.h"
#include "base/text.h"

#define MAGIC_BYTES 4
#define GZIP_MAGIC "\x1f\x8b"
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"

/* The largest window that `zstd --long` can use. */
#define ZSTD_MAX_WINDOW_LOG 31

/* After this much of a compressed file, a second thread decompresses the next block while the
 * caller reads the current one. */
#define AHEAD_FROM_BYTES (256 << 10)
#define BLOCK_BYTES (512 << 10)

/* While reading ahead, the caller owns only the current block. The second thread owns the other
 * one, and all the rest of struct decompressor. */
struct text_block {
    size_t size_bytes;
    int64_t packed_bytes;
    enum decompressor_fault fault;
    char text[BLOCK_BYTES];
};

struct read_ahead {
    struct ordered_pool *pool;
    size_t taken, at;
    const struct text_block *current; /* NULL before the first */
    struct text_block blocks[2];
};

struct decompressor {
    struct read_ahead *ahead; /* or NULL */
    FILE *file;
    int64_t offset;
    enum decompressor_fault fault;
    size_t (*unpack)(struct decompressor *bytes, uint8_t *out, size_t capacity);
    bool in_member;
    ZSTD_DStream *zstd;
#if HAVE_ISAL
    struct inflate_state gzip;
#else
    z_stream gzip;
#endif
    size_t at, filled;
    uint8_t packed[64 << 10];

    /* Decompressed bytes that are not yet returned: the start of the text, or part of a UTF-16
     * character. */
    uint8_t held[4];
    size_t held_count;
    iconv_t from_utf16; /* NULL if the text is UTF-8 */
};

/* Fills `out`, unless the file ends first. It never seeks, since the file may be a pipe. */
static size_t read_file(struct decompressor *bytes, uint8_t *out, size_t capacity)
{
    size_t size = fread(out, 1, capacity, bytes->file);

    if (ferror(bytes->file))
        bytes->fault = DECOMPRESSOR_UNREADABLE;
    bytes->offset += (int64_t)size;
    if (!bytes->ahead)
        progress_add_bytes((int64_t)size);
    return size;
}

/* Refills `packed` if it has fewer than `wanted` bytes. Returns false if it still has. */
static bool have_packed(struct decompressor *bytes, size_t wanted)
{
    size_t left = bytes->filled - bytes->at;

    if (left < wanted) {
        memmove(bytes->packed, bytes->packed + bytes->at, left);
        bytes->at = 0;
        bytes->filled = left + read_file(bytes, bytes->packed + left, sizeof(bytes->packed) - left);
    }
    return bytes->filled - bytes->at >= wanted;
}

/* The first bytes of a plain file are in `packed`, where they were read to find the format. */
static size_t unpack_plain(struct decompressor *bytes, uint8_t *out, size_t capacity)
{
    size_t size = MIN(bytes->filled - bytes->at, capacity);

    memcpy(out, bytes->packed + bytes->at, size);
    bytes->at += size;
    return size + read_file(bytes, out + size, capacity - size);
}

#if HAVE_ISAL

static bool start_member(struct decompressor *bytes)
{
    isal_inflate_init(&bytes->gzip);
    bytes->gzip.crc_flag = ISAL_GZIP;
    return true;
}

static bool step_member(struct decompressor *bytes)
{
    bool fine = isal_inflate(&bytes->gzip) >= 0;

    bytes->in_member = bytes->gzip.block_state != ISAL_BLOCK_FINISH;
    return fine;
}

#else

static bool start_member(struct decompressor *bytes)
{
    const int gzip_window = 16 + MAX_WBITS;

    return (bytes->gzip.state ? inflateReset(&bytes->gzip)
                              : inflateInit2(&bytes->gzip, gzip_window)) == Z_OK;
}

static bool step_member(struct decompressor *bytes)
{
    int status = inflate(&bytes->gzip, Z_NO_FLUSH);

    bytes->in_member = status != Z_STREAM_END;
    return status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR;
}

#endif

static size_t unpack_gzip(struct decompressor *bytes, uint8_t *out, size_t capacity)
{
    size_t size = 0;

    while (!size && !bytes->fault) {
        /* Like gzip, ignore whatever follows the last member, such as padding. */
        if (!bytes->in_member &&
            (!have_packed(bytes, 2) || memcmp(bytes->packed + bytes->at, GZIP_MAGIC, 2) != 0))
            break;
        if (!bytes->in_member && !start_member(bytes)) {
            bytes->fault = DECOMPRESSOR_UNREADABLE;
            break;
        }
        bool has_input = have_packed(bytes, 1);

        bytes->gzip.next_in = bytes->packed + bytes->at;
        bytes->gzip.avail_in = (uint32_t)(bytes->filled - bytes->at);
        bytes->gzip.next_out = out;
        bytes->gzip.avail_out = (uint32_t)capacity;
        if (!step_member(bytes))
            bytes->fault = DECOMPRESSOR_DAMAGED;
        bytes->at = bytes->filled - MIN(bytes->gzip.avail_in, bytes->filled);
        size = capacity - MIN(bytes->gzip.avail_out, capacity);
        if (!size && !has_input && bytes->in_member && !bytes->fault)
            bytes->fault = DECOMPRESSOR_CUT_SHORT;
    }
    return size;
}

static size_t unpack_zstd(struct decompressor *bytes, uint8_t *out, size_t capacity)
{
    ZSTD_outBuffer unpacked = {out, capacity, 0};

    while (!unpacked.pos && !bytes->fault) {
        bool has_input = have_packed(bytes, 1);
        ZSTD_inBuffer packed = {bytes->packed, bytes->filled, bytes->at};

        if (!has_input && !bytes->in_member)
            break;
        size_t hint = ZSTD_decompressStream(bytes->zstd, &unpacked, &packed);

        bytes->at = packed.pos;
        bytes->in_member = hint;
        if (ZSTD_isError(hint))
            bytes->fault = DECOMPRESSOR_DAMAGED;
        else if (!unpacked.pos && !has_input && hint)
            bytes->fault = DECOMPRESSOR_CUT_SHORT;
    }
    return unpacked.pos;
}

/* pzstd begins a file with a skippable frame, whose first byte varies. */
static bool is_zstd(const uint8_t head[MAGIC_BYTES])
{
    return !memcmp(head, ZSTD_MAGIC, 4) || (head[0] >> 4 == 5 && !memcmp(head + 1, "*M\x18", 3));
}

/* Reads the first bytes into `held`, and drops a byte order mark. Returns iconv's name for the
 * encoding, or NULL for UTF-8. */
static const char *find_encoding(struct decompressor *bytes)
{
    uint8_t *head = bytes->held;
    size_t count = 0, mark_bytes = 0;
    const char *encoding = NULL;

    for (size_t size = 1; size && count < sizeof(bytes->held); count += size)
        size = bytes->unpack(bytes, head + count, sizeof(bytes->held) - count);
    if (count >= 3 && !memcmp(head, TEXT_UTF8_BOM, 3)) {
        mark_bytes = 3;
    } else if (count >= 2 && (!memcmp(head, "\xff\xfe", 2) || !memcmp(head, "\xfe\xff", 2))) {
        encoding = head[0] == 0xff ? "UTF-16LE" : "UTF-16BE";
        mark_bytes = 2;
    } else if (count == 4 && !head[0] == !head[2] && !head[1] == !head[3] && !head[0] != !head[1]) {
        /* JSON's first characters are ASCII, so in UTF-16 every second byte is zero. */
        encoding = head[0] ? "UTF-16LE" : "UTF-16BE";
    }
    bytes->held_count = count - mark_bytes;
    memmove(head, head + mark_bytes, bytes->held_count);
    return encoding;
}

static int start_reading(struct decompressor *bytes, const char *path, struct error *err)
{
    if ((bytes->file = fopen(path, "rbe")))
        bytes->filled = read_file(bytes, bytes->packed, MAGIC_BYTES);
    if (!bytes->file || bytes->fault)
        return error_system(err, "cannot read %s", path);
    bytes->unpack = memcmp(bytes->packed, GZIP_MAGIC, 2) ? unpack_plain : unpack_gzip;
    if (is_zstd(bytes->packed)) {
        if (!(bytes->zstd = ZSTD_createDStream()))
            return error_no_memory(err);
        ZSTD_DCtx_setParameter(bytes->zstd, ZSTD_d_windowLogMax, ZSTD_MAX_WINDOW_LOG);
        bytes->unpack = unpack_zstd;
    }
    const char *encoding = find_encoding(bytes);
    iconv_t converter = encoding ? iconv_open("UTF-8", encoding) : NULL;

    if ((intptr_t)converter == -1)
        return error_set(
            err, -ENOTSUP,
            "%s is in UTF-16, which this system's iconv cannot convert; save it as UTF-8", path);
    bytes->from_utf16 = converter;
    return 0;
}

int decompressor_open(const char *path, struct decompressor **out, struct error *err)
{
    struct decompressor *bytes = calloc(1, sizeof(*bytes));
    int rc = bytes ? start_reading(bytes, path, err) : error_no_memory(err);

    if (rc < 0)
        decompressor_close(bytes);
    else
        *out = bytes;
    return rc;
}

void decompressor_close(struct decompressor *bytes)
{
    if (!bytes)
        return;
    if (bytes->ahead)
        ordered_pool_destroy(bytes->ahead->pool);
    free(bytes->ahead);
    if (bytes->file)
        fclose(bytes->file);
    if (bytes->from_utf16)
        iconv_close(bytes->from_utf16);
    ZSTD_freeDStream(bytes->zstd);
#if !HAVE_ISAL
    inflateEnd(&bytes->gzip);
#endif
    free(bytes);
}

static size_t read_unpacked(struct decompressor *bytes, uint8_t *out, size_t capacity)
{
    size_t held = bytes->held_count;

    memcpy(out, bytes->held, held);
    bytes->held_count = 0;
    return held + bytes->unpack(bytes, out + held, capacity - held);
}

/* Half a surrogate pair becomes U+FFFD, and a character that the file's end cuts off is dropped. */
static size_t read_utf16(struct decompressor *bytes, char *out, size_t capacity)
{
    char units[8192], *end = out;

    while (end == out) {
        /* Two bytes of UTF-16 become at most three, so iconv() never runs out of room. */
        size_t held = bytes->held_count, room = capacity;
        size_t count = read_unpacked(bytes, (uint8_t *)units, MIN(sizeof(units), capacity / 2));
        size_t left = count;
        char *at = units;

        for (; iconv(bytes->from_utf16, &at, &left, &end, &room) == (size_t)-1 && errno == EILSEQ;
             at += 2, left -= 2)
            end += text_encode_utf8(0xfffd, end);
        if (count == held)
            break;
        bytes->held_count = left;
        memcpy(bytes->held, at, left);
    }
    return (size_t)(end - out);
}

static size_t read_text(struct decompressor *bytes, void *out, size_t capacity)
{
    return bytes->from_utf16 ? read_utf16(bytes, out, capacity)
                             : read_unpacked(bytes, out, capacity);
}

static void fill_block(void *context, size_t job)
{
    struct decompressor *bytes = context;
    struct text_block *block = &bytes->ahead->blocks[job % 2];
    int64_t offset = bytes->offset;
    size_t size = 0;

    for (size_t more = 1; more && BLOCK_BYTES - size >= DECOMPRESSOR_MIN_READ; size += more)
        more = read_text(bytes, block->text + size, BLOCK_BYTES - size);
    block->size_bytes = size;
    block->packed_bytes = bytes->offset - offset;
    block->fault = bytes->fault;
}

/* The same blocks are used even with only one thread, so that damaged data always ends the text at
 * the same place. If there is no memory for them, reading goes on without. */
static void start_reading_ahead(struct decompressor *bytes)
{
    struct read_ahead *ahead = calloc(1, sizeof(*ahead));

    if (!ahead ||
        !(ahead->pool = ordered_pool_create(MIN(ordered_pool_threads(), 2), fill_block, bytes))) {
        free(ahead);
        return;
    }
    bytes->ahead = ahead;
    ordered_pool_add(ahead->pool);
}

/* An empty block marks the end. */
static size_t read_ahead(struct read_ahead *ahead, void *out, size_t capacity)
{
    if (!ahead->current || (ahead->at && ahead->at == ahead->current->size_bytes)) {
        ordered_pool_take(ahead->pool);
        ahead->current = &ahead->blocks[ahead->taken++ % 2];
        ahead->at = 0;
        progress_add_bytes(ahead->current->packed_bytes);
        if (ahead->current->size_bytes)
            ordered_pool_add(ahead->pool);
    }
    size_t size = MIN(capacity, ahead->current->size_bytes - ahead->at);

    memcpy(out, ahead->current->text + ahead->at, size);
    ahead->at += size;
    return size;
}

size_t decompressor_read(struct decompressor *bytes, void *out, size_t capacity)
{
    assert(capacity >= DECOMPRESSOR_MIN_READ);
    if (!bytes->ahead && bytes->offset > AHEAD_FROM_BYTES && decompressor_is_compressed(bytes))
        start_reading_ahead(bytes);
    return bytes->ahead ? read_ahead(bytes->ahead, out, capacity) : read_text(bytes, out, capacity);
}

enum decompressor_fault decompressor_fault(const struct decompressor *bytes)
{
    if (bytes->ahead)
        return bytes->ahead->current ? bytes->ahead->current->fault : DECOMPRESSOR_FINE;
    return bytes->fault;
}

bool decompressor_is_compressed(const struct decompressor *bytes)
{
    return bytes->unpack != unpack_plain;
}
