/* The answers about one run. docs/report.md defines each figure. */
#ifndef ANALYSIS_REPORT_REPORT_H
#define ANALYSIS_REPORT_REPORT_H

#include "merge/match/match.h"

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
    bool is_trimmed;                                  /* so that its idle time is unknown */
    int64_t wait_ns;
    int64_t fetches, fetch_ns, fetch_bytes; /* the last is UNKNOWN if any one's size is */
};

/* Rates are NAN where they are unknown. */
struct link {
    int src, dst; /* hosts, or ranks */
    int64_t transfers, bytes;
    double bytes_per_s;
    enum basis basis;
    bool slow;
};

/* An ARRAY, by source and then destination. */
struct link_list {
    struct link *items;
    size_t count, capacity;
    double typical_bytes_per_s; /* of the upper-quartile link that crosses the network */
};

struct device_link {
    int host;
    uint32_t src, dst, path; /* names */
    int64_t transfers, bytes;
    double bytes_per_s;
};

struct collective_row {
    enum op op;
    uint64_t group;
    int64_t ranks, bytes, count, timed; /* `bytes` may be UNKNOWN */
    int64_t transfer_ns, wait_ns;       /* sums */
    bool bytes_rounded;                 /* up to a power of two, since there were too many sizes */
    enum library library;
    double alg_bytes_per_s, bus_bytes_per_s;
    enum basis basis;
};

/* Where a long table's further rows lie. */
struct table_rest {
    const char *key;
    int64_t first, parts;
};

/* All zeroes is empty. */
struct report {
    struct trace trace;
    struct rank_totals *ranks;
    struct link_list links, rank_links;
    ARRAY(struct device_link) device_links;
    ARRAY(struct collective_row) collectives; /* the most time first */
    int64_t matches, unmatched, reversed;
    double slow_fraction;

    /* From the questions. */
    struct buffer answer;        /* a JSON object that is still open; see answer.h */
    ARRAY(uint32_t) lacks;       /* names */
    double flops;                /* of all ranks together, or 0 if unknown */
    double baseline_bytes_per_s; /* of the best link or bus that the user named, or 0 */

    /* For long_table.h. */
    struct spill_buffer *more_rows;
    ARRAY(struct table_rest) table_rests;
};

void report_free(struct report *report);

/* Says, in a sentence, what a question could not answer and what to record for it. */
void report_lack(struct report *report, const char *format, ...) PRINTF_LIKE(2);

/* "world", or the id in hexadecimal. */
struct group_name {
    char text[20];
};

struct group_name report_group_name(uint64_t group);

static inline const char *report_host(const struct report *report, int host)
{
    return trace_name(&report->trace, report->trace.hosts.items[host].name);
}

#endif
