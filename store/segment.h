/* Segments: the append-only files of stores and spools, named 00000001.seg and onward.
 *
 *     file   "CLTSTORE", version (u32), its complement (u32), frames
 *     frame  magic (u32), size (u32), XXH3 of the batch (u64), the batch
 *
 * Numbers are little-endian. A reader skips damage by searching for the next frame with a valid
 * checksum. A writer holds a lock on its file, so that a reader can tell a last frame that is still
 * being written from a truncated one. Use each reader or writer from one thread at a time. */
#ifndef STORE_SEGMENT_H
#define STORE_SEGMENT_H

#include "base/buffer.h"
#include "base/file.h"

#define SEGMENT_VERSION 1
#define SEGMENT_HEAD_BYTES 16

struct segment_place {
    uint32_t file;
    int64_t offset; /* of the batch, just after the frame's header */
};

struct path segment_path(const char *directory, uint32_t file);

/* The number in a segment's name, or -1 for any other name. */
int64_t segment_number(const char *name);

/* Lists the numbers of a directory's segments, in ascending order. The caller frees *files. */
int segment_list(const char *directory, uint32_t **files, size_t *count, struct error *err);

/* Whether a file that starts with these bytes is a segment. One damaged byte is tolerated. */
bool segment_detect(const void *head, size_t size_bytes);

struct segment_writer;

/* Opens a writer, whose first segment follows the directory's last. It starts a new one whenever a
 * segment reaches `file_bytes`. With `durable`, a full segment is synced to disk before it is
 * closed. */
int segment_writer_open(const char *directory, int64_t file_bytes, bool durable,
                        struct segment_writer **out, struct error *err);
void segment_writer_close(struct segment_writer *writer);

/* Makes the next batch start a new segment, with a number above `file`. */
void segment_writer_skip_past(struct segment_writer *writer, uint32_t file);

/* Appends a batch. On failure the file is left as it was. `place` may be NULL. */
int segment_writer_append(struct segment_writer *writer, const struct buffer *batch,
                          struct segment_place *place, struct error *err);

/* The same for several batches at once. The first function adds a frame to a buffer, and the second
 * writes all its frames to one segment. `end` is set to the position after them. */
void segment_add_frame(struct buffer *frames, const struct buffer *batch);
int segment_writer_append_frames(struct segment_writer *writer, const struct buffer *frames,
                                 struct segment_place *end, struct error *err);

/* Adds the header of a segment file, for one that is written without a segment_writer. */
void segment_add_head(struct buffer *out);

/* Makes everything appended so far survive a power cut. */
int segment_writer_sync(struct segment_writer *writer, struct error *err);

struct segment_reader {
    int fd;
    int64_t offset;
    int64_t size_bytes; /* the size on opening; lower it to read less */
    int64_t damaged_bytes;
    int64_t first_damage; /* the offset of the first damaged byte */
    struct buffer batch;
};

/* Fails with -ENOTSUP for a newer version. Close the reader even after a failure. */
int segment_reader_open(struct segment_reader *reader, const char *path, struct error *err);
void segment_reader_close(struct segment_reader *reader);

/* Returns 1 with the next intact batch in reader->batch, 0 at the end, or -errno. */
int segment_reader_next(struct segment_reader *reader);

#endif
