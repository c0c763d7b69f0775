/* Has all of a job's ranks record one window, or release what they hold back, and writes the
 * timeline of a capture that a user ordered. */
#ifndef COLLECTOR_JOB_CAPTURES_H
#define COLLECTOR_JOB_CAPTURES_H

#include "base/file.h"
#include "base/process/subprocess.h"
#include "collector/job/job_progress.h"

#define CAPTURES_MAX_NS (24 * 3600 * NS_PER_S)

/* Time for an order to reach every process. */
#define CAPTURES_LEAD_NS (500 * NS_PER_MS)

/* How a shard's part of a capture is named. */
#define CAPTURES_EXCERPT_EXTENSION ".seg"

/* All zeroes has had none. */
struct captures {
    Ct__Capture latest; /* as the agents are told; all zeroes if this collector has had no order */
    uint32_t last_number; /* also of earlier collectors */
    uint64_t deaths;      /* that have had their recall */
    int64_t recalled_ns;

    /* The user's order. */
    Ct__CapturePhase phase;
    uint32_t number, nodes;
    size_t awaited_streams; /* streams */
    int64_t deadline_ns;
    int64_t asked_ns; /* when the user's command last was in touch */
    bool is_private;
    struct path timeline;
    struct subprocess writer;
    struct buffer lines;
};

/* The ending of a timeline's name, or NULL for a format that there is not. */
const char *captures_extension(Ct__Format format);

/* Goes on after the numbers that the store has seen. */
void captures_resume(struct job *job);
void captures_close(struct captures *captures);

/* A number for an order to the agents, which no earlier collector of this job has used. */
uint32_t captures_next_number(const struct job *job, const char *counter, uint32_t last);

/* -EBUSY while another order is being served. */
int captures_order(struct job *job, const Ct__CaptureOrder *order, struct error *err);

/* Notes that the user's command is still there. -EINVAL unless `number` is the order at hand. */
int captures_follow(struct captures *captures, uint32_t number, struct error *err);

/* The user's command needs no more. */
void captures_release(struct captures *captures);

/* Whether the job's end must wait for an order. */
static inline bool captures_are_busy(const struct captures *captures)
{
    return captures->phase != CT__CAPTURE_PHASE__CAPTURE_NONE;
}

/* Has the nodes release what they hold back. It ends in the job's own timeline. */
void captures_recall(struct job *job, Ct__Recall recall);

/* Has the nodes force out the GPU records that CUPTI has held for so long. Returns the order's
 * id. */
int64_t captures_order_flush(struct job *job, int64_t age_ns);

/* Whether the store has those records, or it is no use waiting for them any longer. */
bool captures_flush_is_over(struct job *job, int64_t id);

/* For a receipt. NULL if there has been no order. */
static inline Ct__Capture *captures_latest(struct captures *captures)
{
    return captures->latest.number || captures->latest.flush_id ? &captures->latest : NULL;
}

void captures_note(struct captures *captures, struct job_stream *stream, const Ct__Batch *batch);

void captures_poll(struct job *job);

#endif
