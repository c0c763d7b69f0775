#include "base/array.h"
#include "base/cli/options.h"
#include "base/map.h"
#include "base/net/address.h"
#include "base/string_table.h"
#include "base/text.h"
#include "tests/unit/unit.h"

TEST(a_map_agrees_with_an_array_through_random_insertions_and_removals)
{
    uint64_t values[500] = {0};
    struct map map = {0};

    for (uint64_t step = 1; step < 100000; step++) {
        uint64_t key = random_below(500);
        struct map_slot *slot = map_find(&map, key << 40);

        assert_int_equal(slot ? slot->number : 0, values[key]);
        values[key] = slot && random_below(2) ? 0 : step;
        if (values[key])
            map_insert(&map, key << 40)->number = step;
        else
            map_remove(&map, slot);
    }
    map_free(&map);
}

TEST(equal_names_share_an_id_and_others_never_do)
{
    struct string_table names = {0};

    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 5000; i++) {
            char name[16];

            snprintf(name, sizeof(name), "%d", i);
            assert_int_equal(string_table_add_string(&names, name), i + 1);
            assert_string_equal(string_table_get(&names, (uint64_t)i + 1), name);
        }
    }
    assert_int_equal(string_table_add(&names, "12\0junk", 7), 13);
    assert_int_equal(string_table_add_string(&names, ""), 0);
    string_table_free(&names);
}

static void check_escape(void (*add)(struct buffer *, const char *), const char *text,
                         const char *wanted)
{
    struct buffer out = {0};

    add(&out, text);
    assert_string_equal(buffer_string(&out), wanted);
    buffer_free(&out);
}

TEST(text_stays_text_in_json_terminals_and_shells)
{
    check_escape(text_add_json, "a\"\\\n\xc3\xa9", "\"a\\\"\\\\\\u000a\xc3\xa9\"");
    /* An overlong form, a surrogate and a sequence that is cut short. */
    check_escape(text_add_json, "\xc0\xaf", "\"\ufffd\ufffd\"");
    check_escape(text_add_json, "\xed\xa0\x80", "\"\ufffd\ufffd\ufffd\"");
    check_escape(text_add_json, "\xf0\x9f", "\"\ufffd\ufffd\"");
    check_escape(text_add_printable, "\x1b[0m\xc2\x9b\x7f", "\\x1b[0m\\x9b\\x7f");
    check_escape(text_add_shell_word, "run/a.json.gz", "run/a.json.gz");
    check_escape(text_add_shell_word, "it's $(x)", "'it'\\''s $(x)'");
}

TEST(quantities_have_three_digits_and_never_round_up_to_a_thousand)
{
    assert_string_equal(text_rate(12.5e6).text, "12.5 MB/s");
    assert_string_equal(text_bytes(999600).text, "1.00 MB");
    assert_string_equal(text_duration(9996).text, "10.0 us");
    assert_string_equal(text_count(-123456).text, "-123,456");
}

TEST(durations_reach_days_and_sizes_terabytes)
{
    int64_t value = 0;

    assert_true(options_parse_duration("1.5d", &value));
    assert_int_equal(value, 36 * 3600 * INT64_C(1000000000));
    assert_true(options_parse_size("2T", &value));
    assert_false(options_parse_size("2d", &value));
    assert_false(options_parse_duration("-1s", &value));
    assert_false(options_parse_duration("1e9d", &value));
    assert_int_equal(value, INT64_C(2) << 40);
}

static void check_strided(const int *numbers, size_t count, const char *want)
{
    struct buffer text = {0};

    text_add_strided_ranges(&text, numbers, count);
    assert_string_equal(buffer_string(&text), want);
    buffer_free(&text);
}

TEST(every_eighth_of_many_ranks_is_a_short_list)
{
    int ranks[1024];

    for (size_t i = 0; i < ARRAY_LEN(ranks); i++)
        ranks[i] = 8 * (int)i + 3;
    check_strided(ranks, ARRAY_LEN(ranks), "3-8187:8");
    check_strided((int[]){9, 8, 7, 6, 0, 1, 2, 3, 20, 22, 24}, 11, "9-6:1,0-3,20,22,24");
}

TEST(a_list_with_strides_is_read_back_as_the_same_numbers)
{
    for (int round = 0; round < 1000; round++) {
        int numbers[64], times[256] = {0}, next = 128, stride = 1;
        size_t count = random_below(ARRAY_LEN(numbers));
        struct buffer text = {0};

        for (size_t i = 0; i < count; i++) {
            stride = random_below(4) ? stride : (int)random_below(9) - 4;
            times[numbers[i] = next = (next + stride) & 255]++;
        }
        text_add_strided_ranges(&text, numbers, count);
        for (const char *at = buffer_string(&text); *at;) {
            struct text_range range = text_take_range(&at);

            for (int64_t number = range.first; number <= range.last; number += range.stride)
                times[number]--;
        }
        for (size_t i = 0; i < ARRAY_LEN(times); i++)
            assert_int_equal(times[i], 0);
        buffer_free(&text);
    }
}

static void check_address(const char *text, const char *host, int port)
{
    struct address address;

    assert_int_equal(address_parse(text, strlen(text), &address, &err), host ? 0 : -EINVAL);
    if (host) {
        assert_string_equal(address.host, host);
        assert_int_equal(address.port, port);
    }
}

TEST(addresses_are_read_in_every_usual_form)
{
    check_address("head", "head", -1);
    check_address("head:80", "head", 80);
    check_address(":0", "", 0);
    check_address("::1", "::1", -1);
    check_address("[::1]:65535", "::1", 65535);
    check_address("head:65536", NULL, 0);
    check_address("head:", NULL, 0);
    check_address("http://head", NULL, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_through_random_insertions_and_removals),
        cmocka_unit_test(equal_names_share_an_id_and_others_never_do),
        cmocka_unit_test(text_stays_text_in_json_terminals_and_shells),
        cmocka_unit_test(quantities_have_three_digits_and_never_round_up_to_a_thousand),
        cmocka_unit_test(durations_reach_days_and_sizes_terabytes),
        cmocka_unit_test(every_eighth_of_many_ranks_is_a_short_list),
        cmocka_unit_test(a_list_with_strides_is_read_back_as_the_same_numbers),
        cmocka_unit_test(addresses_are_read_in_every_usual_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
