/* A section of a JSON timeline, recorded in a compact binary form so that another thread can format
 * it. Each slice and arrow is formatted with a comma and a newline before it. */
#ifndef MERGE_WRITE_JSON_CHUNK_H
#define MERGE_WRITE_JSON_CHUNK_H

#include "merge/codec/deflate.h"
#include "merge/write/writer.h"

/* All zeroes is empty. */
struct json_chunk {
    struct buffer entries;
    size_t text_bytes; /* an estimate of its length once formatted */
};

/* Adds text that is copied to the output as it is. */
void json_chunk_add_text(struct json_chunk *chunk, const void *text, size_t size_bytes);

/* With `renames_stream`, FIELD_STREAM gets the key TIMELINE_RANK_STREAM_KEY. */
void json_chunk_add_slice(struct json_chunk *chunk, const struct trace *trace,
                          const struct lane_row *row, const struct event *event,
                          bool renames_stream);

/* The strings that `end` points to must stay valid until the chunk is formatted. */
void json_chunk_add_arrow(struct json_chunk *chunk, const struct lane_row *row,
                          const struct arrow_end *end);

/* A gzip_file_formatter for `entries`. It reads only the trace's names, which must not change
 * meanwhile. */
void json_chunk_format(const void *trace, const struct buffer *entries, struct hinted_text *out);

#endif
