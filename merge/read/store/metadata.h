/* What a store says apart from its events, gathered in a first pass that decompresses nothing. */
#ifndef MERGE_READ_STORE_METADATA_H
#define MERGE_READ_STORE_METADATA_H

#include "merge/read/store/metadata_clocks.h"
#include "merge/trace.h"
#include "store/shard_parts.h"

/* How the note begins that names missing shards, and gives the remedy. */
#define METADATA_LACKS_SHARD "the trace lacks the store of shard"

/* A time on one clock: a gap in a process's events, or a capture on a node. */
struct metadata_span {
    int64_t first_ns, last_ns;
    uint64_t events; /* of a gap */
    uint32_t kind;   /* a gap's Ct__GapCause, or a capture's number */
    bool is_recall;
    bool is_trimmed; /* it lies before all that the store still has */
};

typedef ARRAY(struct metadata_span) survey_spans;

/* A process's events from one count to another, and the time in which they were recorded. */
struct metadata_count {
    uint64_t from, to;
    int64_t first_ns, last_ns;
};

typedef ARRAY(struct metadata_count) survey_counts;

struct metadata_stream {
    struct metadata_clock *clock;
    uint64_t batches, first_number, last_number;
    uint64_t elsewhere; /* its first batches, if they belong to an earlier run */
    int64_t last_ns;
    bool has_processes;
    bool is_unfinished; /* its last batch is that of an agent with more to send */
    bool was_given_up;  /* by its shard */
    survey_spans windows;
    const struct metadata_span *chosen; /* the capture that is being read, if it has that */
};

struct metadata_launch {
    Ct__Launch told; /* the latest */
    struct metadata_stream *stream;
    bool is_launcher; /* its processes have ranks of their own */
    bool has_ranks;   /* some of its processes, in any attempt, gave a rank */
};

struct metadata_process {
    Ct__Process told; /* summed over the batches, without `program` */
    uint32_t program;
    uint64_t told_in; /* the number of the latest batch */
    struct metadata_stream *stream;
    survey_spans gaps;
    survey_counts counts;  /* which of its events the batches account for */
    int64_t held_until_ns; /* its last event that came without the detail around it, or 0 */

    /* From metadata_identify(). */
    int rank;         /* -1 if it belongs to another attempt; for samples, their host */
    uint32_t ordinal; /* among its rank's processes with events, from 1; 0 if it is the only one */
    bool is_head;     /* its end is its rank's, unless a gpuagent tells of that */
};

/* A message from the probe or the agent about what the trace lacks. */
struct metadata_note {
    uint64_t source; /* the id of a process or a launch, or 0 */
    uint32_t text;
    bool is_guess; /* of why there are no GPU events; it is dropped if it proves wrong */

    /* Set by metadata_gather_notes(). */
    int rank;
    bool was_printed;
};

/* Set `trace`; the rest starts as zeroes. The maps hold the structs above, by id. */
struct metadata {
    struct trace *trace;
    struct metadata_clocks clocks;
    struct map streams, launches, processes;
    struct map thread_names; /* name ids, by metadata_thread_key() */
    struct map summarised;   /* the ids of the processes that have summaries of steps */
    ARRAY(struct metadata_note) notes;
    shard_parts shards;
    bool gave_up;     /* on every rank that has not ended */
    uint32_t capture; /* the only one to read, or 0 */
    struct string_table jobs;
};

void metadata_free(struct metadata *survey);

/* A batch_visitor. */
int metadata_take(void *context, const Ct__Batch *batch, struct error *err);

uint64_t metadata_thread_key(uint64_t process, uint32_t thread);

/* For metadata_identify(): gives the workers of all launchers one count of attempts. False when out
 * of memory. */
bool metadata_number_rounds(struct metadata *survey);

/* For metadata_identify(): takes their ranks from the launchers of pods. False when out of memory.
 */
bool metadata_unrank_launchers(struct metadata *survey);

/* For metadata_identify(), before and after its own work: refuses the stores of different runs, and
 * names the shards that are missing. */
int metadata_join_shards(struct metadata *survey, struct error *err);
void metadata_note_shards(struct metadata *survey);

/* Decides which process is which rank, and fills in the trace's ranks. */
int metadata_identify(struct metadata *survey, int64_t attempt, struct error *err);

/* After that: fits the clocks, and fills in the trace's hosts and times. */
int metadata_align(struct metadata *survey, struct error *err);

/* After that: fills in when each rank was last heard of. */
void metadata_time_ends(struct metadata *survey);

/* After that: the trace's time for a reading of the wall clock on this rank's host. False if the
 * store has no such rank. */
bool metadata_place(const struct metadata *survey, size_t rank, int64_t unix_ns, int64_t *time_ns);

/* Once the events have been read: adds one note for each text, with the ranks that said it. False
 * when out of memory. */
bool metadata_gather_notes(struct metadata *survey);

/* Until when the process is known to have lived. */
static inline int64_t metadata_last_alive_ns(const struct metadata_process *process)
{
    return process->told.end ? process->told.last_ns
                             : MAX(process->told.last_ns, process->stream->last_ns);
}

#endif
