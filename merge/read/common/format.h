/* The table of input formats. To add one, write a file that defines a `const struct trace_format`,
 * and add its name to FORMAT_TABLE. Detection, reading and the list of formats in messages all
 * follow from the table. */
#ifndef MERGE_READ_COMMON_FORMAT_H
#define MERGE_READ_COMMON_FORMAT_H

#include "merge/read/common/input_request.h"

/* Where two rows recognise the same thing, the earlier one wins: for example, PaddlePaddle uses
 * some of PyTorch's categories. */
#define FORMAT_TABLE(X)        \
    X(store_format)            \
    X(timeline_json_format)    \
    X(timeline_pftrace_format) \
    X(timeline_xplane_format)  \
    X(horovod_format)          \
    X(paddle_format)           \
    X(paddle_timeline_format)  \
    X(kineto_format)           \
    X(tensorflow1_format)      \
    X(tensorflow2_format)      \
    X(xplane_format)           \
    X(chrome_format)           \
    X(nvprof_format)           \
    X(nsys_format)

struct chrome_dialect;
struct chrome_entry;
struct database;
struct import;
struct to_json;

struct input_file {
    const char *path;
    const struct trace_format *format;
};

/* Reads clustertrace's own files, which have their ranks and clocks already. */
struct native_reader {
    size_t state_bytes; /* the size of `state`, which starts as all zeroes */

    /* Describes the run in `trace`. It borrows that and the files' paths until it is closed. */
    int (*open)(const struct input_request *request, const struct input_file *files, size_t count,
                struct trace *trace, void *state, struct error *err);

    /* Delivers the events with aligned times, and may add tracks and notes to the trace. */
    int (*read)(void *state, const struct sort_budget *budget, const struct event_sink *sink,
                struct error *err);

    /* Frees what `state` owns, also after open() has failed. */
    void (*close)(void *state);
};

/* A format sets its name, the detect functions that suit it, and one way of reading. */
struct trace_format {
    const char *name; /* for messages, and for "format" in a timeline's list of sources */

    /* Optional. A file in a folder whose name contains this gets a warning if it cannot be read,
     * while other such files are skipped silently. */
    const char *extension;

    /* Detection tries these in turn, each for all rows. This one gets any path, even a folder. */
    bool (*detect_path)(const char *path);

    /* Gets the first 4 KiB or so of a regular file, decompressed and followed by a NUL. */
    bool (*detect_head)(const char *head, size_t size_bytes);

    /* For Chrome JSON, these get in the file's order: each top-level key, with the first character
     * of its value; the name of each process; and each other entry, with its name. */
    bool (*detect_key)(const char *key, int value_start);
    bool (*detect_process)(const char *name);
    bool (*detect_event)(const struct chrome_entry *entry, const char *name);

    /* For a SQLite file. See merge/read/sqlite/database.h. */
    bool (*detect_database)(const struct database *database);

    /* Reads another tool's file, as merge/read/import/import.h describes. */
    int (*import)(struct import *import, const struct input_file *file, struct error *err);

    /* Or reads it as Chrome JSON. See merge/read/chrome/chrome.h. */
    const struct chrome_dialect *dialect;

    /* Or reads a SQLite file, which is open, between import_begin() and import_end(). */
    void (*read_database)(struct database *database);

    /* Or reads our own files, all of them together. */
    const struct native_reader *reader;

    /* Optional, for a binary format that is read as Chrome JSON: opens the converter. */
    int (*to_json)(const char *path, struct to_json **out, struct error *err);
};

#define X(format) extern const struct trace_format format;
FORMAT_TABLE(X)
#undef X

#endif
