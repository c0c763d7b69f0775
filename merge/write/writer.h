/* What a format must do with a timeline. All writers follow one pass, which goes by rank, then by
 * track, then by start with the longest first, and ends with the hosts' samples. The trace's names
 * do not change meanwhile. */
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

    /* The first failure, after which the pass ends. Set `err` only while `rc` is 0. */
    int rc;
    struct error *err;
};

/* One lane of a track. A track's lanes come in order, and their tids lie the number of ranks
 * apart, so that no rank's depend on another's. */
struct row {
    uint32_t rank;
    int64_t lane, tid;
};

static inline int64_t row_pid(const struct row *row)
{
    return TIMELINE_FIRST_PID + (int64_t)row->rank;
}

enum arrow_kind {
    ARROW_LAUNCH,
    ARROW_TRANSFER,
    ARROW_KEPT, /* another tool's, whose end may lie in any open slice; the others', in the last */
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
    const struct event *kept; /* another tool's, whose arguments are its values; or else: */
    const char *unit;
    double value;
    int decimals; /* 0 for all that it has */
};

/* The first member of a format's state. Only `slice` and `close` must be there. */
struct writer {
    struct canvas *canvas;
    void (*process)(struct writer *writer, int64_t pid, const char *name);
    void (*row)(struct writer *writer, const struct row *row, const char *name);
    void (*slice)(struct writer *writer, const struct row *row, const struct event *event);
    void (*arrow)(struct writer *writer, const struct row *row, const struct arrow_end *end);
    void (*counter)(struct writer *writer, const struct counter_value *value);

    /* Between ranks, and around them: passes on all that it has been given. */
    void (*flush)(struct writer *writer);

    /* Writes the rest, unless something has failed, and frees the writer. */
    void (*close)(struct writer *writer);
};

static inline void canvas_check_memory(struct canvas *canvas, bool has_enough)
{
    if (!has_enough && canvas->rc == 0)
        canvas->rc = error_no_memory(canvas->err);
}

/* Such as "rank 3 (node1)". */
void writer_add_rank_name(struct buffer *out, const struct trace *trace, size_t rank);

struct gzip_file;

/* These borrow the output or the folder. NULL when out of memory. */
struct writer *json_writer_create(struct canvas *canvas, struct gzip_file *output);
struct writer *json_writer_create_for_part(struct canvas *canvas, struct gzip_file *output);
struct writer *pftrace_writer_create(struct canvas *canvas, struct gzip_file *output);
struct writer *json_writer_create_for_ranks(struct canvas *canvas, const char *folder);
struct writer *xplane_writer_create(struct canvas *canvas, const char *folder, int64_t file_bytes);

#endif
