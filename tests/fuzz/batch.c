/* A libFuzzer target whose input is the batches of a store, with NEXT_BATCH between them. What
 * follows EVENTS in one is compressed and becomes its events, and each gets a frame that checks, so
 * that mutations reach the decoders and all that reads or trims a store. */
#include <sys/stat.h>
#include <zstd.h>

#include "proto/message.h"
#include "store/segment.h"
#include "store/trim.h"
#include "tests/fuzz/fuzz.h"

#define NEXT_BATCH "--batch--"
#define EVENTS "--events--"
#define STORE "fuzzed.store"

/* Messages that follow each other are read as one. */
static void add_events(struct buffer *batch, const char *columns, size_t size)
{
    static ZSTD_CCtx *compressor;
    Ct__Batch more = CT__BATCH__INIT;
    struct buffer packed = {0};
    size_t capacity = ZSTD_compressBound(size);

    compressor = compressor ? compressor : ZSTD_createCCtx();
    REQUIRE(compressor && (more.events.data = malloc(capacity)));
    more.events.len = ZSTD_compressCCtx(compressor, more.events.data, capacity, columns, size, -5);
    REQUIRE(!ZSTD_isError(more.events.len) && message_pack(&more, &packed));
    buffer_add(batch, packed.data, packed.size);
    buffer_free(&packed);
    free(more.events.data);
}

static void append(struct segment_writer *writer, const char *start, const char *end)
{
    const char *events = memmem(start, (size_t)(end - start), EVENTS, strlen(EVENTS));
    struct buffer batch = {0};
    struct error err;

    buffer_add(&batch, start, (size_t)((events ? events : end) - start));
    if (events)
        add_events(&batch, events + strlen(EVENTS), (size_t)(end - events) - strlen(EVENTS));
    REQUIRE(segment_writer_append(writer, &batch, NULL, &err) == 0);
    buffer_free(&batch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *at = (const char *)data, *end = at + size;
    struct segment_writer *writer = NULL;
    struct error err;

    file_remove_directory(STORE);
    REQUIRE(mkdir(STORE, 0700) == 0 && segment_writer_open(STORE, 2048, false, &writer, &err) == 0);
    for (const char *next; (next = memmem(at, (size_t)(end - at), NEXT_BATCH, strlen(NEXT_BATCH)));
         at = next + strlen(NEXT_BATCH))
        append(writer, at, next);
    append(writer, at, end);
    segment_writer_close(writer);
    if (size % 4 == 0)
        store_trim(STORE, (int64_t)size / 4, &err);
    fuzz_analyse((char *[]){STORE}, 1, (struct selection){0});
    return 0;
}
