/* One wrapped MPI call, from entry to return, and the event that records it. */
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
    bool made;          /* a step has done the call's work in its place */
    bool handed_over;   /* something else ends the event */
    bool polls;         /* it never waits, so it needs no record at its beginning */
    bool found_nothing; /* it polled and found nothing */
    MPI_Status status;
    struct fields fields; /* for the event's beginning, and after call_begin() for its end */
};

/* False when MPI is not being traced: the wrapper then only passes the call on. */
bool call_enter(struct call *call, struct label *name);

/* Records the beginning, unless that is done already or the call polls. */
void call_begin(struct call *call);

/* When the call returned, or the present if it has not. Read once. */
int64_t call_end_ns(struct call *call);

/* Ends the event and returns the call's result. */
int call_leave(struct call *call);

/* The caller's status, or one of ours where it wants none. */
static inline MPI_Status *call_status(struct call *call, MPI_Status *status)
{
    return status == MPI_STATUS_IGNORE ? &call->status : status;
}

#endif
