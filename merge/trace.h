/* The metadata of one run: its ranks, hosts, tracks, names and warnings, but not its events.
 *
 * A reader fills it in, and analyses and writers read it. Events refer to it by index, and their
 * times count from base_unix_ns on the reference clock. Members called `name` or `text` of type
 * uint32_t are ids in `names`. Not thread-safe. */
#ifndef MERGE_TRACE_H
#define MERGE_TRACE_H

#include "base/map.h"
#include "base/string_table.h"
#include "merge/comm_kernels.h"
#include "merge/exception.h"
#include "merge/sort/spill_buffer.h"
#include "store/event.h"

/* The schema version in a timeline's header and in JSON reports. */
#define TRACE_SCHEMA 1

/* Stands for a missing integer value. JSON shows it as null. */
#define UNKNOWN INT64_MIN

/* The most ranks that a job may have beyond those in the input. Analyses keep most of a kilobyte
 * for each rank of the job, even for an absent one. */
#define TRACE_MAX_ABSENT_RANKS (1 << 17)

/* How a rank's process ended. */
enum rank_end {
    RANK_UNKNOWN,
    RANK_EXIT,
    RANK_SIGNAL,
    RANK_LOST,
    RANK_RUNNING,
    RANK_END_COUNT,
};

/* How a host's clock was aligned with the reference, from best to worst. */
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
    int64_t code;            /* the exit status or signal, or UNKNOWN */
    int64_t lost;            /* how many of its events were lost */
    int64_t heard_unix_ns;   /* when it ended, or else when its node last reported; aligned; or 0 */
    bool was_stopped;        /* it was stopped from outside, as by its launcher */
    bool was_dismissed;      /* its launcher ended it after a successful run; implies was_stopped */
    int64_t aborted_unix_ns; /* when it called MPI_Abort, or 0; known once its events are read */
    bool left_out;           /* not traced or not selected, and so not shown */

    /* Its uncaught Python exception, if raised_unix_ns is not 0. */
    int64_t raised_unix_ns;
    uint32_t exception; /* the type and message, as a name */
    enum exception_kind exception_kind;
};

struct host {
    uint32_t name;
    enum clock_method method;
    int64_t error_ns;  /* the bound on its aligned times' error, or UNKNOWN */
    int64_t drift_ppb; /* positive if it runs faster than the reference; or UNKNOWN */
    bool anonymous;    /* the real host is unknown; this is only a clock, named after its ranks */
};

/* In the order in which a rank's tracks are shown. */
enum track_kind {
    TRACK_THREAD, /* its slices nest; on most other kinds they lie side by side */
    TRACK_RANGES,
    TRACK_REQUESTS,
    TRACK_GPU,
    TRACK_GPU_RANGES, /* these nest too */
    TRACK_NCCL,
    TRACK_SYNC,
    TRACK_MIGRATION,
    TRACK_MEMORY,
    TRACK_SERVED, /* derived slices, for the passive end of a get, put or peer copy */
    TRACK_COUNTERS,
    TRACK_SAMPLES,
};

/* One row of the timeline. */
struct track {
    uint32_t rank; /* for TRACK_SAMPLES, the host */
    enum track_kind kind;
    uint32_t name;
};

/* A warning or remark for the user. */
struct note {
    uint32_t text;
    uint32_t ranks;   /* such as "0-3,8"; empty if the note is about the whole trace */
    bool was_printed; /* rank 0 already printed it while the job ran */
    bool is_remark;   /* it is information, not a warning */
};

/* All zeroes is empty. */
struct trace {
    struct string_table names;
    uint32_t job;
    uint32_t reference_host;
    int64_t attempt;
    int64_t capture; /* the number of the capture that the trace is limited to, or 0 */
    int64_t base_unix_ns;
    int64_t duration_ns;
    ARRAY(struct rank) ranks; /* by rank */
    ARRAY(struct host) hosts;
    ARRAY(struct track) tracks;
    ARRAY(struct note) notes;

    /* Some ranks are missing, so a collective may be matched among the ranks that are present. */
    bool partial;

    /* Holds the arguments of imported events. Borrowed, and NULL unless those are to be kept. It
     * also holds each imported file's own metadata as a JSON object, at the positions in
     * `sources`. */
    struct spill_buffer *texts;
    ARRAY(int64_t) sources;

    /* Empty unless the timeline was reduced to a maximum size. `reduced` is the JSON object that
     * says how. If such a timeline was the input, `whole_ranks` has the rank rows of its header,
     * whose totals cover the whole run. */
    struct buffer reduced, whole_ranks;

    /* The distinct GPUs that imported files name, as a JSON array; or empty. A timeline's header
     * has it, since exports and reduced timelines have no `sources`. */
    struct buffer gpus;

    struct buffer choices; /* lines to print after the error if an input is ambiguous */
    struct map host_by_name, track_by_key;
    struct comm_kernels comm_kernels;
    bool failed; /* out of memory; the function that failed also returned NULL or -1 */
};

void trace_free(struct trace *trace);

static inline const char *trace_name(const struct trace *trace, uint64_t id)
{
    return string_table_get(&trace->names, id);
}

/* These find a rank or host, and add it if it is new. A pointer is valid until the next addition.
 * trace_rank() also returns NULL for a rank that is negative or over the limit. */
struct rank *trace_rank(struct trace *trace, int64_t rank);
int trace_host(struct trace *trace, const char *name);

/* Finds or adds a track, and returns its index. `key` is any value by which the caller tells the
 * rank's tracks of one kind apart. A new track has no name. */
int64_t trace_track(struct trace *trace, uint32_t rank, enum track_kind kind, uint64_t key);

/* Appends the name for an event's track. `thread` is the thread's name, used by the kinds of track
 * that belong to a thread. */
void trace_add_track_name(struct buffer *out, const struct event *event, const char *thread);

/* Returns the track key for an event that belongs to a device or stream rather than a thread. */
uint64_t trace_gpu_place(const struct event *event);

/* The kind of track that an event belongs on. */
enum track_kind trace_track_kind(const struct event *event);

static inline uint32_t trace_rank_of(const struct trace *trace, const struct event *event)
{
    return trace->tracks.items[event->track].rank;
}

/* These convert between a category's name and its number. Names from other tools get numbers from
 * CATEGORY_COUNT on. */
uint32_t trace_category(struct trace *trace, const char *name);
const char *trace_category_name(const struct trace *trace, uint32_t category);

/* What a kernel of this name does. Caches its answers. */
static inline struct comm_kernel trace_comm_kernel(struct trace *trace, uint32_t name)
{
    if (comm_kernels_known_to_compute(&trace->comm_kernels, name))
        return (struct comm_kernel){0};
    return comm_kernels_find(&trace->comm_kernels, &trace->names, name, &trace->failed);
}

/* Whether it communicates, as NCCL's kernels do. */
static inline bool trace_is_nccl_kernel(struct trace *trace, uint32_t name)
{
    return trace_comm_kernel(trace, name).role != ROLE_COMPUTES;
}

/* Whether the event is a kernel that only waits, and has no partners to show for how long it had
 * to. All of its time then counts as waiting. */
static inline bool trace_waits_unpaired(struct trace *trace, const struct event *event)
{
    return event->category == CATEGORY_KERNEL && !fields_has(&event->fields, FIELD_SEQ) &&
           trace_comm_kernel(trace, event->name).role == ROLE_WAITS;
}

/* The name of a host, and of a rank's host. NULL if it is unknown. */
const char *trace_host_name(const struct trace *trace, int host);
const char *trace_host_of(const struct trace *trace, size_t rank);

/* Converts a Unix time from struct rank to trace time, and 0 to UNKNOWN. The result may lie outside
 * the trace. */
static inline int64_t trace_time_of(const struct trace *trace, int64_t unix_ns)
{
    return unix_ns ? unix_ns - trace->base_unix_ns : UNKNOWN;
}

/* False if all hosts are anonymous. Links between hosts cannot be reported then. */
bool trace_knows_hosts(const struct trace *trace);

/* The bound on the clock error between two ranks' times: 0 on one host, or UNKNOWN. */
int64_t trace_error_between(const struct trace *trace, size_t rank, size_t other);

/* Adds a warning about `ranks`, which is a list such as "0-3,8", or "" for the whole trace. */
void trace_note(struct trace *trace, const char *ranks, const char *format, ...) PRINTF_LIKE(3);

/* Turns the latest note from a warning into a remark. */
void trace_soften_note(struct trace *trace);

/* Moves the last note to the front, where it is sure to be shown. */
void trace_put_note_first(struct trace *trace);

/* Returns -ENOMEM if any addition has failed, or else any error of `texts`. */
int trace_check(const struct trace *trace, struct error *err);

/* Receives events from a reader, in any order. take() may change the event, and returns 0 or a
 * negative errno. */
struct event_sink {
    int (*take)(void *context, struct event *event, struct error *err);
    void *context;
};

#endif
