/* A libFuzzer target whose input is the batches of a store, with NEXT_BATCH between them. What
 * follows EVENTS in one is compressed and becomes its events, and each gets a frame that checks, so
 * that mutations reach the decoders and all that reads or trims a store. */
#include <sys/stat.h>
#include <zstd.h>

#include "store/batch.h"
#include "store/segment.h"
#include "store/trim/size_cap.h"
#include "tests/fuzz/fuzz.h"

#define NEXT_BATCH "--batch--"
#define EVENTS "--events--"
#define STORE "fuzzed.store"

/* A job may have a million ranks, but writing its timeline would look like a hang here. */
#define MAX_RANKS 1024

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

static bool is_of_huge_job(const struct buffer *bytes)
{
    Ct__Batch *batch = NULL;
    struct error err;
    int64_t most = 0;

    if (batch_unpack(bytes, &batch, &err) < 0)
        return false;
    for (size_t i = 0; i < batch->n_launches; i++)
        most = MAX(most, (int64_t)MAX(batch->launches[i]->rank, batch->launches[i]->size));
    for (size_t i = 0; i < batch->n_processes; i++)
        most =
            MAX(most, MAX((int64_t)batch->processes[i]->rank, (int64_t)batch->processes[i]->size));
    message_free(batch);
    return most > MAX_RANKS;
}

static void append(struct segment_writer *writer, const char *start, const char *end)
{
    const char *events = memmem(start, (size_t)(end - start), EVENTS, strlen(EVENTS));
    struct buffer batch = {0};
    struct error err;

    buffer_add(&batch, start, (size_t)((events ? events : end) - start));
    if (events)
        add_events(&batch, events + strlen(EVENTS), (size_t)(end - events) - strlen(EVENTS));
    REQUIRE(is_of_huge_job(&batch) || segment_writer_append(writer, &batch, NULL, &err) == 0);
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
        size_cap_enforce(STORE, (int64_t)size / 4, &err);
    fuzz_analyse((char *[]){STORE}, 1, (struct selection){0});
    return 0;
}
