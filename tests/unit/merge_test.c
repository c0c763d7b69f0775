#include "base/file.h"
#include "merge/read/json.h"
#include "merge/sorter.h"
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

static void check_sorting(size_t budget_bytes)
{
    static struct record records[RECORDS];
    static uint64_t data[SORTER_MAX_RECORD_BYTES / 8];
    struct sorter *sorter = sorter_create(&(struct sort_budget){budget_bytes, "."}, 100);
    struct sorted_record got;

    for (uint64_t i = 0; i < RECORDS; i++) {
        records[i] = (struct record){{{random_below(3) << 62, random_below(50), i % 2 ? i : 0}},
                                     i,
                                     8 + random_below(i % 100 ? 40 : sizeof(data) - 7)};
        data[0] = i;
        assert_int_equal(sorter_add(sorter, records[i].key, data, records[i].size_bytes, &err), 0);
    }
    qsort(records, RECORDS, sizeof(*records), compare_records);
    for (int pass = 0; pass < 2; pass++) {
        assert_int_equal(sorter_rewind(sorter, &err), 0);
        for (size_t i = 0; i < RECORDS; i++) {
            assert_int_equal(sorter_next(sorter, &got, &err), 1);
            assert_true(sort_key_equal(got.key, records[i].key));
            assert_int_equal(got.size_bytes, records[i].size_bytes);
            assert_memory_equal(got.data, &records[i].number, 8);
        }
        assert_int_equal(sorter_next(sorter, &got, &err), 0);
    }
    sorter_destroy(sorter);
}

TEST(sorting_agrees_with_qsort_in_memory_and_on_disk)
{
    check_sorting(64 << 20);
    check_sorting(0);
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

static struct json open_text(const char *text, size_t size_bytes)
{
    struct json json;

    assert_int_equal(file_replace("text.json", text, size_bytes, 0600, &err), 0);
    assert_int_equal(json_open(&json, "text.json", &err), 0);
    return json;
}

TEST(times_are_read_exactly_in_any_notation)
{
    static const char text[] = "[1712195495406752.797, 0.0005, -2.5e-1, 1E3, 7, 4e-9, 1e30, \"1\"]";
    static const int64_t wanted[] = {1712195495406752797, 1, -250, 1000000, 7000, 0};
    struct json json = open_text(text, strlen(text));
    int64_t ns;

    assert_true(json_enter(&json, JSON_ARRAY));
    for (size_t i = 0; i < ARRAY_LEN(wanted); i++) {
        REQUIRE(json_scaled(&json, 3, &ns));
        assert_int_equal(ns, wanted[i]);
    }
    assert_false(json_scaled(&json, 3, &ns));
    assert_false(json_scaled(&json, 3, &ns));
    assert_null(json.problem);
    json_close(&json);
}

static const char document[] =
    "{\"a\\n\\u00e9\\ud83d\\ude00\\ud83d!\": [1, {\"b\": [true, null]}], \"c\": 25}";

TEST(escapes_are_decoded_and_values_skipped_whole)
{
    struct json json = open_text(document, strlen(document));

    assert_true(json_enter(&json, JSON_OBJECT) && json_key(&json));
    assert_string_equal(json.text.data, "a\n\u00e9\U0001F600\ufffd!");
    json_skip(&json, json_next(&json));
    assert_true(json_key(&json) && json_text_is(&json, "c"));
    json_close(&json);
}

TEST(a_document_cut_anywhere_is_said_to_be_cut_short)
{
    for (size_t size = 1; size < strlen(document); size++) {
        struct json json = open_text(document, size);

        json_skip(&json, json_next(&json));
        REQUIRE(json.problem);
        assert_string_equal(json.problem, "it is cut short");
        json_close(&json);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorting_agrees_with_qsort_in_memory_and_on_disk),
        cmocka_unit_test(a_sorter_that_cannot_spill_says_where_and_what_to_do),
        cmocka_unit_test(slices_on_one_lane_nest_or_follow_each_other),
        cmocka_unit_test(many_requests_that_end_together_take_few_lanes_of_limited_depth),
        cmocka_unit_test(times_are_read_exactly_in_any_notation),
        cmocka_unit_test(escapes_are_decoded_and_values_skipped_whole),
        cmocka_unit_test(a_document_cut_anywhere_is_said_to_be_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
