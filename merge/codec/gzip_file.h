/* A file that appears whole or not at all, as one gzip member if its name ends in .gz. It is given
 * in pieces, which several threads format and compress. Its bytes depend on the pieces alone. */
#ifndef MERGE_CODEC_GZIP_FILE_H
#define MERGE_CODEC_GZIP_FILE_H

#include "merge/codec/deflate.h"

struct gzip_file;

int gzip_file_open(const char *path, struct gzip_file **out, struct error *err);

/* Into a file that is open already, and stays so. */
int gzip_file_open_unnamed(int fd, struct gzip_file **out, struct error *err);

/* For a stretch from the middle of a file, without a gzip member's head and end. */
int gzip_file_open_part(const char *path, bool compressed, struct gzip_file **out,
                        struct error *err);

/* Only counts what would be written to `path`. Writing fails with -EFBIG past the limit. */
int gzip_file_open_trial(const char *path, int64_t limit_bytes, struct gzip_file **out,
                         struct error *err);

/* Appends the text of a piece, and marks a failure there. It runs on any thread, until the output
 * is closed. */
typedef void gzip_file_formatter(const void *context, const struct buffer *piece,
                                 struct hinted_text *out);

/* These take the piece and leave it empty. A failure to write may come with a later one. */
int gzip_file_write(struct gzip_file *output, struct buffer *text, struct error *err);
int gzip_file_format(struct gzip_file *output, gzip_file_formatter *format, const void *context,
                     struct buffer *piece, struct error *err);

struct gzip_file_totals {
    int64_t file_bytes, text_bytes;
    uint64_t crc; /* of the text, if it is compressed */
};

/* Appends the file of such a part. */
int gzip_file_add_part(struct gzip_file *output, const char *path,
                       const struct gzip_file_totals *part, struct error *err);

/* Optional. Ends the writing. */
int gzip_file_finish(struct gzip_file *output, struct gzip_file_totals *totals, struct error *err);

/* If `rc` is 0 the file is finished and gets its name, else it is removed and `rc` returned. */
int gzip_file_close(struct gzip_file *output, int rc, struct error *err);

#endif
