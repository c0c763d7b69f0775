/* Group commit of a job's batches: appends them to the store, syncs it, and only then acknowledges
 * them.
 *
 * If a write or sync fails, every batch since the last sync is lost from the store. The streams
 * that sent them are rolled back and hung up, so that their agents send them again. */
#ifndef COLLECTOR_JOB_JOB_COMMIT_H
#define COLLECTOR_JOB_JOB_COMMIT_H

#include "collector/job/job.h"

/* Adds an encoded batch to the next commit. False if the store is blocked or memory has run out. */
bool job_commit_append(struct job *job, const struct buffer *batch);

/* Describes, for an agent, why the store takes no batches. Returns -EIO. */
int job_commit_refuse(const struct job *job, struct error *err);

/* Counts an agent's batch that has just been appended, and queues its acknowledgement. */
int job_commit_record(struct job *job, struct job_stream *stream, const Ct__Batch *batch,
                      struct error *err);

/* Call it after each append. Starts a commit if enough has gathered; it may wait for the last. */
void job_commit_if_full(struct job *job);

/* Acknowledges a commit that has ended, and starts the next. Never waits for the disk. */
void job_commit_poll(struct job *job);

/* Waits until every batch so far is on disk, and acknowledges them. */
void job_commit_sync(struct job *job);

#endif
