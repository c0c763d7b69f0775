/* The report on one run: its trace metadata, the totals of ranks, links and collectives that
 * analyse() always computes, and the JSON that the chosen analyses add. It belongs to one thread.
 * The manual defines each figure. */
#ifndef ANALYSIS_REPORT_REPORT_H
#define ANALYSIS_REPORT_REPORT_H

#include "analysis/report/rank_list.h"
#include "merge/match/match.h"

/* How far a rate can be trusted. It is a lower bound if its time may include waiting. */
enum basis {
    BASIS_LOWER_BOUND,
    BASIS_MEASURED,
};

static inline const char *basis_name(enum basis basis)
{
    return basis == BASIS_MEASURED ? "measured" : "lower_bound";
}

struct rank_totals {
    int64_t events;
    int64_t kernels, kernel_ns;
    int64_t compute_ns, comm_ns, overlap_ns, idle_ns; /* UNKNOWN without GPU events */
    bool is_trimmed; /* the size cap dropped detail, so idle time is unknown */
    int64_t wait_ns;
    int64_t fetches, fetch_ns, fetch_bytes; /* one-sided gets; bytes is UNKNOWN if any size is */
};

/* The traffic from one host to another, or from one rank to another. An unknown rate is NAN. */
struct link {
    int src, dst; /* host numbers, or ranks */
    int64_t transfers, bytes;
    double bytes_per_s;
    enum basis basis;
    bool slow;
    bool has_slow_bursts; /* by its sockets, even bursts stay below the typical sustained rate */
    bool by_sockets;      /* the figures are those of the TCP sockets, and count no transfers */
};

/* An ARRAY of links, sorted by source and then destination. */
struct link_list {
    struct link *items;
    size_t count, capacity;
    double typical_bytes_per_s; /* of the upper-quartile link that crosses the network */
};

/* The copies between two devices of one host, or between a device and the host's memory. */
struct device_link {
    int host;
    uint32_t src, dst, path; /* ids in the trace's names */
    int64_t transfers, bytes;
    double bytes_per_s;
};

/* All collectives of one operation, communicator and size. */
struct collective_row {
    enum op op;
    uint64_t group;
    int64_t ranks, bytes, count, timed; /* `bytes` may be UNKNOWN */
    int64_t transfer_ns, wait_ns;       /* summed over the `timed` calls */
    bool bytes_rounded;                 /* up to a power of two, since there were too many sizes */
    enum library library;
    double alg_bytes_per_s, bus_bytes_per_s;
    enum basis basis;
};

/* Where the spilled rows of a long table are in the report's `spilled_rows`. */
struct spilled_table {
    const char *key;
    int64_t first_offset, batches;
};

/* What the other analyses need to know of a hang. If there are several, it is the first root cause.
 * All zeroes means that there is none. */
struct hang_summary {
    uint32_t call;             /* the name of the stuck call, or 0 */
    uint32_t reason;           /* such as "rank 2 never made the call", as a name */
    struct rank_list culprits; /* sorted */
    int64_t since_ns;          /* when the first rank began to wait */
    int64_t after_ns;          /* --hang-after */
    bool is_mismatch;
    bool is_possible; /* no call is known to be stuck, but GPU work is not known to have ended */
};

/* A host whose TCP traffic took one device, although it has a better one. */
struct unused_path {
    int host;
    uint32_t taken, better; /* the devices, as ids in the trace's names */
    bool is_rdma;           /* the better one */
    double tcp_bytes;       /* sent and received */
    double bytes_per_s;     /* the better one's speed, or 0 if unknown */
};

/* All zeroes is empty. */
struct report {
    struct trace trace;
    struct rank_totals *ranks;
    struct link_list links, rank_links;
    ARRAY(struct device_link) device_links;
    ARRAY(struct collective_row) collectives; /* sorted by time, largest first */
    int64_t matches, unmatched, reversed;
    struct links *link_samples; /* behind `links`; valid only until the analyses have finished */
    double slow_fraction;

    /* Filled in by the analyses. */
    struct hang_summary hang;
    ARRAY(struct unused_path) unused_paths;
    struct buffer result;        /* an open JSON object; see json_writer.h */
    ARRAY(uint32_t) missing;     /* ids in the trace's names */
    double baseline_bytes_per_s; /* the peak rate of --baseline, or 0 */

    /* For long_table.h. */
    struct spill_buffer *spilled_rows;
    ARRAY(struct spilled_table) spilled_tables;
};

void report_free(struct report *report);

/* Adds a sentence that says what an analysis could not determine, and what to record for it. These
 * become `lacks` in the JSON. Running out of memory is noted in the trace. */
void report_add_missing(struct report *report, const char *format, ...) PRINTF_LIKE(2);

/* A communicator's name: "world", or its id in hexadecimal. */
struct group_name {
    char text[20];
};

struct group_name report_group_name(uint64_t group);

/* A host's name for display. Unlike trace_host_name(), it also names an anonymous host. */
static inline const char *report_host(const struct report *report, int host)
{
    return trace_name(&report->trace, report->trace.hosts.items[host].name);
}

#endif
