/* Gives a trace in a protobuf format as the Chrome JSON that it stands for, a piece at a time, so
 * that it has no reader of its own to keep in step with the others. */
#ifndef MERGE_BINARY_TRANSLATION_H
#define MERGE_BINARY_TRANSLATION_H

#include "merge/binary/stream.h"

enum binary_format {
    BINARY_NONE,
    BINARY_XPLANE,
    BINARY_OUR_XPLANE,
    BINARY_OUR_PFTRACE,
};

/* The first member of a format's state. Damage never spoils the text: it is only noted here. */
struct translation {
    /* Adds to `text`. False once it has added the end. */
    bool (*produce)(struct translation *translation);
    void (*release)(struct translation *translation);

    struct stream stream;
    struct buffer text;
    size_t at;
    bool ended, has_entries;

    enum bytes_fault fault; /* what ended it early */
    int64_t fault_offset;
    int64_t skipped, first_skipped_offset; /* malformed parts */
};

/* BINARY_NONE also if the file cannot be read. */
enum binary_format translation_detect(const char *path);

/* *out is NULL for BINARY_NONE. Close it even if this fails. */
int translation_open(const char *path, struct translation **out, struct error *err);
void translation_close(struct translation *translation);

/* Returns 0 at the end, or with text.failed. */
size_t translation_read(struct translation *translation, void *out, size_t capacity);

/* For the formats. Detection gets the contents of the file's first field, which may be cut. */
enum binary_format xplane_detect(struct wire head);
enum binary_format pftrace_detect(struct wire head);
struct translation *xplane_translate(const char *path, bool is_ours);
struct translation *pftrace_translate(void);

void translation_skip(struct translation *translation, int64_t offset);

/* Notes why the file's fields have ended, unless it is that the file has. */
void translation_end_file(struct translation *translation);

/* Starts an entry of traceEvents, and with the first the array. */
struct buffer *translation_start_entry(struct translation *translation);
void translation_end_entries(struct translation *translation);

/* `tid` is NULL for a process. */
void translation_add_naming(struct translation *translation, int64_t pid, const int64_t *tid,
                            struct wire name);

void translation_add_string(struct buffer *out, struct wire text);
void translation_add_real(struct buffer *out, double value);

/* A comma, the key and a time in microseconds. */
void translation_add_time(struct buffer *out, const char *key, int64_t time_ns);

#endif
