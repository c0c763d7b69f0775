#include "merge/codec/decompress.h"

#include "base/array.h"
#include "base/buffer.h"
#include "tests/unit/unit.h"

/* Reads in the smallest pieces, so that characters are split between reads. */
static void check_read_as(const void *bytes, size_t size_bytes, const char *wanted)
{
    FILE *file = fopen("text", "w");
    struct decompressor *reader = NULL;
    struct buffer text = {0};
    char piece[DECOMPRESSOR_MIN_READ];

    REQUIRE(file && fwrite(bytes, 1, size_bytes, file) == size_bytes && fclose(file) == 0);
    REQUIRE(decompressor_open("text", &reader, &err) == 0);
    for (size_t size; (size = decompressor_read(reader, piece, sizeof(piece)));)
        buffer_add(&text, piece, size);
    assert_string_equal(buffer_string(&text), wanted);
    assert_int_equal(decompressor_fault(reader), DECOMPRESSOR_FINE);
    decompressor_close(reader);
    buffer_free(&text);
}

static void add_unit(struct buffer *out, uint16_t unit, bool is_big_endian)
{
    buffer_add_char(out, (char)(is_big_endian ? unit >> 8 : unit));
    buffer_add_char(out, (char)(is_big_endian ? unit : unit >> 8));
}

TEST(utf16_that_is_cut_anywhere_gives_its_whole_characters)
{
    static const struct {
        uint16_t first, second;
        const char *utf8;
    } characters[] = {
        {'a', 0, "a"},         {0xe9, 0, "\u00e9"},   {0xd83d, 0xde00, "\U0001F600"},
        {0x4e2d, 0, "\u4e2d"}, {0xde00, 0, "\ufffd"}, {0xd83d, '!', "\ufffd!"},
        {'"', 0, "\""},
    };

    for (int is_big_endian = 0; is_big_endian < 2; is_big_endian++) {
        struct buffer units = {0}, wanted = {0};

        add_unit(&units, 0xfeff, is_big_endian);
        for (size_t i = 0; i < 10 * ARRAY_LEN(characters); i++) {
            size_t at = i % ARRAY_LEN(characters), cut = units.size;

            add_unit(&units, characters[at].first, is_big_endian);
            if (characters[at].second)
                add_unit(&units, characters[at].second, is_big_endian);
            for (; cut < units.size; cut++)
                check_read_as(units.data, cut, buffer_string(&wanted));
            buffer_add_string(&wanted, characters[at].utf8);
        }
        buffer_free(&units);
        buffer_free(&wanted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf16_that_is_cut_anywhere_gives_its_whole_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
