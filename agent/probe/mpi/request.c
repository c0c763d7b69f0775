#include "agent/probe/mpi/request.h"

#include <stdlib.h>

#include "agent/probe/mpi/budget.h"
#include "agent/probe/mpi/sequence.h"
#include "base/array.h"

#define REQUEST_CHARGE_BYTES (sizeof(struct request) + BUDGET_MAP_ENTRY_BYTES)

/* Requests and messages are both pointers in Open MPI, so their handles never collide. */
static struct map by_handle;

/* Each layer of Open MPI may return one shared handle for all operations that complete immediately.
 * These are the latest handles that were seen in two requests at once. Relaxed: they are only
 * hints. */
static _Atomic(const void *) shared_handles[4];
static _Atomic uint64_t shared_handles_seen;

struct request *request_claim(const void *handle)
{
    library_lock();
    struct request *request = map_pointer(&by_handle, (uintptr_t)handle);
    if (request && request->claimed)
        request = NULL;
    if (request)
        request->claimed = true;
    library_unlock();
    return request;
}

static void unfollow(struct request *request)
{
    library_lock();
    struct map_slot *slot = map_find(&by_handle, (uintptr_t)request->handle);
    if (slot && slot->pointer == request)
        map_remove(&by_handle, slot);
    library_unlock();
}

/* The new request is already claimed. */
static struct request *create(const struct message *message)
{
    struct request *request =
        budget_allocate(BUDGET_OPERATIONS, sizeof(*request), REQUEST_CHARGE_BYTES);

    if (request) {
        *request = (struct request){.message = *message, .claimed = true};
        communicator_hold(message->group);
    }
    return request;
}

static void destroy(struct request *request)
{
    unfollow(request);
    communicator_release(request->message.group);
    budget_free(BUDGET_OPERATIONS, request, REQUEST_CHARGE_BYTES);
}

static void end_event(struct request *request, int64_t end_ns, struct fields *fields)
{
    if (request->call_ns)
        fields_set(fields, FIELD_CALL_NS, request->call_ns);
    if (request->slack_ns)
        fields_set(fields, FIELD_SLACK_NS, request->slack_ns);
    sequence_finish(request->receive, request->id, request->done_ns ? request->done_ns : end_ns,
                    fields);
    request->receive = NULL;
    request->active = request->timed = false;
    request->done_ns = request->slack_ns = 0;
}

/* Ends and frees a request whose completion the probe will not see. */
static void abandon(struct request *request, int64_t end_ns)
{
    struct fields fields;

    fields.present = 0;
    if (request->active || request->probed) {
        request->slack_ns = SLACK_UNKNOWN;
        if (request->message.op == OP_RECV)
            fields_set(&fields, FIELD_UNFINISHED, 1);
        sequence_abandon(request->receive);
        end_event(request, end_ns, &fields);
    }
    destroy(request);
}

static bool may_be_shared(const void *handle)
{
    for (size_t i = 0; i < ARRAY_LEN(shared_handles); i++) {
        if (LOAD_RELAXED(shared_handles[i]) == handle)
            return true;
    }
    return false;
}

/* Receives and persistent requests have their own state, so they never share a handle. */
static bool can_share_handle(const struct request *request)
{
    return request->message.op != OP_RECV && !request->persistent;
}

static bool is_complete(MPI_Request handle)
{
    int done = 0;
    return library.Request_get_status(handle, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done;
}

/* Ends a request whose handle now belongs to another. Either the handle is a shared one, or the
 * request was completed without going through the wrappers, as from Fortran. */
static void end_displaced(struct request *request, bool is_shared)
{
    struct fields fields;

    if (!is_shared) {
        abandon(request, request->looked_ns);
        return;
    }
    fields.present = 0;
    end_event(request, request->looked_ns, &fields);
    destroy(request);
}

/* Adds the request to the table. False if there is no room, or if the handle turns out to be a
 * shared one. If it replaces a claimed request, the claiming thread cleans that one up. */
static bool follow(struct request *request, const void *handle)
{
    struct request *displaced = NULL;

    request->handle = handle;
    library_lock();
    struct map_slot *slot = map_insert(&by_handle, (uintptr_t)handle);
    if (slot) {
        displaced = slot->pointer;
        if (displaced && displaced->claimed)
            displaced = NULL;
        slot->pointer = request;
    }
    library_unlock();
    if (!displaced)
        return slot;

    bool is_shared = can_share_handle(displaced) && can_share_handle(request) &&
                     is_complete((MPI_Request)handle);
    if (is_shared) {
        size_t place = library_count(&shared_handles_seen) % ARRAY_LEN(shared_handles);
        STORE_RELAXED(shared_handles[place], handle);
    }
    end_displaced(displaced, is_shared);
    return !is_shared;
}

void request_unclaim(struct request *request)
{
    library_lock();
    bool is_displaced = map_pointer(&by_handle, (uintptr_t)request->handle) != request;
    request->claimed = false;
    library_unlock();
    if (is_displaced)
        end_displaced(request, can_share_handle(request));
}

void request_complete(struct request *request, const MPI_Status *status, int rc, int64_t end_ns)
{
    bool cancelled = status && request->message.op != OP_NONE && status->_cancelled;
    struct fields fields;

    fields.present = 0;
    if (cancelled)
        fields_set(&fields, FIELD_CANCELLED, 1);
    if (rc != MPI_SUCCESS)
        fields_set(&fields, FIELD_ERROR, rc);
    if (request->message.op == OP_RECV) {
        bool taken = status && !cancelled && message_taken(rc);

        if (taken)
            message_describe_received(request->message.group, status, &fields);
        sequence_resolve(request->receive, taken ? status : NULL);
    }
    end_event(request, end_ns, &fields);
    if (request->persistent)
        request_unclaim(request);
    else
        destroy(request);
}

static void activate(struct request *request, int64_t now_ns)
{
    const struct message *message = &request->message;

    request->active = true;
    request->looked_ns = now_ns;
    request->timed = message->op != OP_SEND && message->bytes > LARGE_TRANSFER_BYTES;
    if (message->op == OP_RECV && !request->probed)
        request->receive = sequence_post(message->group, message->peer, message->tag);
}

/* Makes the call's event last until the operation completes. */
static void hand_over(struct call *call, struct request *request, MPI_Request handle)
{
    int64_t now_ns = call_end_ns(call);

    call->handed_over = true;
    request->id = call->id;
    request->call_ns = now_ns - call->start_ns;
    activate(request, now_ns);

    bool is_done = handle == library.ompi_request_empty ||
                   (can_share_handle(request) && may_be_shared(handle) && is_complete(handle));

    if (!is_done && follow(request, handle)) {
        request_unclaim(request);
    } else if (can_share_handle(request)) {
        request_complete(request, NULL, MPI_SUCCESS, now_ns);
    } else {
        abandon(request, now_ns);
    }
}

/* If the request does not fit in the budget, the operation's event ends with the call. */
static void post(struct call *call, const struct message *message, MPI_Request handle)
{
    struct request *request = create(message);

    if (request) {
        hand_over(call, request, handle);
        return;
    }
    fields_set(&call->fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
    if (message->op == OP_RECV)
        sequence_lose(message->group, OP_RECV);
}

void request_prepare(struct call *call, struct message *message)
{
    message_describe(message, &call->fields);
    if (message->op != OP_NONE)
        fields_set(&call->fields, FIELD_ASYNC, 1);
}

void request_posted(struct call *call, const struct message *message, const MPI_Request *handle)
{
    message_sent(call, message);
    if (call->rc == MPI_SUCCESS && message->op != OP_NONE)
        post(call, message, *handle);
}

void request_posted_other(struct call *call, struct message other, const MPI_Request *handle)
{
    if (call->rc == MPI_SUCCESS)
        post(call, &other, *handle);
}

void request_made_persistent(struct call *call, struct message message, const MPI_Request *handle)
{
    if (call->rc != MPI_SUCCESS || message.op == OP_NONE)
        return;
    struct request *request = create(&message);

    if (request)
        request->persistent = true;
    if (!request || !follow(request, *handle))
        sequence_lose(message.group, message.op);
    if (request)
        request_unclaim(request);
}

/* Open MPI may give a restarted send a new handle, so the requests are kept here during the
 * call. */
static PROBE_THREAD_LOCAL ARRAY(struct request *) starting;

void request_start(struct call *call, int count, const MPI_Request *handles)
{
    static struct label send = LABEL_LASTING("persistent send");
    static struct label receive = LABEL_LASTING("persistent receive");

    if (!handles || count <= 0 || !ARRAY_RESERVE(starting, count))
        return;
    for (int i = 0; i < count; i++) {
        struct request *request = request_claim(handles[i]);
        struct fields fields;

        if (request && (!request->persistent || request->active)) {
            request_unclaim(request);
            request = NULL;
        }
        starting.items[starting.count++] = request;
        if (!request)
            continue;
        fields_start(&fields, FIELD_ASYNC, 1);
        message_describe(&request->message, &fields);
        request->id =
            recorder_begin(CATEGORY_MPI, request->message.op == OP_SEND ? &send : &receive,
                           call->start_ns, &fields);
    }
}

void request_started(struct call *call, int count, const MPI_Request *handles)
{
    for (size_t i = 0; i < starting.count && i < (size_t)count; i++) {
        struct request *request = starting.items[i];

        if (!request)
            continue;
        if (request->handle != handles[i]) {
            unfollow(request);
            if (!follow(request, handles[i]))
                sequence_lose(request->message.group, request->message.op);
        }
        activate(request, call_end_ns(call));
        message_sent(call, &request->message);
        if (call->rc != MPI_SUCCESS)
            request_complete(request, NULL, call->rc, call_end_ns(call));
        else
            request_unclaim(request);
    }
    free(starting.items);
    starting.items = NULL;
    starting.count = starting.capacity = 0;
}

/* Checks at once whether a receive was cancelled, since later receives may complete before the
 * program waits for this one. */
void request_cancelled(const struct call *call, const MPI_Request *handle)
{
    struct request *request = call->rc == MPI_SUCCESS ? request_claim(*handle) : NULL;
    MPI_Status status;
    int done = 0;

    if (!request)
        return;
    if (request->receive && library.Request_get_status(*handle, &done, &status) == MPI_SUCCESS &&
        done && status._cancelled)
        sequence_resolve(request->receive, NULL);
    request_unclaim(request);
}

void request_freed(struct call *call, const MPI_Request *handle)
{
    struct request *request = handle ? request_claim(*handle) : NULL;
    MPI_Status status;
    int done = 0;

    if (!request)
        return;
    request->persistent = false;
    if (request->active)
        library.Request_get_status(*handle, &done, &status);
    if (done)
        request_complete(request, &status, MPI_SUCCESS, call->start_ns);
    else
        abandon(request, call->start_ns);
}

void request_probed(struct call *call, const struct message *message, const MPI_Message *handle,
                    const MPI_Status *status)
{
    if (call->rc != MPI_SUCCESS || call->found_nothing || message->op == OP_NONE)
        return;
    struct receive *receive = sequence_take(message->group, message->ticket, status);
    struct request *request = create(message);

    if (!request) {
        sequence_finish(receive, 0, 0, &(struct fields){0});
        return;
    }
    request->probed = true;
    request->message.bytes = (int64_t)status->_ucount;
    request->receive = receive;
    follow(request, *handle);
    request_unclaim(request);
}

struct request *request_claim_probed(struct call *call, const MPI_Message *handle,
                                     const void *buffer)
{
    struct request *request = handle ? request_claim(*handle) : NULL;

    if (!request)
        return NULL;
    unfollow(request);
    request->message.buffer = buffer;
    message_describe(&request->message, &call->fields);
    return request;
}

void request_received_probed(struct call *call, struct request *request, const MPI_Status *status)
{
    if (!request)
        return;
    call->handed_over = true;
    request->id = call->id;
    request_complete(request, status, call->rc, call_end_ns(call));
}

void request_posted_probed(struct call *call, struct request *request, const MPI_Request *handle)
{
    if (request && call->rc == MPI_SUCCESS)
        hand_over(call, request, *handle);
    else
        request_received_probed(call, request, NULL);
}
