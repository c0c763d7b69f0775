/* A stretch of a JSON timeline, noted down quickly so that another thread can format it. Every
 * entry but text starts with a comma and a new line. */
#ifndef MERGE_WRITE_JSON_CHUNK_H
#define MERGE_WRITE_JSON_CHUNK_H

#include "merge/codec/deflate.h"
#include "merge/write/writer.h"

/* All zeroes is empty. */
struct json_chunk {
    struct buffer entries;
    size_t text_bytes; /* about how long it will be */
};

void json_chunk_add_text(struct json_chunk *piece, const void *text, size_t size_bytes);

/* With `renames_stream`, FIELD_STREAM gets the key TIMELINE_RANK_STREAM_KEY. */
void json_chunk_add_slice(struct json_chunk *piece, const struct trace *trace,
                          const struct row *row, const struct event *event, bool renames_stream);

/* The end's texts must last until the piece is formatted. */
void json_chunk_add_arrow(struct json_chunk *piece, const struct row *row,
                          const struct arrow_end *end);

/* An output_formatter for `entries`. It reads only the names of the trace, which must not change.
 */
void json_chunk_format(const void *trace, const struct buffer *entries, struct hinted_text *out);

#endif
