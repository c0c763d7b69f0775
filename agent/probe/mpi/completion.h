/* The steps of the wait and test calls.
 *
 * MPI reports a completion only when asked, which can be long after the data arrived. For large
 * incoming transfers the probe therefore looks with MPI_Request_get_status, which changes nothing:
 * once on entry, and in MPI_Waitall until each has arrived. Time during which nobody looked is
 * recorded as the event's slack. */
#ifndef AGENT_PROBE_MPI_COMPLETION_H
#define AGENT_PROBE_MPI_COMPLETION_H

#include "agent/probe/mpi/request.h"

#define COMPLETION_INLINE 16

enum completion_kind {
    COMPLETION_TEST,
    COMPLETION_WAIT,
    COMPLETION_WAIT_ALL,
};

struct completion {
    int count;
    const MPI_Request *handles;
    struct request **requests;
    void *allocated;
    struct request *few_requests[COMPLETION_INLINE];
    MPI_Status few_statuses[COMPLETION_INLINE];
};

/* Returns the statuses to pass to the call: the caller's, or ours where it wants none. */
MPI_Status *completion_begin(struct call *call, struct completion *completion,
                             enum completion_kind kind, int count, const MPI_Request *handles,
                             MPI_Status *statuses);

/* The call completed every request, unless `flag` is given and false. */
void completion_end_all(struct call *call, struct completion *completion, const int *flag,
                        const MPI_Status *statuses);

/* It completed the one at `index`. */
void completion_end_any(struct call *call, struct completion *completion, const int *index,
                        const int *flag, const MPI_Status *status);

/* It completed `count` of them, at `indices`. */
void completion_end_some(struct call *call, struct completion *completion, const int *count,
                         const int *indices, const MPI_Status *statuses);

#endif
