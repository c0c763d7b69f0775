#include "tests/gpu/queue.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/gpu/rule.h"

#define MAX_LOANS 4
#define NAMES_PER_LOAN 8
#define NAME_BYTES 32768

/* A buffer of the client's, from its request until its completion callback returns. */
struct loan {
    enum {
        FREE,
        OPEN,
        CLOSED,
        DELIVERING
    } state;
    uint8_t *bytes;
    uint8_t *copy; /* of what was written, to notice the client's writes */
    size_t size_bytes;
    size_t valid_bytes;
    CUpti_ActivityKernel9 *running;
    /* Kernel names last no longer than the loan, and the next loan reuses their addresses. */
    char names[NAMES_PER_LOAN][NAME_BYTES];
    size_t name_count;
};

static struct loan loans[MAX_LOANS];
static _Thread_local struct loan *in_callback;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static void (*count_callback)(int step);
static _Atomic(const uint8_t *) delivering_now;
static unsigned flushes_begun, last_flush_done;

/* The strides of cuptiActivityGetNextRecord in libcupti 12.1 and 13.0. */
static size_t record_bytes(CUpti_ActivityKind kind)
{
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return STANDIN_MAJOR == 12 ? 208 : 216;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        return STANDIN_MAJOR == 12 ? 88 : 96;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return 96;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        return 88;
    case CUPTI_ACTIVITY_KIND_DEVICE:
        return STANDIN_MAJOR == 12 ? 176 : 184;
    case CUPTI_ACTIVITY_KIND_CONTEXT:
        return STANDIN_MAJOR == 12 ? 16 : 32;
    case CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER:
        return STANDIN_MAJOR == 12 ? 64 : 104;
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        return STANDIN_MAJOR == 12 ? 120 : 128;
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
        return STANDIN_MAJOR == 12 ? 40 : 56;
    default:
        return 40;
    }
}

#if CUDA_VERSION >= 13000
#define SAME_PLACE(old, new, member) \
    _Static_assert(offsetof(old, member) == offsetof(new, member), #member " moved in " #new)

/* Programs fill in CUDA 12's structs, which must therefore be the start of CUDA 13's. */
SAME_PLACE(CUpti_ActivityKernel9, CUpti_ActivityKernel10, registersPerThread);
SAME_PLACE(CUpti_ActivityKernel9, CUpti_ActivityKernel10, start);
SAME_PLACE(CUpti_ActivityKernel9, CUpti_ActivityKernel10, dynamicSharedMemory);
SAME_PLACE(CUpti_ActivityKernel9, CUpti_ActivityKernel10, name);
SAME_PLACE(CUpti_ActivityMemcpy5, CUpti_ActivityMemcpy6, correlationId);
SAME_PLACE(CUpti_ActivityDevice4, CUpti_ActivityDevice5, uuid);
SAME_PLACE(CUpti_ActivityDevice4, CUpti_ActivityDevice5, migUuid);
SAME_PLACE(CUpti_ActivityKernel9, CUpti_ActivityKernel10, graphNodeId);
SAME_PLACE(CUpti_ActivityKernel9, CUpti_ActivityKernel10, graphId);
SAME_PLACE(CUpti_ActivityMemcpy5, CUpti_ActivityMemcpy6, graphNodeId);
SAME_PLACE(CUpti_ActivityMemcpy5, CUpti_ActivityMemcpy6, graphId);
SAME_PLACE(CUpti_ActivityContext, CUpti_ActivityContext3, deviceId);
SAME_PLACE(CUpti_ActivitySynchronization, CUpti_ActivitySynchronization2, streamId);
SAME_PLACE(CUpti_ActivityMemory3, CUpti_ActivityMemory4, timestamp);
SAME_PLACE(CUpti_ActivityMemory3, CUpti_ActivityMemory4, deviceId);
SAME_PLACE(CUpti_ActivityUnifiedMemoryCounter2, CUpti_ActivityUnifiedMemoryCounter3, dstId);
SAME_PLACE(CUpti_ActivityUnifiedMemoryCounter2, CUpti_ActivityUnifiedMemoryCounter3, flags);
SAME_PLACE(CUpti_ActivityOverhead, CUpti_ActivityOverhead3, objectId);
SAME_PLACE(CUpti_ActivityOverhead, CUpti_ActivityOverhead3, end);
_Static_assert(offsetof(union standin_record, query.result) ==
                   offsetof(CUpti_ActivitySynchronization2, returnValue),
               "a query's result moved");
#endif

static struct loan *find_loan(unsigned state)
{
    for (size_t i = 0; i < MAX_LOANS; i++) {
        if (loans[i].state == state)
            return &loans[i];
    }
    return NULL;
}

/* One that is on its way back to the client. */
static struct loan *find_due(void)
{
    for (size_t i = 0; i < MAX_LOANS; i++) {
        if (loans[i].state == DELIVERING || (loans[i].state == CLOSED && !loans[i].running))
            return &loans[i];
    }
    return NULL;
}

static void deliver(struct loan *loan)
{
    rule(memcmp(loan->bytes, loan->copy, loan->valid_bytes) == 0,
         "the client wrote to a buffer that it had lent");
    in_callback = loan;
    errno = EDOM;
    count_callback(1);
    complete_buffer(NULL, 0, loan->bytes, loan->size_bytes, loan->valid_bytes);
    count_callback(-1);
    rule(errno == EDOM, "the completion callback changed errno");
    in_callback = NULL;

    free(loan->copy);
    for (size_t i = 0; i < loan->name_count; i++)
        snprintf(loan->names[i], NAME_BYTES, "a name read after its buffer was returned");
}

static void *run(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    for (;;) {
        struct loan *loan = find_due();

        if (!loan) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        loan->state = DELIVERING;
        pthread_mutex_unlock(&lock);
        deliver(loan);
        pthread_mutex_lock(&lock);
        loan->state = FREE;
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

static void lock_queue(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_queue(void)
{
    pthread_mutex_unlock(&lock);
}

static void wake_and_unlock(void)
{
    pthread_cond_broadcast(&changed);
    unlock_queue();
}

void queue_start(CUpti_BuffersCallbackRequestFunc request,
                 CUpti_BuffersCallbackCompleteFunc complete, void (*count)(int step))
{
    sigset_t all, saved;
    pthread_t thread;

    request_buffer = request;
    complete_buffer = complete;
    count_callback = count;
    pthread_atfork(lock_queue, unlock_queue, unlock_queue);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    rule(pthread_create(&thread, NULL, run, NULL) == 0, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_detach(thread);
}

static void borrow_buffer(struct loan *loan)
{
    uint8_t *bytes = NULL;
    size_t size_bytes = 0, max_records = SIZE_MAX;

    errno = EDOM;
    request_buffer(&bytes, &size_bytes, &max_records);
    rule(errno == EDOM, "the request callback changed errno");
    rule(bytes && size_bytes >= sizeof(union standin_record), "a buffer was refused");
    rule((uintptr_t)bytes % 8 == 0, "a buffer is not aligned to 8 bytes");
    rule(max_records == 0, "maxNumRecords was not set to 0");
    for (size_t i = 0; i < MAX_LOANS; i++)
        rule((loans[i].state != OPEN && loans[i].state != CLOSED) || loans[i].bytes != bytes,
             "one buffer was lent twice");

    loan->copy = malloc(size_bytes);
    rule(loan->copy, "out of memory");
    loan->state = OPEN;
    loan->bytes = bytes;
    loan->size_bytes = size_bytes;
    loan->valid_bytes = loan->name_count = 0;
    loan->running = NULL;
}

/* One with room for any record and one more name. */
static struct loan *open_loan(void)
{
    for (;;) {
        struct loan *loan = find_loan(OPEN);

        if (loan && loan->size_bytes - loan->valid_bytes >= sizeof(union standin_record) &&
            loan->name_count < NAMES_PER_LOAN)
            return loan;
        if (loan) {
            loan->state = CLOSED;
            pthread_cond_broadcast(&changed);
        } else if ((loan = find_loan(FREE))) {
            borrow_buffer(loan);
        } else {
            pthread_cond_wait(&changed, &lock);
        }
    }
}

static const char *share_name(struct loan *loan, const char *name)
{
    for (size_t i = 0; i < loan->name_count; i++) {
        if (strcmp(loan->names[i], name) == 0)
            return loan->names[i];
    }
    snprintf(loan->names[loan->name_count], NAME_BYTES, "%s", name);
    return loan->names[loan->name_count++];
}

static void write_at(struct loan *loan, size_t offset, const void *bytes, size_t size_bytes)
{
    memcpy(loan->bytes + offset, bytes, size_bytes);
    memcpy(loan->copy + offset, bytes, size_bytes);
}

static struct loan *append(union standin_record record)
{
    struct loan *loan = open_loan();

    if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        if (record.kernel.name)
            record.kernel.name = share_name(loan, record.kernel.name);
        if (record.kernel.start && !record.kernel.end)
            loan->running = (CUpti_ActivityKernel9 *)(loan->bytes + loan->valid_bytes);
    }
    write_at(loan, loan->valid_bytes, &record, record_bytes(record.kind));
    loan->valid_bytes += record_bytes(record.kind);
    return loan;
}

void queue_add(const union standin_record *record)
{
    lock_queue();
    append(*record);
    unlock_queue();
}

void queue_tear(void)
{
    lock_queue();
    append((union standin_record){.kind = CUPTI_ACTIVITY_KIND_INVALID})->state = CLOSED;
    wake_and_unlock();
}

void queue_finish_kernel(void)
{
    lock_queue();
    for (struct loan *loan = loans; loan < loans + MAX_LOANS; loan++) {
        if (!loan->running)
            continue;
        CUpti_ActivityKernel9 kernel = *loan->running;

        kernel.end = kernel.start + 1000;
        write_at(loan, (uint8_t *)loan->running - loan->bytes, &kernel, sizeof(kernel));
        loan->running = NULL;
    }
    wake_and_unlock();
}

void queue_flush(bool forced)
{
    rule(!in_callback, "a flush was started from the completion callback");
    lock_queue();
    unsigned number = ++flushes_begun;

    for (struct loan *loan = loans; loan < loans + MAX_LOANS; loan++) {
        if (forced)
            loan->running = NULL;
        if (loan->state == OPEN && !loan->running)
            loan->state = CLOSED;
    }
    pthread_cond_broadcast(&changed);
    while (find_due())
        pthread_cond_wait(&changed, &lock);
    last_flush_done = MAX(last_flush_done, number);
    wake_and_unlock();
}

void queue_await_flush(void)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 30;
    lock_queue();
    for (unsigned before = flushes_begun; last_flush_done <= before;)
        rule(pthread_cond_timedwait(&changed, &lock, &deadline) == 0, "no flush came in 30 s");
    unlock_queue();
}

bool queue_is_empty(void)
{
    lock_queue();
    bool empty = !find_loan(OPEN) && !find_loan(CLOSED);
    unlock_queue();
    return empty;
}

void queue_deliver_in_child(void)
{
    for (struct loan *loan = loans; loan < loans + MAX_LOANS; loan++) {
        if (loan->state == OPEN || loan->state == CLOSED)
            deliver(loan);
    }
}

int64_t queue_deliver_now(const union standin_record *records, size_t count)
{
    uint8_t *bytes = NULL;
    size_t size_bytes = 0, max_records = 0, valid_bytes = 0;

    request_buffer(&bytes, &size_bytes, &max_records);
    for (size_t i = 0; i < count; i++) {
        size_t size = record_bytes(records[i].kind);

        rule(valid_bytes + size <= size_bytes, "the records do not fit into one buffer");
        memcpy(bytes + valid_bytes, &records[i], size);
        valid_bytes += size;
    }
    delivering_now = bytes;
    int64_t start_ns = clock_now_ns();
    complete_buffer(NULL, 0, bytes, size_bytes, valid_bytes);
    int64_t taken_ns = clock_now_ns() - start_ns;
    delivering_now = NULL;
    return taken_ns;
}

bool queue_is_delivering_now(const uint8_t *bytes)
{
    return bytes == delivering_now;
}

CUptiResult queue_next_record(uint8_t *bytes, size_t valid_bytes, CUpti_Activity **record)
{
    if (!queue_is_delivering_now(bytes)) {
        rule(in_callback && bytes == in_callback->bytes, "a buffer was read outside its callback");
        rule(valid_bytes == in_callback->valid_bytes, "a buffer was read with the wrong size");
    }
    uint8_t *next = *record ? (uint8_t *)*record + record_bytes((*record)->kind) : bytes;
    rule(next >= bytes && next <= bytes + valid_bytes, "the previous record is not in the buffer");
    if (next == bytes + valid_bytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    if (((CUpti_Activity *)next)->kind == CUPTI_ACTIVITY_KIND_INVALID)
        return CUPTI_ERROR_INVALID_KIND;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}
