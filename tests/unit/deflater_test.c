#include <malloc.h>
#include <sys/mman.h>
#include <zlib.h>

#include "base/array.h"
#include "merge/write/deflater.h"
#include "tests/unit/unit.h"

static void add_text(struct buffer *text, size_t size_bytes)
{
    while (text->size < size_bytes)
        buffer_printf(text, ",\n{\"ph\":\"X\",\"ts\":%d}", (int)random_below(100000));
    text->size = size_bytes;
}

static void deflate_anew(const struct buffer *text, struct buffer *out)
{
    struct deflater *deflater = deflater_create();

    REQUIRE(deflater);
    assert_int_equal(deflater_add(deflater, text, out),
                     crc32_z(0, (const Bytef *)text->data, text->size));
    REQUIRE(!out->failed);
    deflater_destroy(deflater);
}

/* ISA-L can hash bits 16 and up of its own address into one of 8,192 slots. */
TEST(the_bytes_do_not_depend_on_where_the_deflater_lies)
{
    struct buffer text = {0}, first = {0}, again = {0};

    add_text(&text, 600);
    deflate_anew(&text, &first);
    mallopt(M_MMAP_THRESHOLD, 64 << 10);
    for (int i = 0; i < 8192; i++) {
        REQUIRE(mmap(NULL, 64 << 10, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
        again.size = 0;
        deflate_anew(&text, &again);
        REQUIRE(again.size == first.size && memcmp(again.data, first.data, first.size) == 0);
    }
    buffer_free(&text);
    buffer_free(&first);
    buffer_free(&again);
}

TEST(pieces_of_any_size_make_one_stream)
{
    static const size_t sizes[] = {1, 0, 2, 3, 17, 300, 65535, 65536, 1, 300000, 9};
    struct buffer all = {0}, deflated = {0}, inflated = {0};
    z_stream stream = {0};

    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        struct buffer text = {0};

        add_text(&text, sizes[i]);
        deflate_anew(&text, &deflated);
        buffer_add(&all, text.data, text.size);
        buffer_free(&text);
    }
    buffer_add(&deflated, DEFLATER_END, sizeof(DEFLATER_END) - 1);
    REQUIRE(buffer_reserve(&inflated, all.size + 1) && inflateInit2(&stream, -MAX_WBITS) == Z_OK);
    stream.next_in = (Bytef *)deflated.data;
    stream.avail_in = (uInt)deflated.size;
    stream.next_out = (Bytef *)inflated.data;
    stream.avail_out = (uInt)all.size + 1;
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    assert_int_equal(stream.total_out, all.size);
    assert_memory_equal(inflated.data, all.data, all.size);
    inflateEnd(&stream);
    buffer_free(&all);
    buffer_free(&deflated);
    buffer_free(&inflated);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bytes_do_not_depend_on_where_the_deflater_lies),
        cmocka_unit_test(pieces_of_any_size_make_one_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
