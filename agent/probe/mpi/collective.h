/* The wrappers' hooks for collectives. Each gives the call its sequence number on the communicator,
 * and its size.
 *
 * Sizes follow nccl-tests: the whole buffer that one rank reduces, gathers, scatters or exchanges.
 * A rank that cannot know the total records its own part, and matching takes the largest. Only the
 * arguments that the MPI standard calls significant on this rank are read. */
#ifndef AGENT_PROBE_MPI_COLLECTIVE_H
#define AGENT_PROBE_MPI_COLLECTIVE_H

#include "agent/probe/mpi/call.h"

/* A collective's buffer, as its arguments describe it. */
struct portions {
    const void *buffer;
    int count;         /* for each rank, unless `counts` is given */
    const int *counts; /* by rank */
    MPI_Datatype type; /* unless `types` is given */
    const MPI_Datatype *types;
};

#define EVEN(b, c, t) ((struct portions){.buffer = (b), .count = (c), .type = (t)})
#define VARIED(b, c, t) ((struct portions){.buffer = (b), .counts = (c), .type = (t)})
#define MIXED(b, c, t) ((struct portions){.buffer = (b), .counts = (c), .types = (t)})

#define NO_ROOT MPI_UNDEFINED

/* For collectives in which every rank has one buffer of the same size: barrier, broadcast, reduce,
 * all-reduce and the scans. */
void collective_single(struct call *call, enum op op, struct portions data, int root,
                       MPI_Comm comm);

/* For gather and scatter, in which the root has `whole` and each other rank has `part`. */
void collective_rooted(struct call *call, enum op op, struct portions whole, struct portions part,
                       int root, MPI_Comm comm);

/* For collectives in which every rank has a portion for each rank, or for each neighbour. */
void collective_whole(struct call *call, enum op op, struct portions whole, MPI_Comm comm);

/* Which of an all-to-all's two buffers describes the data that is sent. */
static inline struct portions collective_outgoing(struct portions sent, struct portions received)
{
    return sent.buffer == MPI_IN_PLACE ? received : sent;
}

/* Which of a reduction's two buffers holds the input. */
static inline const void *collective_input(const void *sent, const void *received)
{
    return sent == MPI_IN_PLACE ? received : sent;
}

#endif
