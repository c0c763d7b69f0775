/* Tests of the external sort, the spill buffer and the layout of slices on lanes. */
#include "base/file.h"
#include "base/ordered_pool.h"
#include "merge/sort/sorter.h"
#include "merge/sort/spill_buffer.h"
#include "merge/write/lanes.h"
#include "tests/unit/unit.h"

#define RECORDS 30000

struct record {
    struct sort_key key;
    uint64_t number;
    size_t size_bytes;
};

static int compare_records(const void *left, const void *right)
{
    const struct record *a = left, *b = right;

    for (int i = 0; i < 3; i++) {
        if (a->key.part[i] != b->key.part[i])
            return COMPARE(a->key.part[i], b->key.part[i]);
    }
    return COMPARE(a->number, b->number);
}

/* The key's words are of any size, and some are the same in every record. */
static void fill_data(uint64_t *data, const struct record *record)
{
    data[0] = record->number;
    for (size_t i = 1; i * 8 < record->size_bytes; i++)
        data[i] = hash_pair(i % 3 ? record->number : 0, i) >> (record->number * i % 64 & -(i % 2));
}

/* With `rises`, the keys of each first part come nearly in order. */
static void check_sorting(size_t budget_bytes, uint64_t first_parts, bool rises)
{
    static struct record records[RECORDS];
    static uint64_t data[SORTER_MAX_RECORD_BYTES / 8];
    struct sorter *sorter = sorter_create(&(struct sort_budget){budget_bytes, "."}, 100);
    struct sorted_record got;

    for (uint64_t i = 0; i < RECORDS; i++) {
        struct sort_key key = {{hash_pair(random_below(first_parts), 0),
                                random_below(50) + (rises ? i : 0), i % 2 ? ~i : 0}};

        records[i] = (struct record){key, i, random_below(i % 100 ? 48 : sizeof(data) + 1)};
        fill_data(data, &records[i]);
        assert_int_equal(sorter_add(sorter, records[i].key, data, records[i].size_bytes, &err), 0);
    }
    qsort(records, RECORDS, sizeof(*records), compare_records);
    for (int pass = 0; pass < 2; pass++) {
        assert_int_equal(sorter_rewind(sorter, &err), 0);
        for (size_t i = 0; i < RECORDS; i++) {
            assert_int_equal(sorter_next(sorter, &got, &err), 1);
            assert_true(sort_key_equal(got.key, records[i].key));
            assert_int_equal(got.size_bytes, records[i].size_bytes);
            fill_data(data, &records[i]);
            REQUIRE(!memcmp(got.data, data, got.size_bytes));
        }
        assert_int_equal(sorter_next(sorter, &got, &err), 0);
    }
    sorter_destroy(sorter);
}

TEST(sorting_agrees_with_qsort_in_memory_and_on_disk)
{
    for (int round = 0; round < 8; round++) {
        uint64_t first_parts = (uint64_t[]){1, 3, 200, RECORDS}[round % 4];

        setenv("CLUSTERTRACE_CPU", round % 3 ? "" : "baseline", 1);
        ordered_pool_choose_threads(1 + round % 2);
        check_sorting(64 << 20, first_parts, round < 4);
        check_sorting(1 << 20, first_parts, round < 4);
        check_sorting(0, first_parts, round < 4);
    }
}

TEST(a_sorter_that_cannot_spill_says_where_and_what_to_do)
{
    struct sorter *sorter = sorter_create(&(struct sort_budget){0, "absent"}, 100);
    int rc = 0;

    for (int i = 0; i < RECORDS && rc == 0; i++)
        rc = sorter_add(sorter, (struct sort_key){{0}}, "", 0, &err);
    assert_int_equal(rc, -ENOENT);
    assert_true(strstr(err.message, "absent") && strstr(err.message, "--memory"));
    sorter_destroy(sorter);
}

TEST(slices_on_one_lane_nest_or_follow_each_other)
{
    static struct {
        int64_t start, end, lane;
    } slices[3000];
    struct lanes lanes = {0};

    for (int nest = 0; nest < 2; nest++) {
        lanes_reset(&lanes, nest);
        for (int i = 0; i < 3000; i++) {
            slices[i].start = i;
            slices[i].end = i + (int64_t)random_below(i < 1000 ? 20 : 900);
            slices[i].lane = lanes_place(&lanes, i, slices[i].end);
            for (int j = 0; j < i; j++) {
                if (slices[j].lane == slices[i].lane && slices[j].end > i)
                    assert_true(slices[j].end >= slices[i].end && (nest || i >= 1000));
            }
        }
    }
    lanes_free(&lanes);
}

TEST(many_requests_that_end_together_take_few_lanes_of_limited_depth)
{
    struct lanes lanes = {0};

    lanes_reset(&lanes, false);
    for (int i = 0; i < 10000; i++)
        lanes_place(&lanes, i, 20000);
    assert_in_range(lanes.used, 64 + 9936 / 255, 110);
    lanes_free(&lanes);
}

TEST(scratch_gives_back_what_it_was_given_in_memory_and_on_disk)
{
    struct spill_buffer *scratch = spill_buffer_create(&(struct sort_budget){1 << 20, "."}, 10);
    static int64_t offsets[3000];
    static char text[40000];

    REQUIRE(scratch);
    for (size_t i = 0; i < ARRAY_LEN(offsets); i++) {
        memset(text, (int)i, sizeof(text));
        offsets[i] = spill_buffer_add_sized(scratch, text, i % 100 ? i % 100 : sizeof(text));
    }
    for (size_t round = 0; round < 10000; round++) {
        size_t i = random_below(ARRAY_LEN(offsets)), size;
        const char *found = spill_buffer_get_sized(scratch, offsets[i], &size);

        REQUIRE(found && size == (i % 100 ? i % 100 : sizeof(text)) && found[size - 1] == (char)i);
        if (size < 2)
            continue;
        spill_buffer_replace(scratch, offsets[i] + 4, (char[]){(char)round}, 1);
        REQUIRE(*(const char *)spill_buffer_get_sized(scratch, offsets[i], &size) == (char)round);
    }
    assert_int_equal(spill_buffer_check(scratch, &err), 0);
    spill_buffer_destroy(scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorting_agrees_with_qsort_in_memory_and_on_disk),
        cmocka_unit_test(a_sorter_that_cannot_spill_says_where_and_what_to_do),
        cmocka_unit_test(slices_on_one_lane_nest_or_follow_each_other),
        cmocka_unit_test(many_requests_that_end_together_take_few_lanes_of_limited_depth),
        cmocka_unit_test(scratch_gives_back_what_it_was_given_in_memory_and_on_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
