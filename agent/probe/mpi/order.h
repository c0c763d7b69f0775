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
#ifndef AGENT_PROBE_MPI_ORDER_H
#define AGENT_PROBE_MPI_ORDER_H

#include "agent/probe/mpi/group.h"
#include "base/fields.h"

/* The number of the next message to `peer`, or -1. */
int64_t order_send(struct group *group, int peer, int tag);

/* Takes back the number of a send that MPI rejected. */
void order_unsend(struct group *group, int peer, int tag);

/* The place in the order of a receive that is being posted now. */
uint64_t order_ticket(struct group *group);

/* A non-blocking receive has been posted. `peer` and `tag` may be wildcards. */
struct receive *order_post(struct group *group, int peer, int tag);

/* A posted receive got the message that `status` describes, or none if that is NULL. Only the first
 * call counts. */
void order_resolve(struct receive *receive, const MPI_Status *status);

/* A blocking receive or matching probe, which took `ticket` on entry, got its message. */
struct receive *order_take(struct group *group, uint64_t ticket, const MPI_Status *status);

/* Ends event `id` with its number added, now or once that is known, and frees the receive. */
void order_finish(struct receive *receive, uint64_t id, int64_t end_ns, struct fields *fields);

/* Both of those in one. */
void order_take_and_finish(struct group *group, uint64_t ticket, const MPI_Status *status,
                           uint64_t id, int64_t end_ns, struct fields *fields);

/* A posted receive takes its message unseen, as when it is freed before it has completed. */
void order_abandon(struct receive *receive);

/* Sends or receives will happen unseen, so no later one of that kind gets a number. */
void order_lose(struct group *group, enum op op);

/* Ends the events that are held back, without numbers. */
void order_give_up(struct group *group);

#endif
