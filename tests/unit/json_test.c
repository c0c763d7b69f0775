#include <yajl/yajl_parse.h>

#include "base/ordered_pool.h"
#include "base/text.h"
#include "merge/codec/json_parser.h"
#include "tests/unit/portable.h"
#include "tests/unit/unit.h"

struct unread_text {
    const char *at, *end;
};

static size_t read_memory(void *context, void *out, size_t capacity, enum json_fault *fault)
{
    struct unread_text *text = context;
    size_t size = MIN(capacity, (size_t)(text->end - text->at));

    memcpy(out, text->at, size);
    text->at += size;
    *fault = JSON_FINE;
    return size;
}

/* Borrows the text. Two can be open at a time. */
static struct json open_text(const char *text, size_t size_bytes)
{
    static struct unread_text sources[2];
    static size_t opened;
    struct unread_text *source = &sources[opened++ % ARRAY_LEN(sources)];
    struct json json;

    *source = (struct unread_text){text, text + size_bytes};
    REQUIRE(json_open(&json, read_memory, source, &err) == 0);
    return json;
}

TEST(times_are_read_exactly_in_any_notation)
{
    static const char text[] = "[1712195495406752.797, 0.0005, -2.5e-1, 1E3, 7, 4e-9, \"1.5\", "
                               "9223372036854775.807, 9223372036854775.808, 1e30, \"1x\", \"\"]";
    static const int64_t wanted[] = {
        1712195495406752797, 1, -250, 1000000, 7000, 0, 1500, INT64_MAX};
    struct json json = open_text(text, strlen(text));
    const struct json_value *all = json_read(&json, 1);
    size_t i = 0;
    int64_t ns;

    JSON_EACH (value, all) {
        assert_int_equal(json_scaled(value, 3, &ns), i < ARRAY_LEN(wanted));
        if (i < ARRAY_LEN(wanted))
            assert_int_equal(ns, wanted[i]);
        i++;
    }
    assert_int_equal(i, 12);
    json_close(&json);
}

static void check_repaired(const char *text, unsigned flag, const char *wanted)
{
    struct json json = open_text(text, strlen(text));
    const struct json_value *value = json_read(&json, 0);
    struct buffer out = {0};

    if (!value)
        value = json_read_repairing(&json, 0, (const char *const[]){"ts", NULL});
    REQUIRE(value);
    assert_int_equal(value->flags & JSON_MALFORMED, flag);
    json_add_value(&out, value);
    assert_string_equal(buffer_string(&out), wanted);
    buffer_free(&out);
    json_close(&json);
}

TEST(what_writers_get_wrong_is_flagged_and_written_as_valid_json)
{
    check_repaired("[[inf, -nan, NaN]]", JSON_NOT_FINITE, "[[\"inf\",\"-nan\",\"NaN\"]]");
    check_repaired("[\"C:\\new\\utils\"]", JSON_STRAY_BACKSLASH, "[\"C:\\\\new\\\\utils\"]");
    check_repaired("{\"a\": \"C:\\\", \"ts\": 1}", JSON_STRAY_BACKSLASH,
                   "{\"a\":\"C:\\\\\",\"ts\":1}");
    check_repaired("{\"a\": [1, 2,], }", JSON_STRAY_COMMA, "{\"a\":[1,2]}");
    check_repaired("{\"a\": , \"b\": 1}", JSON_NO_VALUE, "{\"a\":null,\"b\":1}");
    check_repaired("[0x1f, 007]", JSON_BARE_WORD, "[\"0x1f\",\"007\"]");
    check_repaired("{\"\xff\": \"a\tb\xc3(\"}", JSON_BAD_BYTES,
                   "{\"\ufffd\":\"a\\u0009b\ufffd(\"}");
    check_repaired("{\"a\": \"f(\"x\", \"y\": 1)\", \"ts\": 1}", JSON_BARE_QUOTES,
                   "{\"a\":\"f(\\\"x\\\", \\\"y\\\": 1)\",\"ts\":1}");
    check_repaired("{\"a\": [\n1]}", 0, "{\"a\": [1]}");
}

TEST(half_a_surrogate_pair_and_a_nul_become_replacement_characters)
{
    static const char text[] = "\"a\\n\\u00e9\\ud83d\\ude00\\ud83d!\\u0000\"";
    struct json json = open_text(text, strlen(text));
    struct buffer out = {0};

    json_add_text(&out, json_read(&json, 0));
    assert_string_equal(buffer_string(&out), "a\n\u00e9\U0001F600\ufffd!\ufffd");
    buffer_free(&out);
    json_close(&json);
}

TEST(a_document_cut_anywhere_is_said_to_be_cut_short)
{
    static const char text[] = "{\"a\\u00e9\xc3\xa9\": [1.5e3, {\"b\": [true, null]}], \"c\": 25}";

    for (size_t size = 1; size < strlen(text); size++) {
        struct json json = open_text(text, size);

        assert_null(json_read(&json, 1));
        assert_int_equal(json.fault, JSON_CUT_SHORT);
        json_close(&json);
    }
}

static void add_one_of(struct buffer *out, const char *const *choices, size_t count)
{
    buffer_add_string(out, choices[random_below(count)]);
}

static void add_space(struct buffer *out)
{
    static const char *const spaces[] = {"", "", "", " ", "\n  ", "\t", "\r\n"};
    add_one_of(out, spaces, ARRAY_LEN(spaces));
}

static void add_string(struct buffer *out)
{
    static const char *const parts[] = {
        "a",          "kernel<float, 128, true>",
        "\\\"",       "\\\\",
        "\\/",        "\\n",
        "\\b",        "\\u0041",
        "\\u20AC",    "\\ud83d\\ude00",
        "\u00e9",     "\u4e2d",
        "\U0001F680", "{",
        "]",          ":",
        ",",          " ",
        "\x7f",
    };

    buffer_add_char(out, '"');
    for (uint64_t n = random_below(random_below(200) ? 8 : 3000); n; n--)
        add_one_of(out, parts, ARRAY_LEN(parts));
    buffer_add_char(out, '"');
}

static void add_document(struct buffer *out, int depth, uint64_t width)
{
    static const char *const scalars[] = {
        "true",
        "false",
        "null",
        "0",
        "-0",
        "12",
        "-7.25",
        "1e9",
        "2E-3",
        "0.5e+10",
        "1712195495406752.797",
        "18446744073709551616",
    };
    uint64_t kind = random_below(depth < 6 ? 5 : 3) + (depth ? 0 : 3);

    add_space(out);
    if (kind < 2) {
        add_one_of(out, scalars, ARRAY_LEN(scalars));
    } else if (kind == 2) {
        add_string(out);
    } else {
        buffer_add_char(out, kind % 2 ? '{' : '[');
        for (uint64_t n = random_below(width); n; n--) {
            add_space(out);
            if (kind % 2) {
                add_string(out);
                add_space(out);
                buffer_add_char(out, ':');
            }
            add_document(out, depth + 1, 5);
            buffer_add_string(out, n > 1 ? "," : "");
        }
        buffer_add_char(out, kind % 2 ? '}' : ']');
    }
    add_space(out);
}

/* Both parsers list what they find in one notation. */
static int list(void *out, char kind, const void *text, size_t size)
{
    buffer_printf(out, "%c%zu:", kind, size);
    buffer_add(out, text, size);
    return 1;
}

static int list_null(void *out)
{
    return list(out, 'w', "null", 4);
}

static int list_boolean(void *out, int value)
{
    return list(out, 'w', value ? "true" : "false", value ? 4 : 5);
}

static int list_number(void *out, const char *text, size_t size)
{
    return list(out, 'n', text, size);
}

static int list_string(void *out, const unsigned char *text, size_t size)
{
    return list(out, 's', text, size);
}

static int list_object(void *out)
{
    return list(out, '{', "", 0);
}

static int list_array(void *out)
{
    return list(out, '[', "", 0);
}

static int list_end(void *out)
{
    return list(out, '.', "", 0);
}

static bool list_by_yajl(const struct buffer *text, struct buffer *out)
{
    static const yajl_callbacks callbacks = {
        list_null,   list_boolean, NULL,     NULL,       list_number, list_string,
        list_object, list_string,  list_end, list_array, list_end,
    };
    yajl_handle parser = yajl_alloc(&callbacks, NULL, out);
    bool valid = yajl_parse(parser, (unsigned char *)text->data, text->size) == yajl_status_ok &&
                 yajl_complete_parse(parser) == yajl_status_ok;

    yajl_free(parser);
    return valid;
}

static void list_value(struct buffer *out, const struct json_value *value)
{
    struct buffer text = {0};

    json_add_text(&text, value);
    if (value->type == JSON_NULL)
        list_null(out);
    else if (value->type < JSON_ARRAY)
        list(out,
             value->type == JSON_STRING   ? 's'
             : value->type == JSON_NUMBER ? 'n'
                                          : 'w',
             text.data, text.size);
    else
        (value->type == JSON_OBJECT ? list_object : list_array)(out);
    buffer_free(&text);
    JSON_EACH (member, value) {
        struct json_value key = json_key_of(member);

        if (value->type == JSON_OBJECT)
            list_value(out, &key);
        list_value(out, member);
    }
    if (value->type >= JSON_ARRAY)
        list_end(out);
}

static bool list_by_us(const struct buffer *text, struct buffer *out)
{
    struct json json = open_text(text->data, text->size);
    const struct json_value *value = json_read(&json, JSON_MAX_DEPTH);
    bool valid = value && !(value->flags & JSON_MALFORMED);

    if (valid)
        list_value(out, value);
    valid = valid && json_peek(&json) == JSON_EOF;
    json_close(&json);
    return valid;
}

static void check_same_listing(struct buffer *a, struct buffer *b)
{
    REQUIRE(a->size && a->size == b->size && !memcmp(a->data, b->data, a->size));
    b->size = 0;
}

TEST(random_documents_give_what_yajl_gives_whole_and_streamed)
{
    struct buffer text = {0}, theirs = {0}, ours = {0}, copy = {0};

    for (int round = 0; round < 2000; round++) {
        text.size = theirs.size = copy.size = 0;
        /* Some are many times the size of a block. */
        add_document(&text, 0, round % 100 ? 6 : 8000);
        REQUIRE(list_by_yajl(&text, &theirs) && list_by_us(&text, &ours));
        check_same_listing(&theirs, &ours);

        struct json json = open_text(text.data, text.size);

        REQUIRE(json_copy(&json, &copy, SIZE_MAX) && list_by_yajl(&copy, &ours));
        check_same_listing(&theirs, &ours);
        json_close(&json);
    }
    buffer_free(&text);
    buffer_free(&theirs);
    buffer_free(&ours);
    buffer_free(&copy);
}

TEST(after_a_random_change_a_document_is_valid_just_when_yajl_says_so)
{
    static const char changes[] = "\"\\{}[]:,.-+eE0 9xu\n\x01\xff";
    struct buffer text = {0}, theirs = {0}, ours = {0};
    int refused = 0;

    for (int round = 0; round < 10000; round++) {
        text.size = theirs.size = ours.size = 0;
        add_document(&text, 0, 6);
        text.data[random_below(text.size)] = changes[random_below(sizeof(changes) - 1)];
        bool valid = list_by_yajl(&text, &theirs);

        /* yajl overlooks a string that is begun after the document's end. */
        if (valid != list_by_us(&text, &ours) && !(valid && ours.size == theirs.size))
            fail_msg("yajl %s %s", valid ? "accepts" : "refuses", buffer_string(&text));
        refused += !valid;
    }
    assert_in_range(refused, 2000, 9000);
    buffer_free(&text);
    buffer_free(&theirs);
    buffer_free(&ours);
}

static void check_same_values(const struct json_value *a, const struct json_value *b)
{
    REQUIRE(!a == !b && (!a || a->span == b->span));
    for (size_t i = 0; a && i < a->span; i++) {
        REQUIRE(a[i].type == b[i].type && a[i].flags == b[i].flags && a[i].span == b[i].span);
        REQUIRE(a[i].size == b[i].size && !memcmp(a[i].text, b[i].text, a[i].size));
        REQUIRE(a[i].key_size == b[i].key_size && !memcmp(a[i].key, b[i].key, a[i].key_size));
    }
}

TEST(vectors_find_what_single_bytes_do)
{
    struct json_scan wide = {.recorded_depth = JSON_MAX_DEPTH}, narrow = wide;
    struct buffer text = {0};

    for (int round = 0; round < 10000; round++) {
        text.size = 0;
        buffer_printf(&text, "[\n%*s", (int)random_below(70), "");
        add_document(&text, 0, 6);
        buffer_add_char(&text, ']');
        if (round % 2)
            text.data[random_below(text.size)] = (char)random_below(256);
        const char *end = json_scan_buffer(&wide, &text);

        REQUIRE(end == portable_json_scan_buffer(&narrow, &text) && (end || round % 2));
        if (end)
            check_same_values(wide.values.items, narrow.values.items);
        else
            REQUIRE(wide.fault == narrow.fault && wide.fault_at == narrow.fault_at);
    }
    free(wide.values.items);
    free(narrow.values.items);
    buffer_free(&text);
}

/* Arrays of objects inside, also in strings, mislead those who scan ahead. */
static void add_element(struct buffer *out)
{
    static const char *const rare[] = {"[{\"a\":1}, {\"b\":[2]},{}]", "\"},{\"", "[[1,inf,]]",
                                       "\"}, {\\\"x\\\": \"", "oops]"};

    buffer_add_string(out, "{\"a\":");
    if (random_below(4))
        add_document(out, 0, random_below(500) ? 4 : 2000);
    else
        add_one_of(out, rare, ARRAY_LEN(rare));
    buffer_add_string(out, "},");
    add_space(out);
}

TEST(objects_that_other_threads_have_scanned_are_those_that_one_finds)
{
    static const char *const keys[] = {"a", NULL};
    struct buffer text = {0};
    size_t scanned_ahead = 0, count = 0;

    buffer_add_char(&text, '[');
    while (text.size < 4 << 20)
        add_element(&text);
    struct json one = open_text(text.data, text.size), many = open_text(text.data, text.size);

    ordered_pool_choose_threads(4);
    REQUIRE(json_take(&one, '[') && json_take(&many, '['));
    for (; json_more(&one, ']'); count++) {
        REQUIRE(json_more(&many, ']') && json_offset(&one) == json_offset(&many));
        const struct json_value *value = json_read_element(&many, 2);

        check_same_values(json_read(&one, 2), value);
        REQUIRE(one.fault == many.fault);
        scanned_ahead += value && value != many.scan.values.items;
        if (!value) {
            json_recover(&one, keys, keys + 1);
            json_recover(&many, keys, keys + 1);
        }
    }
    assert_in_range(scanned_ahead, count / 2, count);
    json_close(&one);
    json_close(&many);
    buffer_free(&text);
}

TEST(any_byte_at_any_place_of_a_name_is_written_as_valid_json)
{
    struct buffer text = {0}, listed = {0};

    for (int byte = 1; byte < 256; byte++) {
        for (size_t place = 0; place < 20; place++) {
            char name[] = "a name of some length";

            name[place] = (char)byte;
            text.size = listed.size = 0;
            text_add_json(&text, name);
            REQUIRE(list_by_yajl(&text, &listed));
            REQUIRE(strstr(buffer_string(&listed), byte < 0x80 ? name : "\ufffd"));
        }
    }
    buffer_free(&text);
    buffer_free(&listed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_exactly_in_any_notation),
        cmocka_unit_test(what_writers_get_wrong_is_flagged_and_written_as_valid_json),
        cmocka_unit_test(half_a_surrogate_pair_and_a_nul_become_replacement_characters),
        cmocka_unit_test(a_document_cut_anywhere_is_said_to_be_cut_short),
        cmocka_unit_test(random_documents_give_what_yajl_gives_whole_and_streamed),
        cmocka_unit_test(after_a_random_change_a_document_is_valid_just_when_yajl_says_so),
        cmocka_unit_test(vectors_find_what_single_bytes_do),
        cmocka_unit_test(objects_that_other_threads_have_scanned_are_those_that_one_finds),
        cmocka_unit_test(any_byte_at_any_place_of_a_name_is_written_as_valid_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
