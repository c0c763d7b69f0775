/* Damages a recorded store at every byte. */
#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/batch_reader.h"
#include "store/segment.h"
#include "tests/unit/unit.h"

#define HEAD_BYTES 16 /* of a file, and of a frame */
#define MAX_FRAMES 31
#define COPY "copy.seg"

static char whole[16384];
static size_t whole_bytes, frame_count, ends[MAX_FRAMES];
static uint64_t identities[MAX_FRAMES];

struct outcome {
    unsigned frames; /* a bit for each that was read */
    int64_t damaged_bytes;
};

/* Of all that a batch holds. */
static uint64_t identity_of(const Ct__Batch *batch)
{
    struct buffer bytes = {0};

    REQUIRE(message_pack(batch, &bytes));
    uint64_t identity = hash_bytes(bytes.data, bytes.size);

    buffer_free(&bytes);
    return identity;
}

/* Follows the sizes, without the reader that is under test. */
static int load_kept_store(void **state)
{
    int fd = open(FIXTURES "/format2.store/00000001.seg", O_RDONLY | O_CLOEXEC);

    (void)state;
    REQUIRE(fd >= 0);
    whole_bytes = (size_t)file_read_at(fd, whole, sizeof(whole), 0);
    close(fd);
    for (size_t at = HEAD_BYTES; at < whole_bytes; frame_count++) {
        uint32_t size;

        memcpy(&size, whole + at + 4, sizeof(size));
        Ct__Batch *batch =
            message_unpack(&ct__batch__descriptor, whole + at + HEAD_BYTES, le32toh(size));

        REQUIRE(batch && frame_count < MAX_FRAMES);
        identities[frame_count] = identity_of(batch);
        ends[frame_count] = at += HEAD_BYTES + le32toh(size);
        message_free(batch);
    }
    return frame_count > 5 ? 0 : -1;
}

static int note_batch(void *context, const Ct__Batch *batch, struct error *unused)
{
    uint64_t identity = identity_of(batch);
    size_t frame = 0;

    (void)unused;
    while (frame < frame_count && identities[frame] != identity)
        frame++;
    REQUIRE(frame < frame_count);
    ((struct outcome *)context)->frames |= 1u << frame;
    return 0;
}

static struct outcome scan_again(struct batch_reader *files)
{
    struct outcome outcome = {0};

    assert_int_equal(batch_reader_scan(files, note_batch, &outcome, &err), 0);
    outcome.damaged_bytes = files->files.items[0].damaged_bytes;
    return outcome;
}

static struct outcome scan(const char *path)
{
    struct batch_reader files = {0};

    REQUIRE(batch_reader_add(&files, path, &err) == 0);
    struct outcome outcome = scan_again(&files);

    batch_reader_free(&files);
    return outcome;
}

static int make_copy(void)
{
    int fd = open(COPY, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    REQUIRE(fd >= 0 && file_write_all(fd, whole, whole_bytes) == 0);
    return fd;
}

static void put_byte(int fd, size_t at, int value)
{
    REQUIRE(pwrite(fd, &(char){(char)value}, 1, (off_t)at) == 1);
}

/* How many frames end at or before `at`. */
static size_t frames_before(size_t at)
{
    size_t count = 0;

    while (count < frame_count && ends[count] <= at)
        count++;
    return count;
}

static size_t start_of(size_t frame)
{
    return frame ? ends[frame - 1] : HEAD_BYTES;
}

TEST(a_flip_of_any_byte_costs_its_frame_alone_and_is_counted)
{
    unsigned all = (1u << frame_count) - 1;
    int fd = make_copy();

    assert_true(scan(COPY).frames == all && !scan(COPY).damaged_bytes);
    for (size_t at = 0; at < whole_bytes; at++) {
        size_t frame = frames_before(at);
        bool in_head = at < start_of(frame) + HEAD_BYTES;

        /* A head's bytes steer the reader, so each of their bits is tried alone too. */
        for (int bit = in_head ? 0 : 8; bit <= 8; bit++) {
            put_byte(fd, at, whole[at] ^ (bit < 8 ? 1 << bit : 1 + (int)random_below(255)));
            struct outcome found = scan(COPY);

            assert_int_equal(found.frames, at < HEAD_BYTES ? all : all & ~(1u << frame));
            assert_int_equal(found.damaged_bytes,
                             at < HEAD_BYTES ? HEAD_BYTES : ends[frame] - start_of(frame));
        }
        put_byte(fd, at, whole[at]);
    }
    close(fd);
}

/* A cut between frames shows in the ranks that have not ended: see test_store_damage.py. */
TEST(a_cut_at_any_byte_keeps_the_frames_before_it_and_is_counted)
{
    int fd = make_copy();

    for (size_t at = whole_bytes; at-- > 0;) {
        REQUIRE(ftruncate(fd, (off_t)at) == 0);
        struct outcome found = scan(COPY);

        assert_int_equal(found.frames, (1u << frames_before(at)) - 1);
        assert_int_equal(found.damaged_bytes > 0, at != start_of(frames_before(at)));
    }
    close(fd);
}

/* With the first frame written, and *fd open to add the rest as slowly as a test likes. */
static struct segment_writer *start_growing(const char *directory, int *fd)
{
    struct buffer first = {0};
    struct segment_writer *writer = NULL;

    buffer_add(&first, whole + start_of(0) + HEAD_BYTES, ends[0] - start_of(0) - HEAD_BYTES);
    REQUIRE(mkdir(directory, 0700) == 0 &&
            segment_writer_open(directory, 1 << 20, false, &writer, &err) == 0 &&
            segment_writer_append(writer, &first, NULL, &err) == 0);
    buffer_free(&first);
    *fd = open(segment_path(directory, 1).text, O_RDWR | O_CLOEXEC);
    REQUIRE(*fd >= 0);
    return writer;
}

TEST(a_frame_that_is_being_written_is_no_damage_until_its_writer_is_gone)
{
    int fd;
    struct segment_writer *writer = start_growing("growing", &fd);

    for (size_t at = ends[0]; at < ends[2] - 1; at++) {
        put_byte(fd, at, whole[at]);
        struct outcome found = scan("growing");

        assert_int_equal(found.frames, (1u << frames_before(at + 1)) - 1);
        assert_int_equal(found.damaged_bytes, 0);
    }
    /* A size that now reaches past the end must not pass for the same. */
    put_byte(fd, start_of(0) + 6, 1);
    assert_true(scan("growing").frames == 2 && scan("growing").damaged_bytes);
    put_byte(fd, start_of(0) + 6, 0);

    segment_writer_close(writer);
    assert_int_equal(scan("growing").damaged_bytes, ends[2] - 1 - ends[1]);
    close(fd);
}

TEST(a_frame_that_was_completed_between_two_scans_is_no_damage)
{
    struct batch_reader files = {0};
    int fd;
    struct segment_writer *writer = start_growing("finishing", &fd);

    for (size_t at = ends[0]; at < ends[1]; at++) {
        put_byte(fd, at, whole[at]);
        if (at == ends[0] + 5) {
            REQUIRE(batch_reader_add(&files, "finishing", &err) == 0);
            scan_again(&files);
        }
    }
    segment_writer_close(writer);
    struct outcome found = scan_again(&files);

    assert_true(found.frames == 1 && !found.damaged_bytes);
    batch_reader_free(&files);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flip_of_any_byte_costs_its_frame_alone_and_is_counted),
        cmocka_unit_test(a_cut_at_any_byte_keeps_the_frames_before_it_and_is_counted),
        cmocka_unit_test(a_frame_that_is_being_written_is_no_damage_until_its_writer_is_gone),
        cmocka_unit_test(a_frame_that_was_completed_between_two_scans_is_no_damage),
    };
    return cmocka_run_group_tests(tests, load_kept_store, NULL);
}
