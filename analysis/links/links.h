/* Measures the bandwidth of each link, which is an ordered pair of hosts, and finds the slow ones.
 *
 * Each transfer becomes one sample, and the samples are sorted by link and time. A link's rate is
 * its bytes over the time in which at least one transfer was under way. Everything else about links
 * is read from the same samples: the timeline's counters, and the tables of `bandwidth`.
 *
 * A transfer measures its link only if it is large, both ranks stayed in the library to keep it
 * going, and little of its duration is uncertain. Any other transfer gives a lower bound.
 *
 * The job's TCP sockets give a second set of samples, which also covers collectives. A link uses
 * one set or the other, never both: see socket_tally_choose(). Memory is bounded, since the sort
 * spills to disk. Not thread-safe. */
#ifndef ANALYSIS_LINKS_LINKS_H
#define ANALYSIS_LINKS_LINKS_H

#include "analysis/links/rate.h"
#include "merge/write/timeline.h"

enum link_source {
    LINK_MESSAGES,
    LINK_NETWORK_STEPS, /* the chunks in which NCCL sends over the network */
    LINK_ONE_SIDED,
    LINK_SOCKETS,
    LINK_SOURCE_COUNT,
};

/* One transfer, the network steps of one NCCL send, or an interval of a link's TCP sockets. */
struct link_sample {
    int src, dst; /* hosts, or -1 if unknown; ranks after links_create_for_ranks() */
    int64_t match;
    int64_t bytes;
    int64_t start_ns, end_ns; /* the data moved within these */
    int64_t allowance_ns;     /* how long a rank may be outside the library; negative: no check */
    int64_t error_ns;         /* the clock error in its duration; UNKNOWN if it has no duration */
    int64_t busy_ns;          /* of network steps or sockets: the time in use; otherwise 0 */
    int64_t excused_ns;       /* the part of busy_ns that may be a wait for the receiver */
    int64_t flow_bytes, flow_ns; /* of sockets: the part that was timed */
    int64_t delivery_ns;         /* of sockets: the time at the kernel's delivery rates */
    int32_t parts;               /* how many network steps it sums, or 1 */
    int origin;                  /* the rank that gets or puts; -1 for a message */
    uint8_t source;              /* enum link_source */
    bool yields_to_sockets;      /* it is not a transfer of MPI or NCCL */
    bool large;                  /* each part is over LARGE_TRANSFER_BYTES */
    bool attended;               /* it is large, and both ranks kept it going */
    bool first_contact;          /* MPI may have had to connect the two ranks first */
    bool waited;                 /* so much of busy_ns may be a wait that it only bounds the rate */
    bool timed;                  /* its duration is known and free of waiting for the partner */
    bool overstated;             /* even so, it may include connecting, or have ended unnoticed */
};

/* The time that a sample took without waiting, or UNKNOWN. */
static inline int64_t link_sample_ns(const struct link_sample *sample)
{
    if (!sample->timed)
        return UNKNOWN;
    return sample->busy_ns ? MIN(sample->busy_ns, EVENT_MAX_NS) : sample->end_ns - sample->start_ns;
}

/* A key for maps and sorts. */
static inline uint64_t link_key(int src, int dst)
{
    return (uint64_t)src << 32 | (uint32_t)dst;
}

/* If the sample has an allowance, give it to occupancy_check() for each of its two ranks, and
 * otherwise to links_add(). */
struct link_sample links_sample_of(const struct trace *trace, const struct transfer *transfer);

/* The sample of an OP_NETWORK event, which never has an allowance. Returns false if the event's
 * ranks are not in the trace. */
bool links_sample_of_steps(const struct trace *trace, const struct event *event,
                           struct link_sample *sample);

struct links;

/* Uses `percent` of the budget's memory. Returns NULL when out of memory. */
struct links *links_create(const struct sort_budget *budget, int percent);

/* Creates a second set with the same share of memory, for samples whose ends are ranks. */
struct links *links_create_for_ranks(const struct links *hosts);
void links_destroy(struct links *links);

/* Ignores a sample with an unknown end. One with an allowance must be added twice, with each rank's
 * value of `attended`. */
int links_add(struct links *links, const struct link_sample *sample, struct error *err);

/* After all samples: fills in the report's `links` and `link_samples`, or its `rank_links`. A link
 * is slow if it is below the report's slow_fraction of the typical rate. */
int links_run(struct links *links, struct report *report, struct error *err);

/* These read the samples again, by link and then by start. links_next() returns 1 with a sample, 0
 * at the end, or a negative errno. */
int links_rewind(struct links *links, struct error *err);
int links_next(struct links *links, struct link_sample *sample, struct error *err);

/* After links_run(): makes the timeline's throughput counters, for the slow links and then the
 * busiest. `links` owns them. */
int links_count_over_time(struct links *links, const struct report *report,
                          const struct rate_counter **counters, size_t *count, struct error *err);

#endif
