/* Notices that a job has stopped communicating, and if that is a hang, says so once, with the
 * Python stacks of the ranks that cause it. */
#ifndef COLLECTOR_JOB_HANG_WATCHDOG_H
#define COLLECTOR_JOB_HANG_WATCHDOG_H

#include "base/process/subprocess.h"
#include "collector/job/job_progress.h"

#define WATCHDOG_DEFAULT_NS (120 * NS_PER_S)
#define HANG_WATCHDOG_MAX_CULPRITS 16
#define WATCHDOG_FILE "hangs.txt"

enum hang_watchdog_state {
    WATCH_WAITING,
    WATCH_FLUSHING, /* the GPUs, so that the analysis knows which kernels have ended */
    WATCH_FINDING,
    WATCH_DESCRIBING,
    WATCH_REPORTED,       /* until the job communicates again */
    WATCH_STALL_REPORTED, /* likewise, by a shard, which cannot tell a hang */
};

/* All zeroes is new. */
struct hang_watchdog {
    enum hang_watchdog_state state;
    uint64_t transfers;  /* as last seen, */
    int64_t progress_ns; /* and when they grew */
    int64_t wait_ns;     /* from then until the next look */
    int64_t flush_id;
    struct subprocess analysis;
    bool has_failed;
    Ct__StackRequest request; /* its number is 0 until it is sent */
    uint32_t last_request;
    uint32_t culprits[HANG_WATCHDOG_MAX_CULPRITS];
    size_t stacks_left;
};

void hang_watchdog_close(struct hang_watchdog *watchdog);

/* Prints the stacks that were asked for. */
void hang_watchdog_note(struct job *job, const Ct__Batch *batch);

void hang_watchdog_poll(struct job *job);

#endif
