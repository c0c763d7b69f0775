/* Measures a running job's bandwidth, for `collector status` and /metrics. A child process
 * (live_bandwidth_task.c) runs the normal analysis on the newest part of the store. So the figures
 * mean the same as the report's, and their cost does not grow with the job's length. */
#ifndef COLLECTOR_JOB_LIVE_BANDWIDTH_H
#define COLLECTOR_JOB_LIVE_BANDWIDTH_H

#include "base/process/subprocess.h"
#include "collector/job/job_progress.h"
#include "store/segment.h"

/* The child's first argument. */
#define LIVE_BANDWIDTH_ARGUMENT "--for-meter"

#define LIVE_BANDWIDTH_MAX_LINKS 10

/* A position in the store, with the time and the counters at that moment. */
struct live_bandwidth_mark {
    struct segment_place place;
    int64_t time_ns, appended_bytes;
    uint64_t transfers;
};

/* Starts as zeroes. */
struct live_bandwidth {
    struct live_bandwidth_mark older, newer; /* a measurement starts at the older */
    int64_t measured_ns;
    uint64_t measured_transfers;
    struct subprocess task;
    Ct__Traffic *traffic; /* the latest result, or NULL */
};

void live_bandwidth_close(struct live_bandwidth *bandwidth);

/* Takes in a measurement that has ended. Returns whether the next is due, which the caller then
 * starts when it has a process to spare. */
bool live_bandwidth_poll(struct job *job);

void live_bandwidth_start(struct job *job);

/* The child's main(), given the arguments after the first. Returns the exit status. */
int live_bandwidth_main(char **words);

#define LIVE_BANDWIDTH_WORDS 4

#endif
