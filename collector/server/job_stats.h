/* A job's live statistics, for each host and in total, as `collector status` and /metrics show
 * them. */
#ifndef COLLECTOR_SERVER_JOB_STATS_H
#define COLLECTOR_SERVER_JOB_STATS_H

#include "collector/job/job.h"
#include "merge/trace.h"

/* Ordered from best to worst, since a sum takes the worst. */
enum node_stats_state {
    NODE_DONE,
    NODE_RUNNING,
    NODE_SILENT,
};

struct node_stats {
    char host[HOST_NAME_BYTES]; /* printable, and unique */
    enum node_stats_state state;
    int64_t events, lost;
    double events_per_s;
    int64_t clock_error_ns; /* or UNKNOWN */
    int64_t heard_ns;
    const Ct__HostTraffic *traffic; /* or NULL */
};

struct job_stats {
    ARRAY(struct node_stats) nodes; /* sorted by host */
    struct node_stats all;
    int64_t silent_nodes;
};

/* Fills in `stats`, which borrows from the job; free stats->nodes.items. If memory runs out, some
 * nodes are missing. */
void job_stats_take(const struct job *job, struct job_stats *stats);

/* Makes a host's name printable and cuts it to size, as in struct node_stats. */
void job_stats_name(const char *host, char name[HOST_NAME_BYTES]);

/* The job's state in one word: loading, waiting, running, capturing, hung, blocked, writing, failed
 * or finished. */
const char *job_stats_state(const struct job *job);

#endif
