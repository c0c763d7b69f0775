/* The conventions of our timeline files that both the writers and the readers must know. */
#ifndef MERGE_TIMELINE_FORMAT_H
#define MERGE_TIMELINE_FORMAT_H

#include "merge/trace.h"

/* A rank's pid is this plus its rank, because viewers take pid 0 for the Linux kernel. */
#define TIMELINE_FIRST_PID 1

/* Returns the pid that holds a host's samples. The pid after the last rank's has the links'
 * bandwidth counters, and the hosts follow it. */
static inline int64_t timeline_host_pid(const struct trace *trace, size_t host)
{
    return TIMELINE_FIRST_PID + (int64_t)(trace->ranks.count + 1 + host);
}

/* The categories of our own flow arrows: from a launch to its GPU work, and from a send to its
 * receive. */
#define TIMELINE_LAUNCH_FLOW "ac2g"
#define TIMELINE_TRANSFER_FLOW "flow"

/* A per-rank file begins with the first of these keys. If the rank is split over several files, the
 * second follows with the file's number. */
#define TIMELINE_RANK_KEY "clustertrace_rank"
#define TIMELINE_PART_KEY "clustertrace_part"

/* In a per-rank file, the key of FIELD_STREAM for an event that is not GPU work, since
 * HolisticTraceAnalysis takes any event with a "stream" for a kernel. */
#define TIMELINE_RANK_STREAM_KEY "stream (not occupied)"

#endif
