/* Notices when a job has stopped communicating for --hang-after, and runs `collector hang` on its
 * store. If that finds a hang, the watchdog reports it once. Its reports are also appended to
 * hangs.txt in the store. */
#ifndef COLLECTOR_JOB_HANG_WATCHDOG_H
#define COLLECTOR_JOB_HANG_WATCHDOG_H

#include "base/process/subprocess.h"
#include "collector/job/job_progress.h"

#define HANG_WATCHDOG_DEFAULT_NS (120 * NS_PER_S)

enum hang_watchdog_state {
    WATCH_WAITING,
    WATCH_FLUSHING,       /* the GPUs, so that the analysis knows which kernels have ended */
    WATCH_FINDING,        /* the analysis runs, for JSON */
    WATCH_DESCRIBING,     /* it found a hang, and runs again for the text */
    WATCH_REPORTED,       /* until the job communicates again */
    WATCH_STALL_REPORTED, /* likewise, on a shard, which cannot tell a stall from a hang */
};

/* Starts as zeroes. */
struct hang_watchdog {
    enum hang_watchdog_state state;
    uint64_t transfers;  /* the job's count when it was last read */
    int64_t progress_ns; /* when that count last grew */
    int64_t wait_ns;     /* from then until the next analysis */
    int64_t flush_id;
    struct subprocess analysis;
    bool has_failed;
};

/* Stops a running analysis, and goes back to waiting. */
void hang_watchdog_close(struct hang_watchdog *watchdog);

/* Call it regularly while the job is collecting. */
void hang_watchdog_poll(struct job *job);

#endif
