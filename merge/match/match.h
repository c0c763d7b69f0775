/* Joins the events, on several ranks or devices, that are one transfer, and splits each one's time
 * into waiting and transfer. Times must be aligned already.
 *
 * Pairing rests on the numbers that the probe stamped or a reader worked out, so a lost event
 * leaves its partner unmatched and shifts nothing. */
#ifndef MERGE_MATCH_MATCH_H
#define MERGE_MATCH_MATCH_H

#include "merge/sort/sorter.h"
#include "merge/trace.h"

/* The flow arrows of one slice. Ids count from 1. */
struct arrows {
    uint64_t first_out; /* out_count arrows with successive ids leave at its start */
    uint32_t out_count;
    bool out_is_launch, in_is_launch;
    uint64_t in; /* 0 if none arrives */
    int64_t in_ns;
};

/* Data that went from one rank to another: a message, a get or a put. */
struct transfer {
    int64_t match;
    uint32_t src, dst;
    int64_t bytes;        /* or UNKNOWN */
    int64_t offered_ns;   /* no byte can have moved before this */
    int64_t ready_ns;     /* both sides had begun */
    int64_t end_ns;       /* the last byte had arrived */
    int64_t src_until_ns; /* up to when the source had to be in the library to keep it going */
    int64_t slack_ns;     /* how much earlier than end_ns it may have been done, or UNKNOWN */
    int64_t error_ns;     /* of its duration, from the clocks; or UNKNOWN */
    bool moved_early;     /* some of it may have moved before ready_ns */
    bool by_gpu;          /* it needs no thread to keep it going */
    bool has_steps;       /* between hosts, NCCL's network steps stand for it */
    bool first_contact;   /* MPI may have had to connect the two ranks first */
    enum op op;           /* OP_SEND, OP_GET or OP_PUT */
};

/* A copy or migration within a host. Its ends and its path are names. */
struct device_transfer {
    uint32_t rank;
    uint32_t src, dst, path;
    int64_t bytes;
    int64_t start_ns, end_ns;
};

struct device_transfer match_device_transfer(struct trace *trace, const struct event *event,
                                             const char *path);

enum library {
    LIBRARY_MPI,
    LIBRARY_NCCL,
    LIBRARY_GLOO,
    LIBRARY_HOROVOD,
    LIBRARY_UCC,
    LIBRARY_COUNT,
};

extern const char *const library_names[LIBRARY_COUNT];

/* Of an event that communicates. */
enum library match_library(const struct trace *trace, const struct event *event);

struct collective {
    enum op op;
    uint64_t group;
    int64_t ranks;
    int64_t bytes;       /* or UNKNOWN */
    int64_t transfer_ns; /* with every rank there */
    int64_t wait_ns;     /* summed over the ranks */
    int64_t error_ns;    /* or UNKNOWN */
    bool untimed;        /* its times mean nothing */
    bool ended_unseen;   /* a rank may have noticed its end late */
    bool partial;        /* some of its ranks are not in the trace */
    enum library library;
};

struct member {
    struct event event;
    struct arrows arrows;
};

enum match_kind {
    MATCH_MESSAGE,
    MATCH_COLLECTIVE,
    MATCH_ONE_SIDED, /* each member is one by itself */
    MATCH_LAUNCH,    /* a call and its work, where one of SHAPE_ARROWS repeats a kernel */
};

/* The events that share a key. Those that were joined have FIELD_MATCH, and if they are timed
 * FIELD_WAIT_NS. A collective's and a launch's are in the order of their starts. */
struct match {
    enum match_kind kind;
    const struct member *members;
    size_t count;
};

struct match_observer {
    void *context;

    /* Every event that the matcher took, now with its match, and the slices that it derives. */
    int (*on_slice)(void *context, const struct event *event, const struct arrows *arrows,
                    struct error *err);
    int (*on_match)(void *context, const struct match *match, struct error *err);
    int (*on_transfer)(void *context, const struct transfer *transfer, struct error *err);
    int (*on_collective)(void *context, const struct collective *collective, struct error *err);
    int (*on_device_transfer)(void *context, const struct device_transfer *transfer,
                              struct error *err);

    /* The event had begun, and until until_ns its partner had not. */
    int (*on_wait)(void *context, const struct event *event, int64_t until_ns, struct error *err);
};

struct match_totals {
    int64_t matches;
    int64_t unmatched; /* communication events without a partner */
    int64_t reversed;  /* messages that arrive before they are sent, by the clocks */
    uint64_t arrows;
};

struct matcher;

/* Borrows the trace, and adds tracks to it. NULL when out of memory. */
struct matcher *matcher_create(struct trace *trace, const struct sort_budget *budget, int percent);
void matcher_destroy(struct matcher *matcher);

/* Returns 1 if it took the event, 0 if that has nothing to be matched with, or an error. */
int matcher_add(struct matcher *matcher, const struct event *event, struct error *err);

int matcher_run(struct matcher *matcher, const struct match_observer *observer,
                struct match_totals *totals, struct error *err);

#endif
