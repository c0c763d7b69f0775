/* Matches the events that make up one transfer: a send and its receive, the ranks of a collective,
 * or a CUDA call and its GPU work. It draws flow arrows between them, and splits each event's time
 * into waiting for the partner and transferring. Times must already be aligned.
 *
 * Events are sorted by a key made of the group and sequence numbers that the probe stamped or
 * merge/repair inferred. Order is never used, so a lost event leaves only its own partner
 * unmatched. Memory is bounded, since the sort spills to disk. Not thread-safe. */
#ifndef MERGE_MATCH_MATCH_H
#define MERGE_MATCH_MATCH_H

#include "merge/sort/sorter.h"
#include "merge/trace.h"

/* The flow arrows of one slice. Ids count from 1. */
struct arrows {
    uint64_t first_out; /* out_count arrows with successive ids leave at its start */
    uint32_t out_count;
    bool out_is_launch, in_is_launch;
    uint64_t in; /* the id of the arrow that arrives at in_ns, or 0 */
    int64_t in_ns;
};

enum library {
    LIBRARY_MPI,
    LIBRARY_NCCL,
    LIBRARY_GLOO,
    LIBRARY_HOROVOD,
    LIBRARY_UCC,
    LIBRARY_COUNT,
};

/* Data that went from one rank to another: a message, a get or a put. */
struct transfer {
    int64_t match;
    uint32_t src, dst;    /* ranks */
    int64_t bytes;        /* or UNKNOWN */
    int64_t offered_ns;   /* no byte can have moved before this */
    int64_t ready_ns;     /* both sides had begun */
    int64_t end_ns;       /* the last byte had arrived */
    int64_t src_until_ns; /* the source had to stay in the library until then to make progress */
    int64_t slack_ns;     /* it may have finished this long before end_ns; or UNKNOWN */
    int64_t error_ns;     /* the clock error in its duration, or UNKNOWN */
    bool moved_early;     /* some of it may have moved before ready_ns */
    bool by_gpu;          /* it progresses without a CPU thread */
    bool has_steps;       /* between hosts, NCCL's network steps already count its bytes */
    bool first_contact;   /* MPI may have had to connect the two ranks first */
    bool is_async;        /* a message that either end made with a non-blocking call */
    enum op op;           /* OP_SEND, OP_GET or OP_PUT */
    enum library library; /* of a message */
};

/* A copy or page migration within a host. `src`, `dst` and `path` are ids of names. */
struct device_transfer {
    uint32_t rank;
    uint32_t src, dst, path;
    int64_t bytes;
    int64_t start_ns, end_ns;
};

/* Describes a copy or migration event. `path` is how it went, such as "peer" or "staged". */
struct device_transfer match_device_transfer(struct trace *trace, const struct event *event,
                                             const char *path);

extern const char *const library_names[LIBRARY_COUNT];

/* The library that a communication event belongs to. */
enum library match_library(const struct trace *trace, const struct event *event);

/* One collective operation, summed up over its ranks. */
struct collective {
    enum op op;
    uint64_t group;
    int64_t ranks;
    int64_t bytes;       /* or UNKNOWN */
    int64_t moved_bytes; /* of an uneven all-to-all: the most that a rank exchanges; or UNKNOWN */
    int64_t start_ns;    /* when the last rank began */
    int64_t transfer_ns; /* its duration once every rank had begun */
    int64_t wait_ns;     /* summed over the ranks */
    int64_t error_ns;    /* or UNKNOWN */
    bool untimed;        /* its events only mark the enqueue, so the times mean nothing */
    bool ended_unseen;   /* a rank may have noticed its end late */
    bool partial;        /* some of its ranks are not in the trace */
    enum library library;
};

struct match_member {
    struct event event;
    struct arrows arrows;
};

enum match_kind {
    MATCH_MESSAGE,
    MATCH_COLLECTIVE,
    MATCH_ONE_SIDED, /* each member is a transfer by itself */
    MATCH_LAUNCH,    /* a call and its GPU work; a SHAPE_ARROWS member is a copy of a kernel */
};

/* The events that share a key. Those that could be matched have FIELD_MATCH, and also FIELD_WAIT_NS
 * if they are timed. The members of a matched collective and of a launch are sorted by start. */
struct match {
    enum match_kind kind;
    const struct match_member *members;
    size_t count;
};

/* Receives the results of matcher_run(). Arguments are valid only during the call, and a negative
 * result ends the run. A match's transfers, collective and waits come before its on_match(). */
struct match_observer {
    void *context;

    /* Gets every event that the matcher took, now with its match fields, and every derived
     * slice. */
    int (*on_slice)(void *context, const struct event *event, const struct arrows *arrows,
                    struct error *err);
    int (*on_match)(void *context, const struct match *match, struct error *err);
    int (*on_transfer)(void *context, const struct transfer *transfer, struct error *err);
    int (*on_collective)(void *context, const struct collective *collective, struct error *err);
    int (*on_device_transfer)(void *context, const struct device_transfer *transfer,
                              struct error *err);

    /* The event waited from its start until until_ns for its partner to begin. */
    int (*on_wait)(void *context, const struct event *event, int64_t until_ns, struct error *err);
};

struct match_totals {
    int64_t matches;
    int64_t unmatched; /* communication events without a partner */
    int64_t reversed;  /* messages that arrive before they are sent, by the clocks */
    uint64_t arrows;
};

struct matcher;

/* Borrows the trace, and adds tracks to it. Uses `percent` of the budget's memory. Returns NULL
 * when out of memory. */
struct matcher *matcher_create(struct trace *trace, const struct sort_budget *budget, int percent);
void matcher_destroy(struct matcher *matcher);

/* Returns 1 if it took the event, which on_slice() will then get back; 0 if the event has nothing
 * to be matched with; or a negative errno. */
int matcher_add(struct matcher *matcher, const struct event *event, struct error *err);

/* Matches all the events that were added. Call it once. */
int matcher_run(struct matcher *matcher, const struct match_observer *observer,
                struct match_totals *totals, struct error *err);

#endif
