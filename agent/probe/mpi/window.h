/* The wrappers' hooks for one-sided (RMA) calls. The event of a get or put runs from its call to
 * the synchronisation call that completes it. Thread-safe. */
#ifndef AGENT_PROBE_MPI_WINDOW_H
#define AGENT_PROBE_MPI_WINDOW_H

#include "agent/probe/mpi/call.h"

/* One get or put. */
struct rma_op {
    struct rma_window *window; /* NULL if the operation is not tracked */
    enum op op;
    int target;
    int64_t bytes;
};

enum window_sync {
    SYNC_REMOTE,   /* flush and unlock: completes everything, at both ends */
    SYNC_LOCAL,    /* flush_local: completes only gets */
    SYNC_FENCE,    /* completes everything, and waits for every other rank too */
    SYNC_COMPLETE, /* ends an access epoch: waits for the targets' posts, but not for puts */
};

#define ALL_TARGETS MPI_ANY_SOURCE

void window_created(struct call *call, MPI_Comm comm, const MPI_Win *created);
void window_freed(struct call *call, const MPI_Win *handle);

/* Call these two before and after a get or put. */
struct rma_op window_access(struct call *call, enum op op, const void *buffer, int count,
                            MPI_Datatype type, int target, MPI_Win handle);
void window_accessed(struct call *call, const struct rma_op *access);

/* Replaces window_accessed() for a get that is completed through a request. */
void window_requested(struct call *call, const struct rma_op *access, const MPI_Request *request);

/* These record the release of an exclusive lock, since other ranks' gets and puts may have waited
 * for it. */
void window_locked(const struct call *call, int type, int target, MPI_Win handle);
void window_unlocking(struct call *call, int target, MPI_Win handle);

void window_fence(struct call *call, MPI_Win handle);
void window_synchronised(struct call *call, enum window_sync sync, int target, MPI_Win handle);

#endif
