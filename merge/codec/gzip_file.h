/* Writes a file that appears complete or not at all, either plain or as one gzip member.
 *
 * The caller hands over pieces, which worker threads format and compress. The file's bytes depend
 * only on the pieces, not on the number of threads. Call these functions from one thread. */
#ifndef MERGE_CODEC_GZIP_FILE_H
#define MERGE_CODEC_GZIP_FILE_H

#include "merge/codec/deflate.h"

struct gzip_file;

struct gzip_options {
    const char *path; /* NULL to write to `fd`, which is open and stays the caller's */
    int fd;
    bool compressed;

    /* A section from the middle of a file, for gzip_file_add_part(). It has no gzip header or
     * trailer. */
    bool is_part;

    /* If not 0, nothing is written and the bytes are only counted. Past this many, writing fails
     * with -EFBIG. */
    int64_t trial_bytes;
};

int gzip_file_open(struct gzip_options options, struct gzip_file **out, struct error *err);

/* Appends the text for a piece to `out`, and sets out->text.failed if it fails. It runs on a worker
 * thread, at any time until the file is closed. */
typedef void gzip_file_formatter(const void *context, const struct buffer *piece,
                                 struct hinted_text *out);

/* Queues a piece, which is the text itself if `format` is NULL. It takes over the buffer's contents
 * and leaves it empty. A failure to write may be reported only by a later call. */
int gzip_file_format(struct gzip_file *output, gzip_file_formatter *format, const void *context,
                     struct buffer *piece, struct error *err);

struct gzip_file_totals {
    int64_t file_bytes, text_bytes;
    uint64_t crc; /* of the text, if the file is compressed */
};

/* Appends a file that was written as a part, and has these totals. */
int gzip_file_add_part(struct gzip_file *output, const char *path,
                       const struct gzip_file_totals *part, struct error *err);

/* Writes all that is pending, and returns the totals. Nothing may be added afterwards. Calling it
 * is optional. */
int gzip_file_finish(struct gzip_file *output, struct gzip_file_totals *totals, struct error *err);

/* Frees the output. If `rc` is 0, the file is finished and renamed to its final name. Otherwise it
 * is removed, and `rc` is returned. */
int gzip_file_close(struct gzip_file *output, int rc, struct error *err);

#endif
