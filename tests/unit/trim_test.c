#include <sys/stat.h>
#include <unistd.h>

#include "agent/drain/batch_builder.h"
#include "store/batch_reader.h"
#include "store/trim/size_cap.h"
#include "tests/unit/unit.h"

#define STREAMS 3
#define BATCHES 300
#define SEGMENT_BYTES 32768

struct writer {
    struct batch_builder builder;
    Ct__Process process;
    uint64_t open_id;
};

struct census {
    struct string_table names;
    int64_t events, collectives, lost, open, batches, latest_detail;
};

static void add(struct writer *writer, enum shape shape, uint64_t id, enum op op)
{
    struct event event = {.start_ns = 1000 * (int64_t)writer->builder.finished, .shape = shape};

    event.end_ns = event.start_ns + (int64_t)random_below(1000);
    event.category = op ? CATEGORY_MPI : CATEGORY_USER_ANNOTATION;
    fields_set(&event.fields, FIELD_OP, op);
    fields_set(&event.fields, FIELD_PAYLOAD, (int64_t)random_below(UINT32_MAX));
    batch_builder_add_event(&writer->builder, 0, id, &event);
}

/* Each batch ends a slice and begins one. The first also begins one that never ends. */
static void write_batch(struct writer *writer, struct segment_writer *store, struct census *made)
{
    struct buffer bytes = {0};

    batch_builder_list(&writer->builder, &writer->process);
    if (writer->open_id)
        add(writer, SHAPE_CLOSE, writer->open_id, OP_NONE);
    else
        add(writer, SHAPE_OPEN, ++writer->open_id, OP_NONE);
    add(writer, SHAPE_OPEN, ++writer->open_id, OP_NONE);
    for (uint64_t i = random_below(200); i > 0; i--) {
        enum op op = random_below(10) ? OP_NONE : OP_ALLREDUCE;

        add(writer, SHAPE_SLICE, 0, op);
        made->collectives += op == OP_ALLREDUCE;
    }
    made->events += (int64_t)writer->process.events;
    assert_int_equal(batch_builder_finish(&writer->builder, CT__ORIGIN__ORIGIN_AGENT, &bytes, &err),
                     0);
    assert_int_equal(segment_writer_append(store, &bytes, NULL, &err), 0);
    buffer_free(&bytes);
}

static int count_row(void *context, uint32_t process, uint64_t id, struct event *event,
                     struct error *unused)
{
    struct census *census = context;

    (void)process, (void)id, (void)unused;
    census->events += event->shape != SHAPE_CLOSE;
    census->collectives += event_op(event) == OP_ALLREDUCE;
    census->open += (event->shape == SHAPE_OPEN) - (event->shape == SHAPE_CLOSE);
    return 0;
}

static int count_batch(void *context, const Ct__Batch *batch, struct error *error)
{
    struct census *census = context;

    census->batches += batch->first_number ? (int64_t)batch->replaces : 1;
    census->latest_detail = batch->is_thinned ? 0 : census->latest_detail + 1;
    for (size_t i = 0; i < batch->n_gaps; i++)
        census->lost += (int64_t)batch->gaps[i]->events;
    return columns_read(batch, &census->names, count_row, census, error);
}

static struct census take_census(struct batch_reader *files)
{
    struct census census = {0};

    assert_int_equal(batch_reader_scan(files, count_batch, &census, &err), 0);
    string_table_free(&census.names);
    return census;
}

static int64_t bytes_in(const struct batch_reader *files)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < files->files.count; i++)
        bytes += files->files.items[i].reader.size_bytes;
    return bytes;
}

static void check(struct batch_reader *files, const struct census *made)
{
    struct census found = take_census(files);

    assert_int_equal(found.events + found.lost, made->events);
    assert_int_equal(found.open, 2 * STREAMS);
    assert_int_equal(found.batches, BATCHES * STREAMS);
    assert_true(found.latest_detail > 0);
}

static struct census write_store(const char *store, int64_t cap_bytes)
{
    struct writer writers[STREAMS] = {0};
    struct segment_writer *segments;
    struct census made = {0};

    assert_int_equal(mkdir(store, 0700), 0);
    assert_int_equal(segment_writer_open(store, SEGMENT_BYTES, false, &segments, &err), 0);
    for (size_t i = 0; i < STREAMS; i++) {
        assert_int_equal(batch_builder_init(&writers[i].builder, "job", &err), 0);
        ct__process__init(&writers[i].process);
        writers[i].process.id = i + 1;
    }
    for (int i = 0; i < BATCHES * STREAMS; i++) {
        write_batch(&writers[i % STREAMS], segments, &made);
        if (i % 100 == 99)
            assert_int_equal(size_cap_enforce(store, cap_bytes, &err), 0);
    }
    for (size_t i = 0; i < STREAMS; i++)
        batch_builder_free(&writers[i].builder);
    segment_writer_close(segments);
    return made;
}

TEST(a_store_keeps_within_its_cap_and_counts_all_that_it_drops)
{
    static const struct {
        int64_t cap_bytes;
        bool keeps_collectives;
    } cases[] = {{128 << 10, false}, {600 << 10, true}};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct path store = path_format("store%zu", i);
        struct census made = write_store(store.text, cases[i].cap_bytes);
        struct batch_reader files = {0};

        assert_int_equal(batch_reader_add(&files, store.text, &err), 0);
        assert_in_range(bytes_in(&files), cases[i].cap_bytes / 2, cases[i].cap_bytes);
        check(&files, &made);
        assert_true(take_census(&files).lost > 0);
        assert_int_equal(take_census(&files).collectives == made.collectives,
                         cases[i].keeps_collectives);
        batch_reader_free(&files);
    }
}

TEST(trimming_disturbs_no_reader_and_what_a_crash_leaves_of_it_is_not_read_twice)
{
    struct census made = write_store("whole", INT64_MAX);
    struct batch_reader before = {0}, after = {0};

    assert_int_equal(link("whole/00000002.seg", "second"), 0);
    assert_int_equal(batch_reader_add(&before, "whole", &err), 0);
    assert_int_equal(size_cap_enforce("whole", 64 << 10, &err), 0);
    check(&before, &made);
    assert_int_equal(take_census(&before).lost, 0);

    assert_int_equal(link("second", "whole/00000002.seg"), 0);
    assert_int_equal(batch_reader_add(&after, "whole", &err), 0);
    check(&after, &made);
    batch_reader_free(&before);
    batch_reader_free(&after);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_store_keeps_within_its_cap_and_counts_all_that_it_drops),
        cmocka_unit_test(
            trimming_disturbs_no_reader_and_what_a_crash_leaves_of_it_is_not_read_twice),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
