/* Measures a running job's bandwidth. A child process pairs the transfers in the latest part of the
 * store, so the figures mean what the report's do, and cost the same however long the job runs. */
#ifndef COLLECTOR_JOB_LIVE_BANDWIDTH_H
#define COLLECTOR_JOB_LIVE_BANDWIDTH_H

#include "base/process/subprocess.h"
#include "collector/job/job_progress.h"
#include "store/segment.h"

/* The first argument of that child. */
#define LIVE_BANDWIDTH_ARGUMENT "--for-meter"

#define LIVE_BANDWIDTH_MAX_LINKS 10

struct live_bandwidth_mark {
    struct segment_place place;
    int64_t time_ns, appended_bytes;
    uint64_t transfers;
};

/* All zeroes is new. */
struct live_bandwidth {
    struct live_bandwidth_mark older, newer; /* a measurement begins at the older */
    int64_t measured_ns;
    uint64_t measured_transfers;
    struct subprocess task;
    Ct__Traffic *traffic; /* or NULL */
};

void live_bandwidth_close(struct live_bandwidth *bandwidth);

/* Takes in a measurement that has ended. Returns whether the next is due. */
bool live_bandwidth_poll(struct job *job);

void live_bandwidth_start(struct job *job);

/* The child. `words` follow LIVE_BANDWIDTH_ARGUMENT. Returns the exit status. */
int live_bandwidth_main(char **words);

#define LIVE_BANDWIDTH_WORDS 4

#endif
