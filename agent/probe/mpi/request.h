/* Tracks non-blocking and persistent operations, and matched probes, by their handles. The event of
 * such an operation runs from its posting to its completion. Thread-safe. */
#ifndef AGENT_PROBE_MPI_REQUEST_H
#define AGENT_PROBE_MPI_REQUEST_H

#include "agent/probe/mpi/message.h"

struct request {
    const void *handle;
    struct message message; /* OP_NONE if it is not a send or receive */
    bool persistent;
    bool active;
    bool claimed; /* by a call in progress, after which MPI may reuse the handle */
    bool probed;  /* its message was chosen by MPI_Mprobe or MPI_Improbe */
    uint64_t id;
    struct receive *receive;
    int64_t call_ns;   /* how long the posting call took */
    bool timed;        /* a large incoming transfer, whose arrival is polled for */
    int64_t looked_ns; /* when it was last seen to be incomplete */
    int64_t done_ns;   /* when it was seen to be complete, or 0 */
    int64_t slack_ns;  /* how long before done_ns it may really have completed */
};

/* Reserves the request for the calling thread. Call it before an MPI call that may free the handle.
 * NULL if the handle is not tracked, or is already claimed. */
struct request *request_claim(const void *handle);

/* Both end the claim. The first is for a request that the call did not complete. The second ends
 * the operation's event, and frees the request unless it is persistent. */
void request_unclaim(struct request *request);
void request_complete(struct request *request, const MPI_Status *status, int rc, int64_t end_ns);

/* The wrappers' hooks. Those named in the past tense run after the real call, except
 * request_freed(). */
void request_prepare(struct call *call, struct message *message);
void request_posted(struct call *call, const struct message *message, const MPI_Request *handle);
/* For other operations than messages. `other` has a collective's communicator, or a get's size. */
void request_posted_other(struct call *call, struct message other, const MPI_Request *handle);
void request_made_persistent(struct call *call, struct message message, const MPI_Request *handle);
void request_start(struct call *call, int count, const MPI_Request *handles);
void request_started(struct call *call, int count, const MPI_Request *handles);
void request_cancelled(const struct call *call, const MPI_Request *handle);
void request_freed(struct call *call, const MPI_Request *handle);

void request_probed(struct call *call, const struct message *message, const MPI_Message *handle,
                    const MPI_Status *status);
struct request *request_claim_probed(struct call *call, const MPI_Message *handle,
                                     const void *buffer);
void request_received_probed(struct call *call, struct request *request, const MPI_Status *status);
void request_posted_probed(struct call *call, struct request *request, const MPI_Request *handle);

#endif
