/* Numbers the messages on each channel (a communicator, peer and tag). The n-th send and the n-th
 * receive are then the two ends of one message, even if other events are lost.
 *
 * MPI delivers a message to the earliest posted receive that matches it. So receives are numbered
 * in the order of posting. A receive gets its number once its channel is known, and every earlier
 * receive that could match its message has one. Only wildcards delay that. If a receive completes
 * before it has a number, the end of its event is held back. If too many are held back, the oldest
 * are ended without a number. They are still counted, so later messages match correctly.
 *
 * All functions are thread-safe, and accept a NULL group or receive. */
#ifndef AGENT_PROBE_MPI_SEQUENCE_H
#define AGENT_PROBE_MPI_SEQUENCE_H

#include "agent/probe/mpi/communicator.h"
#include "base/model/fields.h"

/* The number of the next message to `peer` with this tag, or -1 if it is unknown. */
int64_t sequence_send(struct communicator *group, int peer, int tag);

/* Takes back the number of a send that MPI rejected. */
void sequence_unsend(struct communicator *group, int peer, int tag);

/* Returns a ticket: the place in the order of posting for a receive that starts now. */
uint64_t sequence_ticket(struct communicator *group);

/* Registers a non-blocking receive that has been posted. `peer` and `tag` may be wildcards. */
struct receive *sequence_post(struct communicator *group, int peer, int tag);

/* Reports that a posted receive got the message in `status`, or none if that is NULL. Only the
 * first call counts. */
void sequence_resolve(struct receive *receive, const MPI_Status *status);

/* Registers a blocking receive or matched probe that has got its message. It took `ticket` on
 * entry. */
struct receive *sequence_take(struct communicator *group, uint64_t ticket,
                              const MPI_Status *status);

/* Ends event `id` with the receive's number added, now or once that is known, and frees the
 * receive. */
void sequence_finish(struct receive *receive, uint64_t id, int64_t end_ns, struct fields *fields);

/* sequence_take() and sequence_finish() together, with a fast path. */
void sequence_take_and_finish(struct communicator *group, uint64_t ticket, const MPI_Status *status,
                              uint64_t id, int64_t end_ns, struct fields *fields);

/* Reports that the probe will not see which message a posted receive gets, as when it is freed
 * before it completes. */
void sequence_abandon(struct receive *receive);

/* Reports that some sends or receives will go uncounted. Later ones of that kind get no number. */
void sequence_lose(struct communicator *group, enum op op);

/* Ends all events that are held back, without numbers. */
void sequence_give_up(struct communicator *group);

#endif
