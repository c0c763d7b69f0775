/* Captures: orders all ranks of a job to record one time window in detail, and writes that window's
 * timeline. It also sends two related orders. A recall makes the nodes upload the recent events
 * that they hold back, and a flush makes them force out the GPU records that CUPTI holds.
 *
 * Orders reach the agents in their acknowledgements. A job serves one user's capture at a time. */
#ifndef COLLECTOR_JOB_CAPTURES_H
#define COLLECTOR_JOB_CAPTURES_H

#include "base/file.h"
#include "base/process/subprocess.h"
#include "collector/job/job_progress.h"

#define CAPTURES_MAX_NS (24 * 3600 * NS_PER_S)

/* A window starts this long after its order, so that the order reaches every process first. */
#define CAPTURES_LEAD_NS (500 * NS_PER_MS)

/* The ending of the file in which a shard saves its part of a capture. */
#define CAPTURES_EXCERPT_EXTENSION ".seg"

/* Starts as zeroes. */
struct captures {
    Ct__Capture latest;   /* as sent to the agents; all zeroes until the first order */
    uint32_t last_number; /* counting those of earlier collectors too */
    uint64_t deaths;      /* failed ranks for which a recall has been considered */
    int64_t recalled_ns;

    /* The capture that a user's command is waiting for. */
    Ct__CapturePhase phase;
    uint32_t number, nodes;
    size_t awaited_streams; /* that have not delivered their part yet */
    int64_t deadline_ns;
    int64_t asked_ns; /* when that command last called */
    bool is_private;  /* the file is temporary, for the command to download */
    struct path timeline;
    struct subprocess writer;
    struct buffer lines;
};

/* The file name extension of a format, or NULL for an unknown one. */
const char *captures_extension(Ct__Format format);

/* After the store has been loaded: continues the numbering of earlier collectors. */
void captures_resume(struct job *job);
void captures_close(struct captures *captures);

/* Starts a user's capture. -EBUSY while another is under way or the store is blocked. */
int captures_order(struct job *job, const Ct__CaptureOrder *order, struct error *err);

/* Notes that the user's command is still waiting. -EINVAL unless `number` is the current
 * capture. */
int captures_follow(struct captures *captures, uint32_t number, struct error *err);

/* Ends a capture that has been written or has failed, once its command no longer needs it. */
void captures_release(struct captures *captures);

/* Whether a user's capture is under way. The job cannot end until it is over. */
static inline bool captures_are_busy(const struct captures *captures)
{
    return captures->phase != CT__CAPTURE_PHASE__CAPTURE_NONE;
}

/* Orders a recall. Its events go into the job's own timeline. */
void captures_recall(struct job *job, Ct__Recall recall);

/* Orders a flush of the GPU records that CUPTI has held for at least `age_ns`. Returns the order's
 * id. */
int64_t captures_order_flush(struct job *job, int64_t age_ns);

/* Whether every node has carried out that flush, or has had time enough. If so, the store has been
 * synced. */
bool captures_flush_is_over(struct job *job, int64_t id);

/* The orders to put in an acknowledgement, or NULL if there have been none. */
static inline Ct__Capture *captures_latest(struct captures *captures)
{
    return captures->latest.number || captures->latest.flush_id ? &captures->latest : NULL;
}

/* Notes from a batch which orders its agent has carried out. */
void captures_note(struct captures *captures, struct job_stream *stream, const Ct__Batch *batch);

/* Advances the current capture, and orders a recall when a rank has failed. */
void captures_poll(struct job *job);

#endif
