/* The live figures of a run, by host and in all, for the status and the metrics. */
#ifndef COLLECTOR_SERVER_JOB_STATS_H
#define COLLECTOR_SERVER_JOB_STATS_H

#include "collector/job/job.h"
#include "merge/trace.h"

/* From the best to the worst. */
enum node_stats_state {
    NODE_DONE,
    NODE_RUNNING,
    NODE_SILENT,
};

struct node_stats {
    char host[HOST_NAME_BYTES]; /* printable, and no two alike */
    enum node_stats_state state;
    int64_t events, lost;
    double events_per_s;
    int64_t clock_error_ns; /* or UNKNOWN */
    int64_t heard_ns;
    const Ct__HostTraffic *traffic; /* or NULL */
};

struct job_stats {
    ARRAY(struct node_stats) nodes; /* by name */
    struct node_stats all;
    int64_t silent_nodes;
};

/* It borrows from the run. Free census->nodes.items. Out of memory, it lacks nodes. */
void job_stats_take(const struct job *job, struct job_stats *stats);

/* The name as a census has it. */
void job_stats_name(const char *host, char name[HOST_NAME_BYTES]);

/* loading, waiting, running, capturing, hung, blocked, writing, failed or finished. */
const char *job_stats_state(const struct job *job);

#endif
