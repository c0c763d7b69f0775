/* Everything about a run but its events: ranks, hosts, tracks and names. A reader fills it in.
 * Events refer to it by number, and their times count from base_unix_ns on the reference clock. */
#ifndef MERGE_TRACE_H
#define MERGE_TRACE_H

#include "base/map.h"
#include "base/string_table.h"
#include "merge/sort/spill_buffer.h"
#include "store/event.h"

/* Of the timeline's header and of reports. */
#define TRACE_SCHEMA 1

#define UNKNOWN INT64_MIN

/* Analyses keep most of a kilobyte for each rank of the job, even for one that the input lacks. */
#define TRACE_MAX_ABSENT_RANKS (1 << 17)

enum rank_end {
    RANK_UNKNOWN,
    RANK_EXIT,
    RANK_SIGNAL,
    RANK_LOST,
    RANK_RUNNING,
    RANK_END_COUNT,
};

/* From best to worst. */
enum clock_method {
    METHOD_REFERENCE,
    METHOD_PINGS,
    METHOD_TRANSFERS,
    METHOD_NONE,
    METHOD_COUNT,
};

extern const char *const rank_end_names[RANK_END_COUNT];
extern const char *const clock_method_names[METHOD_COUNT];

struct rank {
    int host; /* -1 if nothing came from the rank */
    enum rank_end end;
    int64_t code; /* the exit status or signal, or UNKNOWN */
    int64_t lost;
    int64_t heard_unix_ns;   /* aligned: when it ended, or else its node last reported; or 0 */
    bool was_stopped;        /* it was told from outside to end, as by its launcher */
    int64_t aborted_unix_ns; /* when it called MPI_Abort, or 0; known once its events are read */
    bool left_out;           /* it was not traced, or not selected, so it is not shown either */
};

struct host {
    uint32_t name;
    enum clock_method method;
    int64_t error_ns;  /* or UNKNOWN */
    int64_t drift_ppb; /* positive if it runs faster than the reference; or UNKNOWN */
    bool anonymous;    /* only a clock, named after its ranks; their real host is unknown */
};

/* In the order in which a rank's tracks are shown. */
enum track_kind {
    TRACK_THREAD, /* slices nest; on the others they lie side by side */
    TRACK_RANGES,
    TRACK_REQUESTS,
    TRACK_GPU,
    TRACK_GPU_RANGES, /* these nest too */
    TRACK_NCCL,
    TRACK_SYNC,
    TRACK_MIGRATION,
    TRACK_MEMORY,
    TRACK_SERVED, /* derived slices */
    TRACK_COUNTERS,
    TRACK_SAMPLES,
};

struct track {
    uint32_t rank; /* for TRACK_SAMPLES, the host */
    enum track_kind kind;
    uint32_t name;
};

struct note {
    uint32_t text;
    uint32_t ranks; /* a name such as "0-3,8"; empty if it is about the whole trace */
    bool told;      /* rank 0 printed it while the job ran */
    bool is_remark; /* nothing is amiss, so it is no warning */
};

/* All zeroes is empty. */
struct trace {
    struct string_table names;
    uint32_t job;
    uint32_t reference_host;
    int64_t attempt;
    int64_t capture; /* the one that the trace is limited to, or 0 */
    int64_t base_unix_ns;
    int64_t duration_ns;
    ARRAY(struct rank) ranks; /* by rank */
    ARRAY(struct host) hosts;
    ARRAY(struct track) tracks;
    ARRAY(struct note) notes;

    /* Whether a collective may be matched among those of its ranks that are there. */
    bool partial;

    /* Borrowed, and NULL unless other tools' arguments are to be kept. It also holds what their
     * files say beside the events: a JSON object for each of `sources`. */
    struct spill_buffer *texts;
    ARRAY(int64_t) sources;

    /* Empty unless it is reduced to a size: the JSON object that says how, and if it was read so,
     * the header's rows of ranks, whose totals are the whole run's. */
    struct buffer reduced, whole_ranks;

    struct buffer choices; /* printable lines that follow the error, if an input was ambiguous */
    struct map host_by_name, track_by_key, nccl_kernels;
    bool failed; /* out of memory; an adder that fails also returns NULL or -1 */
};

void trace_free(struct trace *trace);

static inline const char *trace_name(const struct trace *trace, uint64_t id)
{
    return string_table_get(&trace->names, id);
}

/* These find, or else add. A pointer is valid until the next addition. */
struct rank *trace_rank(struct trace *trace, int64_t rank);
int trace_host(struct trace *trace, const char *name);

/* `key` is the caller's way of telling the rank's tracks apart. A new track has no name. */
int64_t trace_track(struct trace *trace, uint32_t rank, enum track_kind kind, uint64_t key);

/* Appends the name of an event's track. `thread` is that of its thread, for the kinds that have
 * one.
 */
void trace_add_track_name(struct buffer *out, const struct event *event, const char *thread);

/* What tells a process's tracks apart that belong to no thread. */
uint64_t trace_gpu_place(const struct event *event);

/* The kind of track that an event belongs on. */
enum track_kind trace_track_kind(const struct event *event);

static inline uint32_t trace_rank_of(const struct trace *trace, const struct event *event)
{
    return trace->tracks.items[event->track].rank;
}

/* The number for a category of any name, and back. */
uint32_t trace_category(struct trace *trace, const char *name);
const char *trace_category_name(const struct trace *trace, uint32_t category);

/* Whether a kernel of this name communicates. */
bool trace_is_nccl_kernel(struct trace *trace, uint32_t name);

/* These give NULL if the name is unknown. */
const char *trace_host_name(const struct trace *trace, int host);
const char *trace_host_of(const struct trace *trace, size_t rank);

/* A rank's Unix time as the trace's own, or UNKNOWN for 0. It may lie outside the trace. */
static inline int64_t trace_time_of(const struct trace *trace, int64_t unix_ns)
{
    return unix_ns ? unix_ns - trace->base_unix_ns : UNKNOWN;
}

/* Whether any host's name is known, without which there are no links. */
bool trace_knows_hosts(const struct trace *trace);

/* How far the times of two ranks can be off against each other, or UNKNOWN. */
int64_t trace_error_between(const struct trace *trace, size_t rank, size_t other);

void trace_note(struct trace *trace, const char *ranks, const char *format, ...) PRINTF_LIKE(3);

/* Makes the last note a remark. */
void trace_soften_note(struct trace *trace);

/* Moves the last note to the front, where it is sure to be shown. */
void trace_put_note_first(struct trace *trace);

/* -ENOMEM if any addition has failed. */
int trace_check(const struct trace *trace, struct error *err);

/* Where a reader delivers events, in any order. It may change the event. */
struct event_sink {
    int (*take)(void *context, struct event *event, struct error *err);
    void *context;
};

#endif
