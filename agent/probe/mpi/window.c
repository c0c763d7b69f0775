#include "agent/probe/mpi/window.h"

#include <stdlib.h>

#include "agent/probe/cuda/pointer_device.h"
#include "agent/probe/mpi/budget.h"
#include "agent/probe/mpi/request.h"
#include "base/array.h"

/* Limits the cost of a synchronisation, which scans all of its window's pending gets and puts. */
#define PENDING_MAX 16384

struct pending_rma {
    uint64_t id;
    enum op op;
    int target;
    int64_t call_ns;
    int64_t returned_ns;
};

struct rma_window {
    uint64_t id;
    struct communicator *group;
    int64_t fences;
    size_t pending_gets;
    struct map exclusive; /* the targets on which we hold an exclusive lock */
    ARRAY(struct pending_rma) pending;
};

#define WINDOW_CHARGE_BYTES (sizeof(struct rma_window) + BUDGET_MAP_ENTRY_BYTES)

static struct map by_handle;

static struct rma_window *find(MPI_Win handle)
{
    library_lock();
    struct rma_window *window = map_pointer(&by_handle, (uintptr_t)handle);
    library_unlock();
    return window;
}

void window_created(struct call *call, MPI_Comm comm, const MPI_Win *created)
{
    struct communicator *group = communicator_find(comm);

    if (call->rc != MPI_SUCCESS)
        return;
    /* The handle may have been reused after a free that the probe did not see, as from Fortran. */
    window_freed(call, created);
    if (!group)
        return;
    uint64_t id = communicator_next_child_id(group);
    struct rma_window *window =
        budget_allocate(BUDGET_COMMUNICATORS, sizeof(*window), WINDOW_CHARGE_BYTES);

    library_lock();
    struct map_slot *slot = window ? map_insert(&by_handle, (uintptr_t)*created) : NULL;
    if (slot) {
        *window = (struct rma_window){.id = id, .group = communicator_hold(group)};
        slot->pointer = window;
        fields_set(&call->fields, FIELD_NEW_GROUP, (int64_t)id);
    } else {
        budget_free(BUDGET_COMMUNICATORS, window, WINDOW_CHARGE_BYTES);
    }
    library_unlock();
}

void window_freed(struct call *call, const MPI_Win *handle)
{
    struct rma_window *window = handle ? find(*handle) : NULL;

    if (!window)
        return;
    library_lock();
    map_delete(&by_handle, (uintptr_t)*handle);
    library_unlock();

    struct fields fields = {0};
    fields_set(&fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
    for (size_t i = 0; i < window->pending.count; i++)
        recorder_end(window->pending.items[i].id, call->start_ns, &fields);
    communicator_release(window->group);
    map_free(&window->exclusive);
    budget_free(BUDGET_OPERATIONS, window->pending.items,
                window->pending.capacity * sizeof(struct pending_rma));
    budget_free(BUDGET_COMMUNICATORS, window, WINDOW_CHARGE_BYTES);
}

struct rma_op window_access(struct call *call, enum op op, const void *buffer, int count,
                            MPI_Datatype type, int target, MPI_Win handle)
{
    struct rma_window *window = find(handle);
    int peer = window ? communicator_peer(window->group, target) : -1;
    struct fields *fields = &call->fields;

    if (peer < 0)
        return (struct rma_op){0};
    struct rma_op access = {window, op, target, library_bytes(count, type)};

    if (op == OP_GET)
        call->category = CATEGORY_REMOTE_FETCH;
    fields_set(fields, FIELD_OP, op);
    fields_set(fields, FIELD_ASYNC, 1);
    fields_set(fields, FIELD_BYTES, access.bytes);
    fields_set(fields, FIELD_GROUP, (int64_t)window->id);
    fields_set(fields, FIELD_SRC, op == OP_GET ? peer : communicator_world_rank);
    fields_set(fields, FIELD_DST, op == OP_GET ? communicator_world_rank : peer);
    if (communicator_is_first_contact(peer))
        fields_set(fields, FIELD_FIRST_CONTACT, 1);
    if (access.bytes)
        pointer_device_describe(buffer, fields);
    return access;
}

static bool make_room_for_pending(struct rma_window *window)
{
    size_t capacity = window->pending.capacity, more = MAX(capacity, 16);

    if (window->pending.count < capacity)
        return true;
    if (capacity >= PENDING_MAX ||
        !budget_take(BUDGET_OPERATIONS, more * sizeof(struct pending_rma)))
        return false;
    struct pending_rma *items = realloc(window->pending.items, (capacity + more) * sizeof(*items));

    if (!items) {
        budget_return(BUDGET_OPERATIONS, more * sizeof(*items));
        return false;
    }
    window->pending.items = items;
    window->pending.capacity += more;
    return true;
}

/* If there is no room to track the operation until it completes, its event ends with the call. */
void window_accessed(struct call *call, const struct rma_op *access)
{
    if (!access->window || call->rc != MPI_SUCCESS)
        return;
    int64_t now_ns = call_end_ns(call);
    struct pending_rma pending = {call->id, access->op, access->target, now_ns - call->start_ns,
                                  now_ns};
    struct rma_window *window = access->window;

    library_lock();
    call->handed_over = make_room_for_pending(window);
    if (call->handed_over) {
        window->pending.items[window->pending.count++] = pending;
        window->pending_gets += access->op == OP_GET;
    } else {
        fields_set(&call->fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
    }
    library_unlock();
}

void window_requested(struct call *call, const struct rma_op *access, const MPI_Request *request)
{
    if (access->window)
        request_posted_other(call, (struct message){.bytes = access->bytes}, request);
}

void window_locked(const struct call *call, int type, int target, MPI_Win handle)
{
    struct rma_window *window = find(handle);

    library_lock();
    if (window && call->rc == MPI_SUCCESS && type == MPI_LOCK_EXCLUSIVE &&
        communicator_peer(window->group, target) >= 0)
        map_insert(&window->exclusive, (uint64_t)target);
    library_unlock();
}

void window_unlocking(struct call *call, int target, MPI_Win handle)
{
    struct rma_window *window = find(handle);

    library_lock();
    if (window && map_find(&window->exclusive, (uint64_t)target)) {
        map_delete(&window->exclusive, (uint64_t)target);
        fields_set(&call->fields, FIELD_OP, OP_UNLOCK);
        fields_set(&call->fields, FIELD_DST, communicator_peer(window->group, target));
    }
    library_unlock();
}

void window_fence(struct call *call, MPI_Win handle)
{
    struct rma_window *window = find(handle);

    if (!window)
        return;
    fields_set(&call->fields, FIELD_OP, OP_FENCE);
    fields_set(&call->fields, FIELD_GROUP, (int64_t)window->id);
    fields_set(&call->fields, FIELD_GROUP_SIZE, communicator_size(window->group));
    fields_set(&call->fields, FIELD_SEQ, window->fences++);
}

static bool has_one_target(const struct rma_window *window)
{
    for (size_t i = 1; i < window->pending.count; i++) {
        if (window->pending.items[i].target != window->pending.items[0].target)
            return false;
    }
    return true;
}

void window_synchronised(struct call *call, enum window_sync sync, int target, MPI_Win handle)
{
    int64_t end_ns = call_end_ns(call);
    struct rma_window *window = find(handle);
    size_t kept = 0;

    if (!window || call->rc != MPI_SUCCESS)
        return;
    library_lock();
    if (sync == SYNC_LOCAL && !window->pending_gets) {
        library_unlock();
        return;
    }
    /* The call's end gives the transfer's end only if it waited for a single target and nothing
     * else. */
    bool timed = (sync == SYNC_REMOTE || sync == SYNC_LOCAL) &&
                 (target != ALL_TARGETS || has_one_target(window));
    int64_t unobserved_until_ns = timed ? call->start_ns : end_ns;

    for (size_t i = 0; i < window->pending.count; i++) {
        const struct pending_rma *pending = &window->pending.items[i];
        struct fields fields;

        if ((target != ALL_TARGETS && pending->target != target) ||
            (sync == SYNC_LOCAL && pending->op == OP_PUT) ||
            pending->returned_ns > call->start_ns) {
            window->pending.items[kept++] = *pending;
            continue;
        }
        window->pending_gets -= pending->op == OP_GET;
        fields_start(&fields, FIELD_CALL_NS, pending->call_ns);
        if (sync == SYNC_COMPLETE && pending->op == OP_PUT)
            fields_set(&fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
        else
            fields_set(&fields, FIELD_SLACK_NS, unobserved_until_ns - pending->returned_ns);
        recorder_end(pending->id, end_ns, &fields);
    }
    window->pending.count = kept;
    library_unlock();
}
