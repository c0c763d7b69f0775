/* Other tools' traces between their reading and their delivery. Each file is read once: its events
 * are put aside with their own times, since ranks and clocks are known only after the last file. */
#ifndef MERGE_READ_IMPORT_IMPORT_H
#define MERGE_READ_IMPORT_IMPORT_H

#include "merge/read/common/args.h"
#include "merge/read/common/damage.h"
#include "merge/read/common/format.h"
#include "merge/read/import/comm_ops.h"

/* From a clock's time to the reference's. */
struct clock_line {
    int64_t origin_ns, offset_ns;
    double slope;
};

/* One trace: a file, or one of the documents in it. */
struct source {
    char *path;
    const char *format;
    int64_t base_ns;    /* added to its times, they are Unix time if it knows that */
    int64_t world_size; /* or 0 */
    bool only_world;    /* it is known to have no group of fewer ranks */
    bool from_start;    /* it is known to hold every MPI call of its processes */
    bool one_clock;     /* its workers share one, even if their host is unknown */
    bool partial;       /* its collectives may lack some of their ranks */
    bool is_opaque;     /* its format does not tell which events communicate */
    struct damage damage;

    /* From import_end(). Times are its own, without the base. */
    int64_t first_ns, last_ns;
    int64_t kept_from_ns, kept_until_ns; /* other starts are errors */
    int64_t first_step, last_step;       /* -1 without steps */
    int64_t event_count;
    uint64_t digest; /* equal for two copies of a trace */
    int64_t events_at, events_end, operations_at;
    size_t operation_count;
    size_t first_worker, worker_count;
    int64_t description; /* among the trace's texts */
    bool chosen;         /* it belongs to the run that is wanted */
};

/* One rank's part of a source. */
struct worker {
    size_t source;
    int64_t rank;   /* -1 while it is unknown */
    uint32_t host;  /* a name; empty if unknown */
    int64_t pid;    /* or 0 */
    int64_t order;  /* among its source's workers, for those without a rank */
    uint32_t label; /* what its source calls it, or empty */
    uint32_t twin;  /* tells it from others that ran at the same time and have all else in common */
    size_t same_as; /* the worker that takes its events: itself, or another of its source */
    bool rank_is_from_name, host_is_from_name;
    uint64_t seat; /* stands for a rank in its name that is not the job's, with its node; or 0 */

    /* Once ranks and clocks are known. */
    uint32_t ordinal; /* among its rank's workers, from 1; 0 if it is the only one */
    size_t epoch;
    struct clock_line line;
};

/* A thread or stream, as its source tells them apart. */
struct place {
    size_t worker;
    uint32_t process, thread; /* names, which are only keys */
    uint32_t name;            /* shown */

    /* The track of its first slice, which is where its arrows go. */
    bool has_slice;
    enum track_kind slice_kind;
    uint64_t slice_key;

    int64_t track; /* its last event's, plus one */
    uint64_t track_key;
};

/* Times of one source that lie within a day or so. */
struct era {
    int64_t number, count, offset;
    int64_t first_ns, last_start_ns, last_ns;
};

struct import {
    struct trace *trace;
    const struct sort_budget *budget;
    struct spill_buffer *staged;
    struct args args;
    ARRAY(struct source) sources;
    ARRAY(struct worker) workers;
    ARRAY(struct place) places;
    ARRAY(struct series) series;

    /* Of the source being read. */
    struct source *source;
    size_t first_place;
    struct map worker_by_key, place_by_key, era_by_number;
    ARRAY(struct era) eras;
    size_t recent_era;
    struct operations operations;
    struct buffer description; /* members of a JSON object, each after a comma */
};

int import_start(struct import *import, struct trace *trace, const struct sort_budget *budget,
                 struct error *err);
void import_free(struct import *import);

/* A reader brackets each source with these. A source for which import_end() fails, or is given a
 * failure, is forgotten. One without events is a failure. */
int import_begin(struct import *import, const struct input_file *file, struct error *err);
int import_end(struct import *import, int rc, struct error *err);

/* These find or add, within the source. Out of memory they return 0, and import_end() fails. Key 0
 * is the worker that a source has from its beginning. */
size_t import_worker(struct import *import, uint64_t key);
uint32_t import_place(struct import *import, size_t worker, uint32_t process, uint32_t thread);

/* Returns the process with key 0. The pointer is valid until another process is added. */
static inline struct worker *import_main_process(const struct import *import)
{
    return &import->workers.items[import->source->first_worker];
}

/* Stores a number in one of the reader's maps. Without memory, import_end() fails. */
void import_map_set(struct import *import, struct map *map, uint64_t key, uint64_t number);

static inline uint32_t import_name(struct import *import, const char *text)
{
    return string_table_add_string(&import->trace->names, text);
}

uint32_t import_namef(struct import *import, const char *format, ...) PRINTF_LIKE(2);

/* A category of another tool's. */
uint32_t import_category(struct import *import, const char *name);

/* Takes an event whose track is a place, with the arguments in import->args. `offset` is its
 * position, for warnings. `facts` is NULL, or what the event says of communication: its own if it
 * is a kernel or facts->is_own, and else that of the kernels launched inside it. */
void import_event(struct import *import, struct event *event, const struct comm_attributes *facts,
                  int64_t offset);

/* The latest time among the events that the source has had most recently. */
int64_t import_last_ns(const struct import *import);

/* Gives a copy its ends, by a name that has "HtoD", "DtoH" or the like. */
void import_describe_copy(struct import *import, struct event *event, const char *name);
void import_describe_peer_copy(struct import *import, struct event *event, int64_t from,
                               int64_t to);

/* Whether a source's event is kept. */
static inline bool import_keeps(const struct source *source, int64_t start_ns)
{
    return start_ns >= source->kept_from_ns && start_ns <= source->kept_until_ns;
}

static inline struct worker *import_worker_at(const struct import *import, uint32_t place)
{
    return &import->workers
                .items[import->workers.items[import->places.items[place].worker].same_as];
}

/* The same for the workers that one process gave in several sources; never a rank's number. */
uint64_t import_process_key(const struct worker *worker);

/* The next worker that has events and belongs to the chosen run, or NULL. */
struct worker *import_next_worker(const struct import *import, const struct worker *after);

#define WORKERS_EACH(worker, import)                                                          \
    for (struct worker *worker = import_next_worker(import, (import)->workers.items); worker; \
         (worker) = import_next_worker(import, worker))

#endif
