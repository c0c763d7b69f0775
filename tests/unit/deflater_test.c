/* zlib is the oracle. */
#include <zlib.h>

#include "merge/codec/deflate.h"
#include "merge/codec/put.h"
#include "tests/unit/portable.h"
#include "tests/unit/unit.h"

static void add_noise(struct buffer *text, size_t count, uint64_t kinds)
{
    while (count--)
        buffer_add_char(text, (char)random_below(kinds));
}

/* Noise and repeats of any length and distance, with hints that are right, wrong or absurd. */
static void make_piece(struct hinted_text *piece, size_t size_bytes)
{
    struct buffer *text = &piece->text;
    uint64_t kinds = 1 + random_below(256), noise = UINT64_C(1) << random_below(12);

    while (text->size < size_bytes) {
        add_noise(text, 1 + random_below(noise), kinds);
        size_t reach = UINT64_C(1) << random_below(17);
        size_t distance = 1 + random_below(MIN(text->size, reach));
        struct deflate_hint hint = {(uint32_t)text->size, (uint32_t)(text->size - distance)};

        if (!random_below(20) && text->size > DEFLATER_REACH)
            hint.earlier = hint.offset - DEFLATER_REACH - (uint32_t)random_below(2);
        for (size_t i = 0, count = random_below(random_below(8) ? 40 : 800); i < count; i++)
            buffer_add_char(text, text->data[hint.earlier + i]);
        if (!random_below(10))
            hint.earlier = (uint32_t)random_below(2 * size_bytes);
        REQUIRE(!random_below(4) || ARRAY_PUSH(piece->hints, hint));
    }
    text->size = size_bytes;
}

static void free_piece(struct hinted_text *piece)
{
    buffer_free(&piece->text);
    free(piece->hints.items);
}

static void check_stream(struct buffer *deflated, const struct buffer *text)
{
    struct buffer inflated = {0};
    z_stream stream = {0};

    buffer_add(deflated, DEFLATER_END, sizeof(DEFLATER_END) - 1);
    REQUIRE(buffer_reserve(&inflated, text->size + 1) && inflateInit2(&stream, -MAX_WBITS) == Z_OK);
    stream.next_in = (Bytef *)deflated->data;
    stream.avail_in = (uInt)deflated->size;
    stream.next_out = (Bytef *)inflated.data;
    stream.avail_out = (uInt)text->size + 1;
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    assert_int_equal(stream.total_out, text->size);
    REQUIRE(!stream.avail_in && !memcmp(inflated.data, text->data, text->size));
    inflateEnd(&stream);
    buffer_free(&inflated);
}

TEST(pieces_make_one_stream_whose_bytes_depend_on_neither_processor_nor_history)
{
    struct deflater *used = deflater_create();
    struct buffer all = {0}, deflated[3] = {0};

    for (size_t round = 0; round < 400; round++) {
        struct deflater *fresh = deflater_create();
        struct hinted_text piece = {0};

        REQUIRE(used && fresh);
        make_piece(&piece, round < 40 ? round : random_below(UINT64_C(1) << random_below(19)));
        buffer_add(&all, piece.text.data, piece.text.size);
        uint32_t crc = deflater_add(used, &piece, &deflated[0]);

        assert_int_equal(crc, crc32_z(0, (const Bytef *)piece.text.data, piece.text.size));
        setenv("CLUSTERTRACE_CPU", "baseline", 1);
        deflater_add(fresh, &piece, &deflated[1]);
        portable_deflater_add(fresh, &piece, &deflated[2]);
        unsetenv("CLUSTERTRACE_CPU");
        deflater_destroy(fresh);
        free_piece(&piece);
    }
    for (size_t i = 1; i < ARRAY_LEN(deflated); i++) {
        REQUIRE(deflated[i].size == deflated[0].size && !deflated[i].failed);
        REQUIRE(!memcmp(deflated[i].data, deflated[0].data, deflated[0].size));
        buffer_free(&deflated[i]);
    }
    check_stream(&deflated[0], &all);
    buffer_free(&deflated[0]);
    buffer_free(&all);
    deflater_destroy(used);
}

static size_t deflated_bytes(struct hinted_text *piece)
{
    struct deflater *deflater = deflater_create();
    struct buffer deflated = {0};

    REQUIRE(deflater);
    deflater_add(deflater, piece, &deflated);
    size_t size_bytes = deflated.size;

    check_stream(&deflated, &piece->text);
    deflater_destroy(deflater);
    buffer_free(&deflated);
    free_piece(piece);
    return size_bytes;
}

/* Each byte is half as frequent as the one before, so the rarest would get codes of 20 bits. */
TEST(codes_keep_within_their_limit_and_near_the_entropy)
{
    struct hinted_text piece = {0};

    for (int i = 0; i < 1 << 21; i++)
        buffer_add_char(&piece.text, (char)__builtin_ctzll(random_below(UINT64_MAX) | 1 << 30));
    assert_in_range(deflated_bytes(&piece), (1 << 21) / 4, (1 << 21) * 3 / 8);
}

TEST(noise_hardly_grows_and_repeats_are_found_without_hints)
{
    struct hinted_text noise = {0}, repeats = {0};

    add_noise(&noise.text, 500000, 256);
    for (int i = 0; i < 500; i++)
        buffer_add(&repeats.text, noise.text.data, 1000);
    assert_in_range(deflated_bytes(&noise), 500000, 505000);
    assert_in_range(deflated_bytes(&repeats), 1000, 6000);
}

TEST(numbers_are_written_as_printf_writes_them)
{
    for (int i = 0; i < 100000; i++) {
        uint64_t bits = i < 2000 ? (uint64_t)i : random_below(UINT64_MAX) >> random_below(64);
        int64_t value = i == 2000 ? INT64_MIN : (int64_t)(i % 3 ? bits : -bits);
        char ours[PUT_MAX_NUMBER_BYTES], theirs[32];

        *put_int(ours, value) = '\0';
        snprintf(theirs, sizeof(theirs), "%lld", (long long)value);
        assert_string_equal(ours, theirs);
        value &= INT64_MAX;
        *put_microseconds(ours, value) = '\0';
        snprintf(theirs, sizeof(theirs), "%lld.%03d", (long long)value / 1000, (int)(value % 1000));
        assert_string_equal(ours, theirs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            pieces_make_one_stream_whose_bytes_depend_on_neither_processor_nor_history),
        cmocka_unit_test(codes_keep_within_their_limit_and_near_the_entropy),
        cmocka_unit_test(noise_hardly_grows_and_repeats_are_found_without_hints),
        cmocka_unit_test(numbers_are_written_as_printf_writes_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
