#include "agent/probe/mpi/message.h"

#include "agent/probe/cuda/pointer_device.h"
#include "agent/probe/mpi/sequence.h"
#include "base/clock.h"

struct message message_of(enum op op, const void *buffer, int count, MPI_Datatype type, int peer,
                          int tag, MPI_Comm comm)
{
    return (struct message){
        .op = peer == MPI_PROC_NULL ? OP_NONE : op,
        .group = communicator_find(comm),
        .peer = peer,
        .tag = tag,
        .bytes = library_bytes(count, type),
        .buffer = buffer,
    };
}

void message_describe_envelope(const struct message *message, struct fields *fields)
{
    bool sends = message->op == OP_SEND;
    int peer = communicator_peer(message->group, message->peer);

    if (message->group)
        fields_set(fields, FIELD_GROUP, (int64_t)message->group->id);
    if (message->op == OP_NONE)
        return;
    fields_set(fields, sends ? FIELD_SRC : FIELD_DST, communicator_world_rank);
    if (peer >= 0)
        fields_set(fields, sends ? FIELD_DST : FIELD_SRC, peer);
    if (message->tag != MPI_ANY_TAG)
        fields_set(fields, FIELD_TAG, message->tag);
}

void message_describe(struct message *message, struct fields *fields)
{
    bool sends = message->op == OP_SEND;
    int peer = communicator_peer(message->group, message->peer);

    if (message->op == OP_NONE)
        return;
    fields_set(fields, FIELD_OP, message->op);
    message_describe_envelope(message, fields);
    if (message->bytes)
        pointer_device_describe(message->buffer, fields);
    if (!sends) {
        message->ticket = sequence_ticket(message->group);
        return;
    }

    int64_t seq = sequence_send(message->group, message->peer, message->tag);
    if (seq >= 0)
        fields_set(fields, FIELD_SEQ, seq);
    fields_set(fields, FIELD_BYTES, message->bytes);
    if (peer >= 0 && communicator_is_first_contact(peer))
        fields_set(fields, FIELD_FIRST_CONTACT, 1);
    if (message->buffered)
        fields_set(fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
}

void message_describe_received(const struct communicator *group, const MPI_Status *status,
                               struct fields *fields)
{
    int source = communicator_peer(group, status->MPI_SOURCE);

    if (source >= 0)
        fields_set(fields, FIELD_SRC, source);
    fields_set(fields, FIELD_TAG, status->MPI_TAG);
    fields_set(fields, FIELD_BYTES, (int64_t)status->_ucount);
}

void message_sent(struct call *call, const struct message *message)
{
    if (call->rc != MPI_SUCCESS && message->op == OP_SEND)
        sequence_unsend(message->group, message->peer, message->tag);
}

void message_received(struct call *call, const struct message *message, const MPI_Status *status)
{
    int64_t end_ns = call_end_ns(call);

    if (message->op == OP_NONE || !message_taken(call->rc))
        return;
    message_describe_received(message->group, status, &call->fields);
    if (call->rc != MPI_SUCCESS)
        fields_set(&call->fields, FIELD_ERROR, call->rc);
    sequence_take_and_finish(message->group, message->ticket, status, call->id, end_ns,
                             &call->fields);
    call->handed_over = true;
}

void exchange_begin(struct call *call, struct sendrecv *exchange)
{
    static struct label name = LABEL_LASTING("send");
    struct fields fields;

    message_describe(&exchange->receive, &call->fields);
    call_begin(call);
    if (exchange->send.op == OP_NONE)
        return;
    fields_start(&fields, FIELD_ASYNC, 1);
    message_describe(&exchange->send, &fields);
    exchange->send_id = recorder_begin(CATEGORY_MPI, &name, call->start_ns, &fields);
}

/* Whether the call's end may be the send's, and so hide when a large receive finished. */
static bool end_is_shared(const struct sendrecv *exchange)
{
    return exchange->send.op == OP_SEND && exchange->receive.op == OP_RECV &&
           exchange->receive.bytes > LARGE_TRANSFER_BYTES;
}

static void note_if_done(MPI_Request request, int64_t *done_ns)
{
    int done = 0;

    if (!*done_ns &&
        (library.Request_get_status(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done))
        *done_ns = clock_now_ns();
}

/* halves[0] is the receive, and halves[1] the send. */
static int run_halves(struct sendrecv *exchange, MPI_Request halves[2], MPI_Status *status)
{
    int rc = library.Startall(2, halves);

    if (rc != MPI_SUCCESS)
        return rc;
    while (!exchange->sent_ns || !exchange->received_ns) {
        note_if_done(halves[0], &exchange->received_ns);
        note_if_done(halves[1], &exchange->sent_ns);
    }
    int send_rc = library.Wait(&halves[1], MPI_STATUS_IGNORE);
    int receive_rc = library.Wait(&halves[0], status);
    return send_rc != MPI_SUCCESS ? send_rc : receive_rc;
}

/* Open MPI has already freed a request that failed. */
static void free_half(MPI_Request *half)
{
    if (*half != MPI_REQUEST_NULL)
        library.Request_free(half);
}

void exchange_in_halves(struct call *call, struct sendrecv *exchange, int send_count,
                        MPI_Datatype send_type, int receive_count, MPI_Datatype receive_type,
                        MPI_Comm comm, MPI_Status *status)
{
    const struct message *out = &exchange->send, *in = &exchange->receive;
    MPI_Request halves[2], *receiving = &halves[0], *sending = &halves[1];

    /* Another PMPI tool must see the original call, and may change its meaning. */
    if (library.has_tool)
        return;
    /* Leave invalid arguments to the real function, so that MPI's error names MPI_Sendrecv. */
    if (!end_is_shared(exchange) || communicator_peer(out->group, out->peer) < 0 || out->tag < 0 ||
        send_count < 0)
        return;
    /* Persistent requests, so that MPI has accepted both halves before either has any effect. */
    call->made = true;
    call->rc =
        library.Send_init(out->buffer, send_count, send_type, out->peer, out->tag, comm, sending);
    if (call->rc != MPI_SUCCESS)
        return;
    call->rc = library.Recv_init((void *)in->buffer, receive_count, receive_type, in->peer, in->tag,
                                 comm, receiving);
    if (call->rc == MPI_SUCCESS) {
        call->rc = run_halves(exchange, halves, status);
        free_half(receiving);
    }
    free_half(sending);
}

void exchange_end(struct call *call, const struct sendrecv *exchange, const MPI_Status *status)
{
    int64_t end_ns = call_end_ns(call);
    struct fields fields;

    fields.present = 0;
    if (!message_taken(call->rc)) {
        message_sent(call, &exchange->send);
        fields_set(&fields, FIELD_ERROR, call->rc);
    }
    recorder_end(exchange->send_id, exchange->sent_ns ? exchange->sent_ns : end_ns, &fields);
    if (exchange->received_ns)
        fields_set(&call->fields, FIELD_DONE_NS, exchange->received_ns - call->start_ns);
    else if (end_is_shared(exchange))
        fields_set(&call->fields, FIELD_SLACK_NS, end_ns - call->start_ns);
    message_received(call, &exchange->receive, status);
}
