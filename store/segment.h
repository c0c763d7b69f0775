/* The append-only files of stores and spools, named 00000001.seg and onward in their directory.
 *
 *     file   "CLTSTORE", version (u32), its complement (u32), frames
 *     frame  magic (u32), size (u32), XXH3 of the batch (u64), the batch
 *
 * Numbers are little-endian. A reader skips damage by looking for the next frame that checks. A
 * writer holds a lock on its file, which tells a reader that a last half frame is still to come. */
#ifndef STORE_SEGMENT_H
#define STORE_SEGMENT_H

#include "base/buffer.h"
#include "base/file.h"

#define SEGMENT_VERSION 1
#define SEGMENT_HEAD_BYTES 16

struct segment_place {
    uint32_t file;
    int64_t offset; /* of the batch, after the frame's head */
};

struct path segment_path(const char *directory, uint32_t file);

/* The number in a segment's name, or -1 for any other name. */
int64_t segment_number(const char *name);

/* The numbers of a directory's segments, rising. The caller frees *files. */
int segment_list(const char *directory, uint32_t **files, size_t *count, struct error *err);

/* Whether a file that starts with these bytes is a segment, allowing for one damaged byte. */
bool segment_detect(const void *head, size_t size_bytes);

struct segment_writer;

/* Continues after the directory's last segment, starting a new one every file_bytes. With
 * `durable`, a full segment is synchronised before it is closed. */
int segment_writer_open(const char *directory, int64_t file_bytes, bool durable,
                        struct segment_writer **out, struct error *err);
void segment_writer_close(struct segment_writer *writer);

/* The next batch begins a new segment, whose number is above `file`. */
void segment_writer_skip_past(struct segment_writer *writer, uint32_t file);

/* On failure the file is as it was. `place` may be NULL. */
int segment_writer_append(struct segment_writer *writer, const struct buffer *batch,
                          struct segment_place *place, struct error *err);

/* The same for several at once: the first frames each in memory, and the second writes them all to
 * one file. `end` is the place after them. */
void segment_add_frame(struct buffer *frames, const struct buffer *batch);
int segment_writer_append_frames(struct segment_writer *writer, const struct buffer *frames,
                                 struct segment_place *end, struct error *err);

/* What a file begins with, for one that is made without a writer. */
void segment_add_head(struct buffer *out);

/* Makes everything appended so far survive a power cut. */
int segment_writer_sync(struct segment_writer *writer, struct error *err);

struct segment_reader {
    int fd;
    int64_t offset;
    int64_t size_bytes; /* as found on opening; lower it to read less */
    int64_t damaged_bytes;
    int64_t first_damage; /* its offset */
    struct buffer batch;
};

/* -ENOTSUP for a newer version. Close the reader even if this fails. */
int segment_reader_open(struct segment_reader *reader, const char *path, struct error *err);
void segment_reader_close(struct segment_reader *reader);

/* Returns 1 with the next whole batch in reader->batch, 0 at the end, or -errno. */
int segment_reader_next(struct segment_reader *reader);

#endif
