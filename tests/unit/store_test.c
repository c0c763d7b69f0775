#include <malloc.h>

#include <sys/stat.h>
#include <zstd.h>

#include "agent/drain/spool.h"
#include "store/columns.h"
#include "store/planes.h"
#include "store/segment.h"
#include "tests/unit/unit.h"

#ifdef LEAST_FIELDS
_Static_assert(FIELD_COUNT >= LEAST_FIELDS, "the longer table of fields is not in use");
#endif

#define EVENTS 3000
#define FRAMES 5

static struct event written[EVENTS];
static bool is_read[EVENTS];

/* Of any length in bits. */
static uint64_t random_size(int most_bits)
{
    return random_below(UINT64_C(1) << random_below((uint64_t)most_bits + 1));
}

/* Rows may change places, so the start tells which it is. There are more names than slots for their
 * durations, and runs of rows that are alike. Names come back with their numbers. */
static void make_event(uint32_t at, struct string_table *names)
{
    struct event *event = &written[at];
    bool is_plain = random_below(2);
    char name[16];

    snprintf(name, sizeof(name), "%d", random_below(5) ? (int)at : -1);
    event->start_ns = (int64_t)random_size(48) * EVENTS + at;
    event->end_ns = event->start_ns + (int64_t)random_size(59);
    event->track = is_plain ? 1000000 : (uint32_t)random_size(32);
    event->name = string_table_add_string(names, name);
    event->category = is_plain ? 0 : (uint32_t)random_below(CATEGORY_COUNT);
    event->shape = SHAPE_SLICE;
    event->fields.present = 0;
    for (enum field field = 0; field < FIELD_COUNT && !is_plain; field++) {
        int64_t value = (int64_t)random_below(UINT64_MAX);

        if (field != FIELD_EXTENDED && random_below(4) == 0)
            fields_set(&event->fields, field, field_is_stored_as_name(field) ? event->name : value);
    }
}

static int compare_with_written(void *context, uint32_t process, uint64_t id, struct event *event,
                                struct error *unused)
{
    int64_t got[EVENT_MAX_WORDS], wanted[EVENT_MAX_WORDS];
    size_t at = (size_t)(event->start_ns % EVENTS), words = (size_t)(event_pack(event, got) - got);

    (void)unused;
    ++*(size_t *)context;
    assert_true(process == at % 2 && id == 0 && !is_read[at]);
    is_read[at] = true;
    assert_int_equal(event_pack(&written[at], wanted) - wanted, words);
    assert_memory_equal(got, wanted, words * sizeof(*got));
    for (enum field field = 0; field < FIELD_COUNT; field++) {
        if (field != FIELD_EXTENDED)
            assert_int_equal(fields_get(&event->fields, field, -1),
                             fields_get(&written[at].fields, field, -1));
    }
    return 0;
}

/* Leaves the other half in `close`. */
static void add_opening(struct columns_writer *writer, uint32_t at, struct event *close)
{
    struct event open = written[at];

    *close = written[at];
    open.shape = SHAPE_OPEN;
    open.end_ns = open.start_ns;
    close->shape = SHAPE_CLOSE;
    FIELDS_EACH (field, &written[at].fields)
        fields_remove(random_below(2) ? &open.fields : &close->fields, field);
    assert_true(columns_writer_add(writer, at % 2, at / 2 + 1, &open));
}

/* Whole, in halves that follow each other, or in halves with thousands of events between. */
static void add_all(struct columns_writer *writer)
{
    static struct event closes[EVENTS];

    for (uint32_t i = 0; i < EVENTS; i++) {
        uint64_t way = random_below(3);

        make_event(i, columns_writer_names(writer));
        if (way == 0)
            assert_true(columns_writer_add(writer, i % 2, 0, &written[i]));
        else
            add_opening(writer, i, &closes[i]);
        if (way == 1) {
            assert_true(columns_writer_add(writer, i % 2, i / 2 + 1, &closes[i]));
            closes[i].shape = SHAPE_SLICE;
        }
    }
    for (uint32_t i = 0; i < EVENTS; i++)
        assert_true(closes[i].shape != SHAPE_CLOSE ||
                    columns_writer_add(writer, i % 2, i / 2 + 1, &closes[i]));
}

static size_t allocated_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

TEST(events_come_back_from_their_columns_exactly_with_halves_joined)
{
    struct columns_writer *writer = columns_writer_create();
    Ct__Batch batch = CT__BATCH__INIT;
    struct buffer bytes = {0};
    struct string_table names = {0};
    size_t visited = 0;

    add_all(writer);
    assert_int_equal(columns_writer_encode(writer, &bytes, &err), 0);
    batch.events = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
    batch.n_processes = 2;
    assert_int_equal(columns_read(&batch, &names, compare_with_written, &visited, &err), 0);
    assert_int_equal(visited, EVENTS);

    size_t held_bytes = allocated_bytes();

    for (int round = 0; round < 10; round++) {
        struct columns *columns;

        assert_int_equal(columns_decode(&batch, &columns, &err), 0);
        columns_free(columns);
    }
    assert_in_range(allocated_bytes(), 0, held_bytes + EVENTS);

    batch.n_processes = 1;
    assert_int_equal(columns_read(&batch, &names, compare_with_written, &visited, &err), -EBADMSG);
    batch.n_processes = 2;
    batch.events.len--;
    assert_int_equal(columns_read(&batch, &names, compare_with_written, &visited, &err), -EBADMSG);
    columns_writer_destroy(writer);
    buffer_free(&bytes);
    string_table_free(&names);
}

static int note_start(void *start_ns, uint32_t process, uint64_t id, struct event *event,
                      struct error *unused)
{
    (void)process, (void)id, (void)unused;
    *(int64_t *)start_ns = event->start_ns;
    return 0;
}

/* One row, whose name, start and duration all lie in these planes. */
static bool decodes(uint64_t run_rows, const char *first, const char *second, const char *further,
                    int64_t *start_ns)
{
    ProtobufCBinaryData planes[] = {{strlen(first), (uint8_t *)first},
                                    {strlen(second), (uint8_t *)second},
                                    {strlen(further), (uint8_t *)further}};
    Ct__Columns columns = CT__COLUMNS__INIT;
    Ct__Batch batch = CT__BATCH__INIT;
    struct string_table names = {0};
    struct buffer bytes = {0};
    uint8_t compressed[256];

    columns.runs = (uint64_t[RUN_VALUES]){[RUN_ROWS] = run_rows};
    columns.n_runs = RUN_VALUES;
    columns.name_planes = columns.start_planes = columns.duration_planes = planes;
    columns.n_name_planes = columns.n_start_planes = columns.n_duration_planes = PLANE_COUNT;
    REQUIRE(message_pack(&columns, &bytes));
    batch.events.data = compressed;
    batch.events.len = ZSTD_compress(compressed, sizeof(compressed), bytes.data, bytes.size, 1);
    batch.n_processes = 1;
    int rc = columns_read(&batch, &names, note_start, start_ns, &err);

    string_table_free(&names);
    buffer_free(&bytes);
    return rc == 0;
}

TEST(planes_and_runs_that_are_too_short_or_too_long_are_refused)
{
    int64_t start_ns;

    assert_true(decodes(1, "\x82", "\x81", "\x81\x01", &start_ns));
    assert_int_equal(start_ns, (2 + (1 << 7) + (1 << 14) + (1 << 21)) / 2);
    assert_false(decodes(0, "\x02", "", "", &start_ns));
    assert_false(decodes(2, "\x02", "", "", &start_ns));
    assert_false(decodes(1, "", "", "", &start_ns));
    assert_false(decodes(1, "\x02\x02", "", "", &start_ns));
    assert_false(decodes(1, "\x82", "", "", &start_ns));
    assert_false(decodes(1, "\x02", "\x01", "", &start_ns));
    assert_false(decodes(1, "\x82", "\x81", "\x81", &start_ns));
    assert_false(decodes(1, "\x82", "\x01", "\x01", &start_ns));
    assert_false(decodes(1, "\x82", "\x81", "\x81\x81\x81\x81\x81\x81\x81\x81\x01", &start_ns));
}

static struct buffer frame_of(int number)
{
    struct buffer bytes = {0};

    buffer_printf(&bytes, "%d is the number of this batch", number);
    return bytes;
}

/* A bit for each frame that is read. */
static unsigned frames_in(const char *bytes, size_t size_bytes, int64_t *damaged_bytes)
{
    struct segment_reader reader;
    unsigned found = 0;

    assert_int_equal(file_replace("copy.seg", bytes, size_bytes, 0600, &err), 0);
    assert_int_equal(segment_reader_open(&reader, "copy.seg", &err), 0);
    while (segment_reader_next(&reader) > 0)
        found |= 1u << (reader.batch.data[0] - '0');
    *damaged_bytes = reader.damaged_bytes;
    segment_reader_close(&reader);
    return found;
}

TEST(a_flipped_byte_or_a_cut_costs_only_the_frames_that_it_touches)
{
    struct segment_writer *writer = NULL;
    struct segment_place place = {0};
    size_t ends[FRAMES];
    int64_t damaged;
    char bytes[1024];

    assert_int_equal(mkdir("store", 0700), 0);
    assert_int_equal(segment_writer_open("store", 1 << 20, true, &writer, &err), 0);
    for (int i = 0; i < FRAMES; i++) {
        struct buffer frame = frame_of(i);

        assert_int_equal(segment_writer_append(writer, &frame, &place, &err), 0);
        ends[i] = (size_t)place.offset + frame.size;
        buffer_free(&frame);
    }
    segment_writer_close(writer);
    file_read_text("store/00000001.seg", bytes, sizeof(bytes));

    for (size_t at = 0, frame = 0; at < ends[FRAMES - 1]; at++) {
        frame += at == ends[frame];
        assert_int_equal(frames_in(bytes, at, &damaged), (1u << frame) - 1);
        bytes[at] ^= 0x40;
        assert_int_equal(frames_in(bytes, ends[FRAMES - 1], &damaged),
                         ((1u << FRAMES) - 1) & ~(at < 16 ? 0 : 1u << frame));
        assert_true(damaged > 0);
        bytes[at] ^= 0x40;
    }
}

static void check_spool(const char *name)
{
    struct spool *spool = spool_create(name);
    struct buffer batch = {0};
    uint64_t number = 1;

    for (int i = 1; i <= 3; i++) {
        struct buffer frame = frame_of(i);

        assert_int_equal(spool_append(spool, &frame, &err), 0);
        buffer_free(&frame);
    }
    spool_release(spool, 2);
    assert_int_equal(spool_read(spool, &number, &batch, &err), 1);
    assert_true(number++ == 3 && buffer_string(&batch)[0] == '3');
    assert_int_equal(spool_read(spool, &number, &batch, &err), 0);
    spool_release(spool, 3);
    assert_true(spool_is_empty(spool));
    spool_destroy(spool);
    assert_false(file_exists(name));
    buffer_free(&batch);
}

TEST(a_spool_keeps_batches_until_they_are_released_even_without_a_disk)
{
    setenv("TMPDIR", ".", 1);
    check_spool("on-disk");
    check_spool("no/such/directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_come_back_from_their_columns_exactly_with_halves_joined),
        cmocka_unit_test(planes_and_runs_that_are_too_short_or_too_long_are_refused),
        cmocka_unit_test(a_flipped_byte_or_a_cut_costs_only_the_frames_that_it_touches),
        cmocka_unit_test(a_spool_keeps_batches_until_they_are_released_even_without_a_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
