/* The interface that each output format implements. All writers are driven by one pass over the
 * events, which goes by rank, then by track, then by start with the longest first, and ends with
 * the hosts' samples. The trace's names do not change during a pass. */
#ifndef MERGE_WRITE_WRITER_H
#define MERGE_WRITE_WRITER_H

#include "merge/write/timeline.h"

/* What the writers of one pass share. */
struct canvas {
    const struct trace *trace;
    const struct sort_budget *budget;
    const char *header; /* the JSON object "clustertrace" */
    struct timeline_pass *pass;
    struct distributed *team; /* or NULL */
    struct writer *writers[3];
    size_t writer_count;

    /* The first failure, which ends the pass. Write to `err` only while `rc` is 0. */
    int rc;
    struct error *err;
};

/* One lane of a track. A track's lanes are announced in order. A rank's tids are spaced by the
 * number of ranks, so that they do not depend on any other rank's. */
struct lane_row {
    uint32_t rank;
    int64_t lane, tid;
};

static inline int64_t row_pid(const struct lane_row *row)
{
    return TIMELINE_FIRST_PID + (int64_t)row->rank;
}

enum arrow_kind {
    ARROW_LAUNCH,
    ARROW_TRANSFER,
    /* Another tool's, whose end may lie in any open slice; ours lie in the last slice. */
    ARROW_KEPT,
};

struct arrow_end {
    enum arrow_kind kind;
    bool starts;
    uint64_t id;
    int64_t time_ns;
    const char *category, *name;
};

struct counter_value {
    int64_t pid, time_ns;
    const char *name;
    /* Another tool's counter, whose arguments are its values; if NULL, use the next three. */
    const struct event *kept;
    const char *unit;
    double value;
    int decimals; /* 0 for full precision */
};

/* The first member of a format's state. All functions but `slice` and `close` may be NULL. They
 * report a failure in the canvas. */
struct writer {
    struct canvas *canvas;
    void (*process)(struct writer *writer, int64_t pid, const char *name);
    void (*row)(struct writer *writer, const struct lane_row *row, const char *name);
    void (*slice)(struct writer *writer, const struct lane_row *row, const struct event *event);
    void (*arrow)(struct writer *writer, const struct lane_row *row, const struct arrow_end *end);
    void (*counter)(struct writer *writer, const struct counter_value *value);

    /* Called before each rank, and after the last: passes on all that is buffered. */
    void (*flush)(struct writer *writer);

    /* Writes the rest, unless the pass has failed, and frees the writer. */
    void (*close)(struct writer *writer);
};

/* Calls a function of each writer that has it, unless the pass has failed. */
#define DRAW(canvas, function, ...)                       \
    for (size_t w = 0; w < (canvas)->writer_count; w++) { \
        struct writer *writer = (canvas)->writers[w];     \
        if (writer->function && (canvas)->rc == 0)        \
            writer->function(writer, ##__VA_ARGS__);      \
    }

static inline void canvas_check_memory(struct canvas *canvas, bool has_enough)
{
    if (!has_enough && canvas->rc == 0)
        canvas->rc = error_no_memory(canvas->err);
}

/* Appends the name of a rank's process, such as "rank 3 (node1)". */
void writer_add_rank_name(struct buffer *out, const struct trace *trace, size_t rank);

struct gzip_file;

/* These borrow the output or the folder, and return NULL when out of memory. A part is one
 * process's share in a distributed merge, without the header. */
struct writer *json_writer_create(struct canvas *canvas, struct gzip_file *output, bool is_part);
struct writer *pftrace_writer_create(struct canvas *canvas, struct gzip_file *output);
struct writer *json_writer_create_for_ranks(struct canvas *canvas, const char *folder);
struct writer *xplane_writer_create(struct canvas *canvas, const char *folder, int64_t file_bytes);

#endif
