/* Numbers the messages of each channel (communicator, peer and tag), so that the n-th send and the
 * n-th receive are the two ends of one message, even when other events are lost.
 *
 * MPI gives a message to the earliest posted receive that fits it. So a receive is numbered in the
 * order of posting, once its channel is known and every earlier one that could take its message has
 * a number. Only wildcards delay that, and the end of a completed receive is held back until then.
 * If too many are held back, the oldest end without a number. They are still counted, so later
 * messages pair as before.
 *
 * All of this is thread-safe, and accepts a NULL group or receive. */
#ifndef AGENT_PROBE_MPI_SEQUENCE_H
#define AGENT_PROBE_MPI_SEQUENCE_H

#include "agent/probe/mpi/communicator.h"
#include "base/model/fields.h"

/* The number of the next message to `peer`, or -1. */
int64_t sequence_send(struct communicator *group, int peer, int tag);

/* Takes back the number of a send that MPI rejected. */
void sequence_unsend(struct communicator *group, int peer, int tag);

/* The place in the order of a receive that is being posted now. */
uint64_t sequence_ticket(struct communicator *group);

/* A non-blocking receive has been posted. `peer` and `tag` may be wildcards. */
struct receive *sequence_post(struct communicator *group, int peer, int tag);

/* A posted receive got the message that `status` describes, or none if that is NULL. Only the first
 * call counts. */
void sequence_resolve(struct receive *receive, const MPI_Status *status);

/* A blocking receive or matching probe, which took `ticket` on entry, got its message. */
struct receive *sequence_take(struct communicator *group, uint64_t ticket,
                              const MPI_Status *status);

/* Ends event `id` with its number added, now or once that is known, and frees the receive. */
void sequence_finish(struct receive *receive, uint64_t id, int64_t end_ns, struct fields *fields);

/* Both of those in one. */
void sequence_take_and_finish(struct communicator *group, uint64_t ticket, const MPI_Status *status,
                              uint64_t id, int64_t end_ns, struct fields *fields);

/* A posted receive takes its message unseen, as when it is freed before it has completed. */
void sequence_abandon(struct receive *receive);

/* Sends or receives will happen unseen, so no later one of that kind gets a number. */
void sequence_lose(struct communicator *group, enum op op);

/* Ends the events that are held back, without numbers. */
void sequence_give_up(struct communicator *group);

#endif
