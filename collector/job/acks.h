/* Sends a job's agents their acknowledgements (the Receipt message), the only way in which a
 * collector talks to them. Besides the last durable batch, each carries the job's stage, the latest
 * orders, and lines to print for the user.
 *
 * An acknowledgement that has not left yet is replaced by the next. So each repeats the latest
 * orders, and lines are offered again until one has left with them. */
#ifndef COLLECTOR_JOB_ACKS_H
#define COLLECTOR_JOB_ACKS_H

#include "collector/job/job.h"

/* Does nothing if the stream has no open upload. */
void acks_send(struct job_stream *stream);

/* Sends one to every agent. */
void acks_broadcast(struct job *job);

/* Sends a heartbeat to the agents that wait for the timeline, at most twice a second. Call it only
 * while real work is being done: an agent gives up on a collector that stops sending these. */
void acks_show_progress(struct job *job);

/* Queues lines for rank 0's agent to print, or for the last agent heard from if that is out of
 * reach. */
void acks_add_lines(struct job *job, const char *lines);

/* Ends the stream's upload with an error, if it has one. The agent connects again, and continues
 * after its last durable batch. */
void acks_hang_up(struct job_stream *stream, const char *reason);

/* Notes that the agent's side has closed the upload. */
void acks_note_closed(struct job_stream *stream);

#endif
