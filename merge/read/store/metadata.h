/* The metadata pass over a store: everything but the events, gathered without decompressing any. It
 * finds the run's ranks, hosts, clocks and gaps, which the second pass needs to place each event.
 *
 * Call metadata_take() for every batch, then meta_gaps_choose(), metadata_identify(),
 * meta_gaps_measure() and metadata_align(). The functions that return bool return false when out of
 * memory, unless they say otherwise. */
#ifndef MERGE_READ_STORE_METADATA_H
#define MERGE_READ_STORE_METADATA_H

#include "base/hash.h"
#include "base/map_numbers.h"
#include "merge/clock/alignment.h"
#include "merge/trace.h"
#include "store/batch.h"
#include "store/shard_parts.h"

/* The start of the note that names the shards whose stores are missing. */
#define METADATA_LACKS_SHARD "the trace lacks the store of shard"

struct meta_clock {
    /* Must come first, since alignment_solve() is given the same map. */
    struct aligned_clock aligned;
    uint32_t host;                    /* a name id */
    struct clock_pair anchor, latest; /* its earliest wall-clock reading, and the last one taken */
    /* A sample from all over the run, since NTP moves the wall clock. */
    ARRAY(struct clock_pair) readings;
    int64_t reading_gap_ns;
    int64_t shift_ns; /* added after the clock map; set by metadata_align() */
};

/* Converts a time on this clock to the trace's time. */
static inline int64_t metadata_map(struct meta_clock *clock, int64_t time_ns)
{
    return clock_map_apply(&clock->aligned.map, time_ns) + clock->shift_ns;
}

/* An interval on one node's clock: a gap in a process's events, or a capture window. */
struct meta_span {
    int64_t first_ns, last_ns;
    uint64_t events; /* how many a gap has lost */
    uint32_t kind;   /* a gap's Ct__GapCause, or a capture's number */
    bool is_recall;  /* a window that --keep-last held back and then released */
    bool is_trimmed; /* it lies before all that the size cap has left in the store */
};

typedef ARRAY(struct meta_span) meta_spans;

/* A range of a process's running count of events that batches account for, and when those events
 * were recorded. */
struct meta_count {
    uint64_t from, to;
    int64_t first_ns, last_ns;
};

typedef ARRAY(struct meta_count) meta_counts;

/* The batches of one node agent, which are numbered from 1. */
struct meta_stream {
    struct meta_clock *clock;
    uint64_t batches, first_number, last_number;
    uint64_t elsewhere; /* how many of its first batches belong to an earlier run */
    int64_t last_ns;
    uint32_t store; /* an id in metadata.folders, or 0 if only spools have its batches */
    bool has_processes;
    bool is_unfinished; /* the agent had more to send after the last batch */
    bool was_given_up;  /* its shard stopped waiting for it */
    meta_spans windows;
    const struct meta_span *chosen; /* the window of the capture that is being read, or NULL */
};

/* One command that gpuagent ran. */
struct meta_launch {
    Ct__Launch info; /* the latest report */
    struct meta_stream *stream;
    bool is_launcher; /* it is no rank itself; its processes have ranks of their own */
    bool has_ranks;   /* some of its processes, in any attempt, gave a rank */
};

struct meta_process {
    Ct__Process info; /* the latest report, with counts and times over all batches; no `program` */
    uint32_t program;
    uint64_t info_batch; /* the number of the batch that the report came from */
    struct meta_stream *stream;
    meta_spans gaps;
    meta_counts counts;    /* which of its events the batches account for */
    int64_t held_until_ns; /* the time of its last event whose detail --keep-last held back, or 0 */
    int64_t raised_ns;     /* the time of its uncaught exception, or 0 */
    uint32_t exception;    /* a name id */

    /* Set by metadata_identify(). */
    int rank; /* -1 for a launcher or another attempt; for host samples, the host's index */
    /* Its number among its rank's processes with events; 0 if it is the only one. */
    uint32_t ordinal;
    bool is_head; /* its exit is its rank's, unless a gpuagent reports that */
};

/* A message from the probe or the agent about what the trace lacks. */
struct meta_note {
    uint64_t source; /* the id of a process or a launch, or 0 */
    uint32_t text;
    bool is_guess; /* of why there are no GPU events; it is dropped if it proves wrong */

    /* Set by metadata_gather_notes(). */
    int rank;
    bool was_printed;
};

/* Set `trace`; the rest starts as zeroes. The first four maps own the structs above, by id. */
struct metadata {
    struct trace *trace;
    uint64_t reference; /* the id of the collector's clock, or 0 */
    bool has_collector;
    struct map clocks, streams, launches, processes;
    struct map thread_names; /* name ids, by metadata_thread_key() */
    struct map summarised;   /* the set of processes that have step summaries */
    ARRAY(struct meta_note) notes;
    shard_parts shards;
    bool gave_up;     /* the collector stopped waiting for the ranks that have not ended */
    uint32_t capture; /* the only capture to read, or 0 */
    struct string_table jobs;

    /* For metadata_note_store(). */
    const char *segment;         /* the file that is being read */
    struct string_table folders; /* of the segments */
    uint32_t folder, store;      /* ids there: the segment's, and the last that was a store */
    bool stores_overlap;         /* some stream has batches in two stores */
};

void metadata_free(struct metadata *meta);

/* A batch_visitor, whose context is the metadata. */
int metadata_take(void *context, const Ct__Batch *batch, struct error *err);

/* After metadata_take(): notes which store the batch came from. `segment` outlives the scan. */
void metadata_note_store(struct metadata *meta, const Ct__Batch *batch, const char *segment);

/* After the last batch: fails with -EINVAL if the batches belong to several runs. */
int metadata_check_one_run(const struct metadata *meta, struct error *err);

static inline uint64_t metadata_thread_key(uint64_t process, uint32_t thread)
{
    return hash_pair(process, thread);
}

/* For metadata_take(): takes the batch's pings and wall-clock reading. Returns its clock, or NULL
 * when out of memory. */
struct meta_clock *metadata_clocks_take(struct metadata *meta, const Ct__Batch *batch);

/* For metadata_identify(): renumbers the attempts of all launchers' workers, so that they agree. */
bool metadata_number_attempts(struct metadata *meta);

/* For metadata_identify(): clears the rank of each launcher that only inherited it from its pod. */
bool metadata_unrank_launchers(struct metadata *meta);

/* For metadata_identify(). The first refuses the stores of different runs of a job. The second adds
 * a note that names the missing shards. */
int metadata_join_shards(struct metadata *meta, struct error *err);
void metadata_note_shards(struct metadata *meta);

/* Decides which process is which rank in one attempt, or in the latest if that is UNKNOWN. Fills in
 * the trace's ranks and hosts. Fails with -ENOENT if the attempt has no ranks. */
int metadata_identify(struct metadata *meta, int64_t attempt, struct error *err);

/* Aligns the clocks, and fills in the trace's start and duration and its hosts' clock errors. */
int metadata_align(struct metadata *meta, struct error *err);

/* For metadata_align(): fills in when each rank ended or was last heard from, and its uncaught
 * exception. */
void metadata_time_ends(struct metadata *meta);

/* After that: converts a wall-clock time on this rank's host to the trace's time. Returns false if
 * the store has no such rank. */
bool metadata_from_wall(const struct metadata *meta, size_t rank, int64_t unix_ns,
                        int64_t *time_ns);

/* Once the events have been read: adds the store's notes to the trace, each text once, with the
 * ranks that it applies to. */
bool metadata_gather_notes(struct metadata *meta);

/* Returns the command under which the process ran, or NULL if it had no gpuagent. */
static inline struct meta_launch *launch_of(const struct metadata *meta,
                                            const struct meta_process *process)
{
    return map_pointer(&meta->launches, process->info.launch);
}

/* Returns the last time at which the process is known to have been alive, on its node's clock. */
static inline int64_t metadata_last_alive_ns(const struct meta_process *process)
{
    return process->info.end ? process->info.last_ns
                             : MAX(process->info.last_ns, process->stream->last_ns);
}

/* The rest is in metadata_gaps.c. */

/* Takes a batch's gaps and windows, after its processes. Returns false when out of memory. */
bool meta_gaps_take(struct metadata *meta, struct meta_stream *stream, const Ct__Batch *batch);

/* Before metadata_identify(): restricts the reading to one capture unless that is 0, and counts
 * each process's lost events. If *attempt is UNKNOWN and the capture is of an earlier attempt, it
 * becomes that one. Fails with -ENOENT if the store lacks the capture. */
int meta_gaps_choose(struct metadata *meta, int64_t capture, int64_t *attempt, struct error *err);

/* After metadata_identify(), and before metadata_align(): works out the interval that each
 * process's events, gaps and windows span. */
void meta_gaps_measure(struct metadata *meta);

/* Whether an event that starts at this time, on the process's clock, is to be read. */
static inline bool meta_gaps_admit(const struct metadata *meta, const struct meta_process *process,
                                   int64_t start_ns)
{
    const struct meta_span *chosen = process->stream->chosen;

    return start_ns >= process->info.reset_ns &&
           (!meta->capture ||
            (chosen && start_ns >= chosen->first_ns && start_ns <= chosen->last_ns));
}

/* Whether this interval overlaps one of the stream's capture windows. */
bool meta_gaps_have_window(const struct meta_stream *stream, int64_t start_ns, int64_t end_ns);

typedef int meta_span_visitor(void *context, const struct meta_process *process,
                              struct event *event, struct error *err);

/* Passes to `visit` a slice for each gap, and for each rank a slice for each capture and for each
 * interval whose detail --keep-last did not release. Their times are on the process's clock. It
 * also adds notes on what was lost. */
int meta_gaps_draw(struct metadata *meta, meta_span_visitor *visit, void *context,
                   struct error *err);

#endif
