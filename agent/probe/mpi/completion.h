/* The wrappers' hooks for MPI_Wait, MPI_Test and their variants.
 *
 * MPI reports a completion only when asked, which can be long after the data arrived. So for large
 * incoming transfers the probe checks with MPI_Request_get_status, which has no side effect: once
 * on entry and, in MPI_Waitall, repeatedly until each has arrived. The time during which nobody
 * checked is recorded in FIELD_SLACK_NS. */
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

/* Call before the real function, and one of the three below after it. Returns the statuses to pass
 * on: the caller's, or our own if the caller ignores them. */
MPI_Status *completion_begin(struct call *call, struct completion *completion,
                             enum completion_kind kind, int count, const MPI_Request *handles,
                             MPI_Status *statuses);

/* The call completed every request, unless `flag` is given and false. */
void completion_end_all(struct call *call, struct completion *completion, const int *flag,
                        const MPI_Status *statuses);

/* The call completed the request at `index`. */
void completion_end_any(struct call *call, struct completion *completion, const int *index,
                        const int *flag, const MPI_Status *status);

/* The call completed `count` requests, at `indices`. */
void completion_end_some(struct call *call, struct completion *completion, const int *count,
                         const int *indices, const MPI_Status *statuses);

#endif
