/* Converts a trace in a protobuf format to Chrome JSON as a stream, so that the JSON readers handle
 * it and no second reader must be kept in step with them. The JSON is always well-formed. Damage in
 * the file is only recorded here, for the caller to report. */
#ifndef MERGE_READ_PROTOBUF_TO_JSON_H
#define MERGE_READ_PROTOBUF_TO_JSON_H

#include "merge/codec/protobuf_stream.h"

/* The first member of a converter's state. */
struct to_json {
    /* Appends some more JSON to `text`. Returns false once it has appended the end. */
    bool (*produce)(struct to_json *conv);
    void (*release)(struct to_json *conv);

    struct protobuf_stream stream;
    struct buffer text;
    size_t at;
    bool ended, has_entries;

    enum decompressor_fault fault; /* what ended the file early, if anything */
    int64_t fault_offset;
    int64_t skipped, first_skipped_offset; /* malformed parts that were skipped */
};

/* These recognise a file by its first bytes: another tool's XSpace, one that we exported, and a
 * Perfetto trace that we wrote. */
bool xplane_is_foreign(const char *head, size_t size_bytes);
bool xplane_is_ours(const char *head, size_t size_bytes);
bool pftrace_is_ours(const char *head, size_t size_bytes);

/* Close *out even if these fail. */
int xplane_to_json_open(const char *path, struct to_json **out, struct error *err);
int pftrace_to_json_open(const char *path, struct to_json **out, struct error *err);
void to_json_close(struct to_json *conv);

/* Copies out the next JSON text. Returns 0 at the end, or when out of memory, with text.failed
 * set. */
size_t to_json_read(struct to_json *conv, void *out, size_t capacity);

/* The rest is for the converters. */

/* Both formats are a repeated field 1. Returns the first bytes of its contents, or nothing if the
 * file does not begin with that field. */
struct protobuf to_json_first_field(const char *head, size_t size_bytes);

/* Allocates a converter's state as zeroes, opens its stream and begins the JSON object. */
int to_json_open(const char *path, size_t state_bytes, bool (*produce)(struct to_json *),
                 void (*release)(struct to_json *), struct to_json **out, struct error *err);

/* Counts a malformed part that is skipped. */
void to_json_skip(struct to_json *conv, int64_t offset);

/* Call this when no further field can be read. It records why, unless the file ended properly. */
void to_json_end_file(struct to_json *conv);

/* The first begins an entry of traceEvents, and opens the array if need be. The second closes
 * it. */
struct buffer *to_json_start_entry(struct to_json *conv);
void to_json_end_entries(struct to_json *conv);

/* Emits a thread_name entry, or a process_name entry if `tid` is NULL. */
void to_json_add_naming(struct to_json *conv, int64_t pid, const int64_t *tid,
                        struct protobuf name);

void to_json_add_string(struct buffer *out, struct protobuf text);
void to_json_add_real(struct buffer *out, double value);

/* Appends a comma, the key, and the time in microseconds. */
void to_json_add_time(struct buffer *out, const char *key, int64_t time_ns);

#endif
