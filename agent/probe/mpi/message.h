/* The wrappers' hooks for point-to-point calls. */
#ifndef AGENT_PROBE_MPI_MESSAGE_H
#define AGENT_PROBE_MPI_MESSAGE_H

#include "agent/probe/mpi/call.h"
#include "agent/probe/mpi/communicator.h"

/* A send or receive, as the caller's arguments describe it. */
struct message {
    enum op op; /* OP_SEND or OP_RECV; OP_NONE if the peer is MPI_PROC_NULL */
    struct communicator *group;
    int peer, tag;
    int64_t bytes; /* for a receive, the buffer's capacity */
    const void *buffer;
    bool buffered;   /* a send that returns before any data has left */
    uint64_t ticket; /* a receive's place in the order of posting */
};

struct message message_of(enum op op, const void *buffer, int count, MPI_Datatype type, int peer,
                          int tag, MPI_Comm comm);

/* Sets the fields for its communicator, source, destination and tag, except for wildcards. */
void message_describe_envelope(const struct message *message, struct fields *fields);

/* Numbers the message, and sets the fields with which its event begins. */
void message_describe(struct message *message, struct fields *fields);

/* Sets the fields with which the event of a receive ends. */
void message_describe_received(const struct communicator *group, const MPI_Status *status,
                               struct fields *fields);

/* Whether a receive that returned this result consumed a message. */
static inline bool message_taken(int rc)
{
    return rc == MPI_SUCCESS || rc == MPI_ERR_TRUNCATE;
}

/* Call these after a blocking send or receive. */
void message_sent(struct call *call, const struct message *message);
void message_received(struct call *call, const struct message *message, const MPI_Status *status);

/* An MPI_Sendrecv. The call's own event is the receive, and the send is a second, asynchronous
 * event. */
struct sendrecv {
    struct message send, receive;
    uint64_t send_id;
    int64_t sent_ns, received_ns; /* 0 unless the halves were timed separately */
};

void exchange_begin(struct call *call, struct sendrecv *exchange);

/* If the receive is large, carries out the call as a separate send and receive, as Open MPI does
 * internally, to see when each ends. Otherwise a slow outgoing link would make the incoming one
 * look slow too. Sets call->made if it has done so. */
void exchange_in_halves(struct call *call, struct sendrecv *exchange, int send_count,
                        MPI_Datatype send_type, int receive_count, MPI_Datatype receive_type,
                        MPI_Comm comm, MPI_Status *status);
void exchange_end(struct call *call, const struct sendrecv *exchange, const MPI_Status *status);

#endif
