/* The steps of point-to-point calls. */
#ifndef AGENT_PROBE_MPI_MESSAGE_H
#define AGENT_PROBE_MPI_MESSAGE_H

#include "agent/probe/mpi/call.h"
#include "agent/probe/mpi/communicator.h"

/* One side of a message, as the caller named it. */
struct message {
    enum op op; /* OP_SEND or OP_RECV; OP_NONE if the peer is MPI_PROC_NULL */
    struct communicator *group;
    int peer, tag;
    int64_t bytes; /* of a receive: its capacity */
    const void *buffer;
    bool buffered; /* a send that returns before anything has left */
    uint64_t ticket;
};

struct message message_of(enum op op, const void *buffer, int count, MPI_Datatype type, int peer,
                          int tag, MPI_Comm comm);

/* Its communicator, source, destination and tag, as far as they are no wildcards. */
void message_describe_envelope(const struct message *message, struct fields *fields);

/* Numbers the message and gives the fields with which its event begins. */
void message_describe(struct message *message, struct fields *fields);

/* Gives the fields with which the event of a receive ends. */
void message_describe_received(const struct communicator *group, const MPI_Status *status,
                               struct fields *fields);

/* Whether a receive that ended with this result took a message. */
static inline bool message_taken(int rc)
{
    return rc == MPI_SUCCESS || rc == MPI_ERR_TRUNCATE;
}

/* After a blocking call. */
void message_sent(struct call *call, const struct message *message);
void message_received(struct call *call, const struct message *message, const MPI_Status *status);

/* The call's own event is the receive, and the send is one beside it. */
struct sendrecv {
    struct message send, receive;
    uint64_t send_id;
    int64_t sent_ns, received_ns; /* 0 unless the halves were timed apart */
};

void exchange_begin(struct call *call, struct sendrecv *exchange);

/* Where the receive is large, does the call's work in two halves, as Open MPI does itself, to see
 * when each ends. A slow link out would otherwise make the link in look slow too. */
void exchange_in_halves(struct call *call, struct sendrecv *exchange, int send_count,
                        MPI_Datatype send_type, int receive_count, MPI_Datatype receive_type,
                        MPI_Comm comm, MPI_Status *status);
void exchange_end(struct call *call, const struct sendrecv *exchange, const MPI_Status *status);

#endif
