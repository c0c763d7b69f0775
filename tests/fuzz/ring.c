/* A libFuzzer target for the ring reader. A ring is mostly zeroes, so an input is its size (u32),
 * and then any number of runs: a place (u32), a length (u16) and the bytes. Whatever the job has
 * scribbled, the agent must make batches that a collector and a reader accept. */
#include <fcntl.h>
#include <unistd.h>

#include "agent/drain/ring_reader.h"
#include "tests/fuzz/fuzz.h"

#define RING "fuzzed.ring"
#define MAX_RING_BYTES (1 << 20)

static void write_ring(const uint8_t *data, const uint8_t *end)
{
    int fd = open(RING, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    uint32_t size, place;
    uint16_t length;

    memcpy(&size, data, sizeof(size));
    for (data += sizeof(size); (size_t)(end - data) > sizeof(place) + sizeof(length);
         data += length) {
        memcpy(&place, data, sizeof(place));
        memcpy(&length, data + sizeof(place), sizeof(length));
        data += sizeof(place) + sizeof(length);
        length = (uint16_t)MIN(length, end - data);
        REQUIRE(pwrite(fd, data, length, place % MAX_RING_BYTES) == length);
    }
    REQUIRE(ftruncate(fd, size % MAX_RING_BYTES) == 0 && close(fd) == 0);
}

static void read_note(void *context, uint64_t launch, const char *text)
{
    (void)context;
    (void)launch;
    REQUIRE(strlen(text) < MAX_RING_BYTES);
}

static int check_row(void *context, uint32_t process, uint64_t id, struct event *event,
                     struct error *err)
{
    (void)context;
    (void)id;
    (void)err;
    REQUIRE(process == 0 && event->start_ns >= 0 && event->end_ns <= EVENT_MAX_NS);
    return 0;
}

static void check_batch(struct batch_builder *draft)
{
    struct buffer bytes = {0};
    struct string_table names = {0};
    Ct__Batch *batch = NULL;
    struct error err;

    REQUIRE(batch_builder_finish(draft, CT__ORIGIN__ORIGIN_AGENT, &bytes, &err) == 0);
    REQUIRE(batch_unpack(&bytes, &batch, &err) == 0);
    REQUIRE(columns_read(batch, &names, check_row, NULL, &err) == 0);
    message_free(batch);
    string_table_free(&names);
    buffer_free(&bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ring_reader *reader = NULL;
    struct ring_history history = {.spooled = size % 3, .is_copy = size % 5 == 0};
    struct batch_builder draft;
    struct error err;

    if (size < sizeof(uint32_t))
        return 0;
    write_ring(data, data + size);
    if (ring_reader_open(open(RING, O_RDWR | O_CLOEXEC), RING, history, read_note, NULL, &reader,
                         &err) < 0)
        return 0;
    REQUIRE(batch_builder_init(&draft, "job", &err) == 0);
    /* Nobody holds the ring's lock, so its process has ended. */
    while (!ring_reader_is_spent(reader)) {
        ring_reader_drain(reader, &draft);
        ring_reader_prepare(reader, &draft);
        check_batch(&draft);
        ring_reader_commit(reader);
        ring_reader_steer(reader, &(struct ring_order){0});
    }
    ring_reader_close(reader);
    batch_builder_free(&draft);
    return 0;
}
