/* The staging area for other tools' traces. Each file is read once, and its events are stored here
 * with their own times, since ranks and clock offsets can be worked out only after the last file.
 * merge/repair does that, and then delivers the events.
 *
 * A reader calls import_begin(), then import_event() for each event, and then import_end(). An
 * event belongs to a thread, a thread to a process, and a process becomes a rank or part of one.
 * What the file says about ranks, hosts and clocks goes into import->source and the processes.
 *
 * Running out of memory sets trace->failed, which makes import_end() fail. Not thread-safe. */
#ifndef MERGE_READ_IMPORT_IMPORT_H
#define MERGE_READ_IMPORT_IMPORT_H

#include "merge/read/common/args.h"
#include "merge/read/common/damage.h"
#include "merge/read/common/format.h"
#include "merge/read/import/comm_ops.h"
#include "merge/read/import/listed_groups.h"

/* A linear map from one clock's time to the reference clock's. */
struct clock_line {
    int64_t origin_ns, offset_ns;
    double slope;
};

/* One trace: a file, or one of several documents in a file. */
struct import_source {
    char *path;
    const char *format;
    int64_t base_ns;          /* added to its times to give Unix time, if the file knows that */
    int64_t world_size;       /* or 0 */
    bool only_world;          /* it is known to have no group smaller than the whole job */
    bool from_start;          /* it is known to hold every MPI call of its processes */
    bool one_clock;           /* its processes share one clock, even if their host is unknown */
    bool partial;             /* its collectives may lack some of their ranks */
    bool is_opaque;           /* its format does not say which events communicate */
    bool is_one_process;      /* its format has one file for each process, and gives no pid */
    bool keeps_gpus_together; /* a process is one rank, however many GPUs it has */
    ARRAY(uint32_t) groups;   /* the process groups that it lists: indexes into import->groups */
    struct damage damage;

    /* The rest is set by import_end(). Times are the file's own, without base_ns. */
    int64_t first_ns, last_ns;
    int64_t kept_from_ns, kept_until_ns; /* events that start outside are dropped as damage */
    int64_t first_step, last_step;       /* -1 without steps */
    int64_t event_count;
    uint64_t digest; /* equal for two copies of a trace */
    int64_t events_at, events_end, operations_at;
    size_t operation_count;
    size_t first_process, process_count;
    int64_t description; /* the offset of its JSON description in trace->texts */
    bool has_split_gpus; /* see split_gpus.h */
    bool chosen;         /* it belongs to the run that is to be read */
};

/* The part of a source that belongs to one rank; usually one process of the job. */
struct import_process {
    size_t source;
    int64_t rank;             /* -1 while it is unknown */
    uint32_t host;            /* a name id, or 0 if unknown */
    int64_t pid;              /* or 0 */
    int64_t order;            /* orders those of one source that have no rank */
    uint32_t label;           /* the id of the name that its source gives it, or 0 */
    uint32_t duplicate_index; /* tells it from others that ran at the same time and are otherwise
                                 identical */
    /* The index of the process that gets its events: itself, or another of its source. */
    size_t same_as;
    bool rank_is_from_name, host_is_from_name;
    /* If the file's name has a node and a rank within that node: a key for the two; else 0. */
    uint64_t name_slot;

    /* These are set once ranks and clocks are known. */
    uint32_t ordinal; /* its number among its rank's processes, from 1; 0 if it is the only one */
    size_t epoch;
    struct clock_line line;
};

/* A thread or a GPU stream, as the source tells them apart. */
struct import_thread {
    size_t process;
    /* The text of its pid and tid as name ids, which serve only as keys. */
    uint32_t pid, tid;
    uint32_t name; /* the name of its track */

    /* Which track its first slice goes to. Its arrows go there too. */
    bool has_slice;
    enum track_kind slice_kind;
    uint64_t slice_key;

    int64_t track; /* the track of its last event, plus one */
    uint64_t track_key;
};

/* The events of one source that start within the same 20 hours or so. Counting them by bucket finds
 * timestamps that are far from all others. */
struct time_bucket {
    int64_t number, count, offset;
    int64_t first_ns, last_start_ns, last_ns;
};

/* The kernels of one process on one GPU. */
struct gpu_use {
    size_t process;
    int64_t device, kernels;
    double busy_ns;
};

struct import {
    struct trace *trace;
    const struct sort_budget *budget;
    struct spill_buffer *staged; /* the events and operations of all sources */
    struct args args;
    ARRAY(struct import_source) sources;
    ARRAY(struct import_process) processes;
    ARRAY(struct import_thread) threads;
    ARRAY(struct comm_list) op_lists;
    struct listed_groups groups;
    bool is_aligned; /* all times are on one clock already */

    /* Of the source that is being read. */
    struct import_source *source;
    size_t first_thread;
    struct map process_by_key, thread_by_key, bucket_by_number;
    ARRAY(struct time_bucket) buckets;
    size_t recent_bucket;
    ARRAY(struct comm_op) ops;
    ARRAY(struct comm_hint) hints, steps;
    ARRAY(struct gpu_use) gpu_uses;
    struct map use_by_gpu;
    struct buffer description; /* its top-level keys as JSON members, each after a comma */
};

/* Borrows the trace and the budget. Call import_free() even if this fails. */
int import_start(struct import *import, struct trace *trace, const struct sort_budget *budget,
                 struct error *err);
void import_free(struct import *import);

/* A reader brackets each source with these, and passes its own result as `rc`. If that is a
 * failure, or import_end() fails, the source is forgotten. A source without events is a failure. */
int import_begin(struct import *import, const struct input_file *file, struct error *err);
int import_end(struct import *import, int rc, struct error *err);

/* These find or add a process or a thread of the source, and return its index. The keys are the
 * reader's choice. Every source starts with the process that has key 0. Out of memory, they return
 * 0, which is a valid dummy. */
size_t import_process(struct import *import, uint64_t key);
uint32_t import_thread(struct import *import, size_t process, uint32_t pid, uint32_t tid);

/* Returns the process with key 0. The pointer is valid until another process is added. */
static inline struct import_process *import_main_process(const struct import *import)
{
    return &import->processes.items[import->source->first_process];
}

/* Stores a number in one of the reader's maps. Without memory, import_end() fails. */
static inline void import_map_set(struct import *import, struct map *map, uint64_t key,
                                  uint64_t number)
{
    import->trace->failed |= !map_set(map, key, number);
}

static inline uint32_t import_name(struct import *import, const char *text)
{
    return string_table_add_string(&import->trace->names, text);
}

/* Like import_name(), which returns the id of a name in the trace, but with a format. */
uint32_t import_namef(struct import *import, const char *format, ...) PRINTF_LIKE(2);

/* Returns the number for another tool's category, which is ours if the name is the same. */
uint32_t import_category(struct import *import, const char *name);

/* Stages an event, with the arguments that import->args has collected. Its `track` must be the
 * index of a thread. `offset` is its position in the file, for warnings.
 *
 * The attributes may be NULL. They describe the event itself if it is a kernel or `is_own` is set,
 * and otherwise the kernels that are launched inside it. */
void import_event(struct import *import, struct event *event, const struct comm_attrs *attrs,
                  int64_t offset);

/* Returns the latest end among the source's events so far, ignoring any that are far in time from
 * the last one. */
int64_t import_last_ns(const struct import *import);

/* These set the source and destination of a copy: the first from a name that contains "HtoD",
 * "DtoH" or the like, and the second from the numbers of two GPUs. */
void import_describe_copy(struct import *import, struct event *event, const char *name);
void import_describe_peer_copy(struct import *import, struct event *event, int64_t from,
                               int64_t to);

/* Whether an event with this start is kept, rather than dropped as too far from the others. */
static inline bool import_keeps(const struct import_source *source, int64_t start_ns)
{
    return start_ns >= source->kept_from_ns && start_ns <= source->kept_until_ns;
}

/* Returns the process that gets a thread's events. */
static inline struct import_process *import_process_at(const struct import *import, uint32_t thread)
{
    return &import->processes
                .items[import->processes.items[import->threads.items[thread].process].same_as];
}

/* Returns a key that is the same wherever one process of the job appears in several sources. It
 * never equals a rank. */
uint64_t import_process_key(const struct import_process *process);

/* Returns the next process that has events and belongs to the chosen run, or NULL. */
struct import_process *import_next_process(const struct import *import,
                                           const struct import_process *after);

#define PROCESSES_EACH(process, import)                                                           \
    for (struct import_process *process = import_next_process(import, (import)->processes.items); \
         process; (process) = import_next_process(import, process))

#endif
