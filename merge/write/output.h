/* A file that appears whole or not at all, as one gzip member if its name ends in .gz. It is given
 * in pieces, which several threads format and compress. Its bytes depend on the pieces alone. */
#ifndef MERGE_WRITE_OUTPUT_H
#define MERGE_WRITE_OUTPUT_H

#include "base/buffer.h"

struct output;

int output_open(const char *path, struct output **out, struct error *err);

/* Into a file that is open already, and stays so. */
int output_open_unnamed(int fd, struct output **out, struct error *err);

/* Only counts what would be written to `path`. Writing fails with -EFBIG past the limit. */
int output_open_trial(const char *path, int64_t limit_bytes, struct output **out,
                      struct error *err);

/* Appends the text of a piece, and marks a failure there. It runs on any thread, until the output
 * is closed. */
typedef void output_formatter(const void *context, const struct buffer *piece, struct buffer *text);

/* These take the piece and leave it empty. A failure to write may come with a later one. */
int output_write(struct output *output, struct buffer *text, struct error *err);
int output_format(struct output *output, output_formatter *format, const void *context,
                  struct buffer *piece, struct error *err);

/* Optional. Ends the writing, and gives the size of the file and of its text. */
int output_finish(struct output *output, int64_t *file_bytes, int64_t *text_bytes,
                  struct error *err);

/* If `rc` is 0 the file is finished and gets its name, else it is removed and `rc` returned. */
int output_close(struct output *output, int rc, struct error *err);

#endif
