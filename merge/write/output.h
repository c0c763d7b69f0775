/* A file that appears whole or not at all, as one gzip member if its name ends in .gz. It is given
 * in pieces, which several threads format and compress. Its bytes depend on the pieces alone. */
#ifndef MERGE_WRITE_OUTPUT_H
#define MERGE_WRITE_OUTPUT_H

#include "merge/write/deflater.h"

struct output;

int output_open(const char *path, struct output **out, struct error *err);

/* Into a file that is open already, and stays so. */
int output_open_unnamed(int fd, struct output **out, struct error *err);

/* For a stretch from the middle of a file, without a gzip member's head and end. */
int output_open_part(const char *path, bool compressed, struct output **out, struct error *err);

/* Only counts what would be written to `path`. Writing fails with -EFBIG past the limit. */
int output_open_trial(const char *path, int64_t limit_bytes, struct output **out,
                      struct error *err);

/* Appends the text of a piece, and marks a failure there. It runs on any thread, until the output
 * is closed. */
typedef void output_formatter(const void *context, const struct buffer *piece,
                              struct hinted_text *out);

/* These take the piece and leave it empty. A failure to write may come with a later one. */
int output_write(struct output *output, struct buffer *text, struct error *err);
int output_format(struct output *output, output_formatter *format, const void *context,
                  struct buffer *piece, struct error *err);

struct output_totals {
    int64_t file_bytes, text_bytes;
    uint64_t crc; /* of the text, if it is compressed */
};

/* Appends the file of such a part. */
int output_add_part(struct output *output, const char *path, const struct output_totals *part,
                    struct error *err);

/* Optional. Ends the writing. */
int output_finish(struct output *output, struct output_totals *totals, struct error *err);

/* If `rc` is 0 the file is finished and gets its name, else it is removed and `rc` returned. */
int output_close(struct output *output, int rc, struct error *err);

#endif
