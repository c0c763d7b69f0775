/* The state of one wrapped MPI call, from entry to return, and the event that records it. It lives
 * on the wrapper's stack. The wrapper's hooks (wrappers.c) fill it in before and after the real
 * call. */
#ifndef AGENT_PROBE_MPI_CALL_H
#define AGENT_PROBE_MPI_CALL_H

#include "agent/probe/mpi/library.h"
#include "agent/probe/recorder.h"

struct call {
    struct label *name;
    enum category category;
    int64_t start_ns;
    int64_t end_ns; /* 0 until call_end_ns() has read the clock */
    uint64_t id;
    int rc;
    bool begun;
    bool made;          /* a hook has done the work, so the real function is not called */
    bool handed_over;   /* the event outlives the call, and something else ends it */
    bool polls;         /* it never blocks, so its beginning need not be recorded at once */
    bool found_nothing; /* it polled without result */
    MPI_Status status;
    struct fields fields; /* for the event's beginning or, after call_begin(), its end */
};

/* Initialises the call. False if MPI is not being traced: the wrapper then only forwards the
 * call. */
bool call_enter(struct call *call, struct label *name);

/* Records the beginning of the event, unless that is already done or the call only polls. */
void call_begin(struct call *call);

/* The time at which the call returned. The first use reads the clock, and later ones reuse it. */
int64_t call_end_ns(struct call *call);

/* Ends the event and returns the call's result. */
int call_leave(struct call *call);

/* The caller's status, or our own if the caller passed MPI_STATUS_IGNORE. */
static inline MPI_Status *call_status(struct call *call, MPI_Status *status)
{
    return status == MPI_STATUS_IGNORE ? &call->status : status;
}

#endif
