#include "agent/probe/mpi/completion.h"

#include <stdlib.h>

#include "base/clock.h"

/* Checks the timed requests, and returns how many are still incomplete. `since_ns` is when the
 * checking began. */
static int look(struct completion *completion, int64_t since_ns)
{
    int incomplete = 0;

    for (int i = 0; i < completion->count; i++) {
        struct request *request = completion->requests[i];
        int done = 0;

        if (!request || !request->timed)
            continue;
        if (library.Request_get_status(completion->handles[i], &done, MPI_STATUS_IGNORE) ==
                MPI_SUCCESS &&
            !done) {
            request->looked_ns = since_ns;
            incomplete++;
            continue;
        }
        request->timed = false;
        request->done_ns = clock_now_ns();
        request->slack_ns = since_ns - request->looked_ns;
    }
    return incomplete;
}

/* Sets the communicator, peer and tag, as far as all the requests agree on them. If the wait hangs,
 * these show what it was waiting for. */
static void describe_awaited(const struct completion *completion, struct fields *shared)
{
    bool is_first = true;

    for (int i = 0; i < completion->count && (is_first || shared->present); i++) {
        struct fields own;

        if (!completion->requests[i])
            continue;
        own.present = 0;
        message_describe_envelope(&completion->requests[i]->message, is_first ? shared : &own);
        FIELDS_EACH (field, shared) {
            if (!is_first && (!fields_has(&own, field) || own.value[field] != shared->value[field]))
                fields_remove(shared, field);
        }
        is_first = false;
    }
}

MPI_Status *completion_begin(struct call *call, struct completion *completion,
                             enum completion_kind kind, int count, const MPI_Request *handles,
                             MPI_Status *statuses)
{
    MPI_Status *ours = completion->few_statuses;

    call->polls = kind == COMPLETION_TEST;
    completion->count = handles && count > 0 ? count : 0;
    completion->handles = handles;
    completion->requests = completion->few_requests;
    completion->allocated = NULL;
    if (completion->count > COMPLETION_INLINE) {
        completion->allocated = malloc((size_t)count * (sizeof(MPI_Status) + sizeof(void *)));
        if (!completion->allocated) {
            completion->count = 0;
            call_begin(call);
            return statuses;
        }
        ours = completion->allocated;
        completion->requests = (struct request **)(ours + count);
    }
    for (int i = 0; i < completion->count; i++) {
        struct request *request = request_claim(handles[i]);

        completion->requests[i] = request && request->active ? request : NULL;
        if (request && !request->active)
            request_unclaim(request);
    }
    if (!call->polls)
        describe_awaited(completion, &call->fields);
    call_begin(call);
    while (look(completion, call->start_ns) && kind == COMPLETION_WAIT_ALL && count > 1)
        continue;
    return statuses == MPI_STATUSES_IGNORE ? ours : statuses;
}

static void complete(struct call *call, struct completion *completion, int index,
                     const MPI_Status *status)
{
    if (index < 0 || index >= completion->count || !completion->requests[index])
        return;
    int rc = call->rc == MPI_ERR_IN_STATUS ? status->MPI_ERROR : call->rc;

    /* A call that fails on its arguments has completed nothing, and filled in no status. */
    if (rc == MPI_ERR_PENDING || (call->rc != MPI_ERR_IN_STATUS && !message_taken(rc) &&
                                  completion->handles[index] != MPI_REQUEST_NULL))
        return;
    request_complete(completion->requests[index], status, rc, call_end_ns(call));
    completion->requests[index] = NULL;
}

static void finish(struct call *call, struct completion *completion)
{
    for (int i = 0; i < completion->count; i++) {
        struct request *request = completion->requests[i];

        if (request && request->timed)
            request->looked_ns = call_end_ns(call);
        if (request)
            request_unclaim(request);
    }
    free(completion->allocated);
}

void completion_end_all(struct call *call, struct completion *completion, const int *flag,
                        const MPI_Status *statuses)
{
    call->found_nothing = call->rc == MPI_SUCCESS && flag && !*flag;
    for (int i = 0; i < completion->count && !call->found_nothing; i++)
        complete(call, completion, i, &statuses[i]);
    finish(call, completion);
}

void completion_end_any(struct call *call, struct completion *completion, const int *index,
                        const int *flag, const MPI_Status *status)
{
    call->found_nothing = call->rc == MPI_SUCCESS && flag && !*flag;
    if (index && !call->found_nothing)
        complete(call, completion, *index, status);
    finish(call, completion);
}

void completion_end_some(struct call *call, struct completion *completion, const int *count,
                         const int *indices, const MPI_Status *statuses)
{
    if (call->rc == MPI_SUCCESS || call->rc == MPI_ERR_IN_STATUS) {
        call->found_nothing = *count == 0;
        for (int i = 0; i < *count && completion->count; i++)
            complete(call, completion, indices[i], &statuses[i]);
    }
    finish(call, completion);
}
