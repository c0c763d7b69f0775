/* The steps of collective calls: each numbers the call on its communicator and gives its size.
 *
 * Sizes follow nccl-tests: the whole buffer that one rank reduces, gathers, scatters or exchanges.
 * A rank that cannot know the whole gives its part, and a match takes the largest. Only arguments
 * that MPI calls significant on this rank are read. */
#ifndef AGENT_PROBE_MPI_COLLECTIVE_H
#define AGENT_PROBE_MPI_COLLECTIVE_H

#include "agent/probe/mpi/call.h"

/* A buffer as a collective describes it. */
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

/* Every rank has the same one portion: barrier, broadcast, reduce, all-reduce and the scans. */
void collective_single(struct call *call, enum op op, struct portions data, int root,
                       MPI_Comm comm);

/* The root has `whole` and the others `part`: gather and scatter. */
void collective_rooted(struct call *call, enum op op, struct portions whole, struct portions part,
                       int root, MPI_Comm comm);

/* Every rank has a portion for each rank, or for each neighbour. */
void collective_whole(struct call *call, enum op op, struct portions whole, MPI_Comm comm);

/* Of an all-to-all's two buffers, the one that describes what is sent. */
static inline struct portions collective_outgoing(struct portions sent, struct portions received)
{
    return sent.buffer == MPI_IN_PLACE ? received : sent;
}

/* Of a reduction's two buffers, the one that holds the input. */
static inline const void *collective_input(const void *sent, const void *received)
{
    return sent == MPI_IN_PLACE ? received : sent;
}

#endif
