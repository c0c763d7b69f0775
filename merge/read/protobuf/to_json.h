/* Gives a trace in a protobuf format as the Chrome JSON that it stands for, a piece at a time, so
 * that it has no reader of its own to keep in step with the others. */
#ifndef MERGE_READ_PROTOBUF_TO_JSON_H
#define MERGE_READ_PROTOBUF_TO_JSON_H

#include "merge/codec/protobuf_stream.h"

/* The first member of a format's state. Damage never spoils the text: it is only noted here. */
struct to_json {
    /* Adds to `text`. False once it has added the end. */
    bool (*produce)(struct to_json *translation);
    void (*release)(struct to_json *translation);

    struct protobuf_stream stream;
    struct buffer text;
    size_t at;
    bool ended, has_entries;

    enum decompressor_fault fault; /* what ended it early */
    int64_t fault_offset;
    int64_t skipped, first_skipped_offset; /* malformed parts */
};

/* These recognise a file by its first bytes: another tool's XSpace, one that we exported, and a
 * Perfetto trace that we wrote. */
bool xplane_is_foreign(const char *head, size_t size_bytes);
bool xplane_is_ours(const char *head, size_t size_bytes);
bool pftrace_is_ours(const char *head, size_t size_bytes);

/* Set *out to NULL first, and close it even if these fail. */
int xplane_to_json_open(const char *path, struct to_json **out, struct error *err);
int pftrace_to_json_open(const char *path, struct to_json **out, struct error *err);
void to_json_close(struct to_json *translation);

/* Returns 0 at the end, or with text.failed. */
size_t to_json_read(struct to_json *translation, void *out, size_t capacity);

/* The rest is for the converters. */

/* Both formats are a repeated field 1. Returns the first bytes of its contents, or nothing if the
 * file does not begin with that field. */
struct protobuf to_json_first_field(const char *head, size_t size_bytes);

/* Opens the stream and begins the JSON object. */
int to_json_start(struct to_json *translation, const char *path, struct error *err);

void to_json_skip(struct to_json *translation, int64_t offset);

/* Notes why the file's fields have ended, unless it is that the file has. */
void to_json_end_file(struct to_json *translation);

/* Starts an entry of traceEvents, and with the first the array. */
struct buffer *to_json_start_entry(struct to_json *translation);
void to_json_end_entries(struct to_json *translation);

/* `tid` is NULL for a process. */
void to_json_add_naming(struct to_json *translation, int64_t pid, const int64_t *tid,
                        struct protobuf name);

void to_json_add_string(struct buffer *out, struct protobuf text);
void to_json_add_real(struct buffer *out, double value);

/* A comma, the key and a time in microseconds. */
void to_json_add_time(struct buffer *out, const char *key, int64_t time_ns);

#endif
