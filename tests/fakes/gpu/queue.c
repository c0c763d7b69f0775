#include "tests/fakes/gpu/queue.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/rule.h"

#define MAX_LOANS 4096
#define MOST_DUE 4
#define NAMES_PER_LOAN 8
#define NAME_BYTES 32768

/* An end that lies further ahead is on another clock. */
#define LONGEST_QUEUE_NS (600 * NS_PER_S)

/* A buffer of the client's, from its request until its completion callback returns. */
struct loan {
    uint8_t *bytes;
    uint8_t *copy; /* of what was written, to notice the client's writes */
    size_t size_bytes;
    size_t valid_bytes;
    long thread;      /* the one that fills it, or 0 if all do */
    uint64_t done_ns; /* when its other work has ended */
    /* Kernel names last no longer than the loan, and the next loan reuses their addresses. */
    char (*names)[NAME_BYTES];
    size_t name_count;
    enum {
        FREE,
        OPEN,
        CLOSED,
        DELIVERING
    } state;
    bool has_endless; /* work without an end */
    bool is_flushed;  /* a flush waits for it */
};

#define LOANS_EACH(each) for (struct loan * (each) = loans; (each) < loans + loan_count; (each)++)

static struct loan loans[MAX_LOANS];
static size_t loan_count; /* the rest have never been used */
static _Thread_local struct loan *in_callback;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static _Atomic(CUpti_BuffersCallbackCompleteFunc) complete_buffer;
static uint64_t (*read_clock)(void);
static void (*count_callback)(int step);
static _Atomic(const uint8_t *) delivering_now;
static bool keeps_names;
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
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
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
SAME_PLACE(CUpti_ActivityGraphTrace, CUpti_ActivityGraphTrace2, streamId);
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

struct times {
    uint64_t start, end;
};

/* Where a record of GPU work has its times. 0 for any other. */
static size_t times_offset(CUpti_ActivityKind kind)
{
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return offsetof(CUpti_ActivityKernel9, start);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        return offsetof(CUpti_ActivityMemcpy5, start);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return offsetof(CUpti_ActivityMemcpyPtoP4, start);
    case CUPTI_ACTIVITY_KIND_MEMSET:
        return offsetof(CUpti_ActivityMemset4, start);
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
        return offsetof(CUpti_ActivityGraphTrace, start);
    default:
        return 0;
    }
}

static bool is_endless(struct times times)
{
    return times.start && !times.end;
}

static bool ends_later(struct times times, uint64_t now_ns)
{
    return times.end > now_ns && times.end - now_ns < LONGEST_QUEUE_NS;
}

static struct loan *find_loan(unsigned state)
{
    LOANS_EACH (loan) {
        if (loan->state == state)
            return loan;
    }
    return NULL;
}

static bool is_finished(const struct loan *loan)
{
    return !loan->has_endless && (!loan->done_ns || loan->done_ns <= read_clock());
}

static struct loan *find_due(void)
{
    LOANS_EACH (loan) {
        if (loan->state == CLOSED && (loan->is_flushed || is_finished(loan)))
            return loan;
    }
    return NULL;
}

static void wait_for_change(void)
{
    struct timespec now;

    if (!find_loan(CLOSED)) {
        pthread_cond_wait(&changed, &lock);
        return;
    }
    /* Its work may end by itself. */
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t until_ns = clock_timespec_ns(now) + 2 * NS_PER_MS;

    pthread_cond_timedwait(&changed, &lock,
                           &(struct timespec){until_ns / NS_PER_S, until_ns % NS_PER_S});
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
            wait_for_change();
            continue;
        }
        loan->state = DELIVERING;
        pthread_mutex_unlock(&lock);
        deliver(loan);
        pthread_mutex_lock(&lock);
        loan->state = FREE;
        loan->is_flushed = false;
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

void queue_set_callbacks(CUpti_BuffersCallbackRequestFunc request,
                         CUpti_BuffersCallbackCompleteFunc complete)
{
    lock_queue();
    request_buffer = request;
    complete_buffer = complete;
    unlock_queue();
}

void queue_start(uint64_t (*now_ns)(void), void (*count)(int step))
{
    sigset_t all, saved;
    pthread_t thread;

    read_clock = now_ns;
    keeps_names = getenv("STANDIN_KEEP_NAMES");
    count_callback = count;
    pthread_atfork(lock_queue, unlock_queue, unlock_queue);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    rule(pthread_create(&thread, NULL, run, NULL) == 0, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_detach(thread);
}

/* NULL if the client refuses, which CUPTI has allowed since 12.9. */
static struct loan *borrow_buffer(long thread)
{
    uint8_t *bytes = NULL;
    size_t size_bytes = 0, max_records = SIZE_MAX;
    struct loan *loan = find_loan(FREE);

    errno = EDOM;
    request_buffer(&bytes, &size_bytes, &max_records);
    rule(errno == EDOM, "the request callback changed errno");
    if (!bytes && STANDIN_MAJOR > 12)
        return NULL;
    rule(bytes && size_bytes >= sizeof(union standin_record), "a buffer was refused");
    rule((uintptr_t)bytes % 8 == 0, "a buffer is not aligned to 8 bytes");
    rule(max_records == 0, "maxNumRecords was not set to 0");
    LOANS_EACH (other) {
        rule((other->state != OPEN && other->state != CLOSED) || other->bytes != bytes,
             "one buffer was lent twice");
    }
    if (!loan) {
        rule(loan_count < MAX_LOANS, "too many buffers wait");
        loan = &loans[loan_count++];
        loan->names = malloc((size_t)NAMES_PER_LOAN * NAME_BYTES);
    }
    *loan = (struct loan){.state = OPEN,
                          .bytes = bytes,
                          .copy = malloc(size_bytes),
                          .size_bytes = size_bytes,
                          .thread = thread,
                          .names = loan->names};
    rule(loan->copy && loan->names, "out of memory");
    return loan;
}

static size_t count_due(void)
{
    size_t count = 0;

    LOANS_EACH (loan)
        count += loan->state == CLOSED && is_finished(loan);
    return count;
}

/* One with room for any record and one more name, or NULL. */
static struct loan *open_loan(void)
{
    long thread = STANDIN_MAJOR > 12 ? syscall(SYS_gettid) : 0;

    /* A program here makes records far faster than a GPU, and its buffers close early. */
    while (count_due() >= MOST_DUE)
        pthread_cond_wait(&changed, &lock);
    LOANS_EACH (loan) {
        if (loan->state != OPEN || loan->thread != thread)
            continue;
        if (loan->size_bytes - loan->valid_bytes >= sizeof(union standin_record) &&
            loan->name_count < NAMES_PER_LOAN)
            return loan;
        loan->state = CLOSED;
        pthread_cond_broadcast(&changed);
    }
    return borrow_buffer(thread);
}

/* Kineto reads names long after their buffers have come back. */
static const char *share_name(struct loan *loan, const char *name)
{
    if (keeps_names)
        return name;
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

static void append(struct loan *loan, union standin_record record)
{
    struct times times = {0};

    if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && record.kernel.name)
        record.kernel.name = share_name(loan, record.kernel.name);
    if (times_offset(record.kind))
        memcpy(&times, record.bytes + times_offset(record.kind), sizeof(times));
    loan->has_endless |= is_endless(times);
    if (ends_later(times, read_clock()))
        loan->done_ns = MAX(loan->done_ns, times.end);
    write_at(loan, loan->valid_bytes, &record, record_bytes(record.kind));
    loan->valid_bytes += record_bytes(record.kind);
}

bool queue_add(const union standin_record *record)
{
    lock_queue();
    struct loan *loan = open_loan();

    if (loan)
        append(loan, *record);
    if (loan && record->kind == CUPTI_ACTIVITY_KIND_INVALID) {
        loan->state = CLOSED;
        pthread_cond_broadcast(&changed);
    }
    unlock_queue();
    return loan;
}

static void change_times(struct loan *loan, struct times (*change)(struct times))
{
    for (size_t at = 0; at < loan->valid_bytes;) {
        CUpti_ActivityKind kind = ((const CUpti_Activity *)(loan->copy + at))->kind;
        struct times times;

        if (times_offset(kind)) {
            memcpy(&times, loan->copy + at + times_offset(kind), sizeof(times));
            times = change(times);
            write_at(loan, at + times_offset(kind), &times, sizeof(times));
        }
        at += record_bytes(kind);
    }
    loan->has_endless = false;
}

static struct times with_end(struct times times)
{
    return is_endless(times) ? (struct times){times.start, times.start + 1000} : times;
}

static struct times unless_unfinished(struct times times)
{
    return is_endless(times) || ends_later(times, read_clock()) ? (struct times){0} : times;
}

void queue_finish_work(void)
{
    lock_queue();
    LOANS_EACH (loan) {
        if (loan->has_endless)
            change_times(loan, with_end);
    }
    wake_and_unlock();
}

void queue_flush(bool forced)
{
    rule(!in_callback, "a flush was started from the completion callback");
    lock_queue();
    unsigned number = ++flushes_begun;

    LOANS_EACH (loan) {
        if (loan->state == FREE || (!forced && !is_finished(loan)))
            continue;
        if (loan->state != DELIVERING) {
            if (!is_finished(loan))
                change_times(loan, unless_unfinished);
            loan->state = CLOSED;
            loan->done_ns = 0;
        }
        loan->is_flushed = true;
    }
    pthread_cond_broadcast(&changed);
    LOANS_EACH (loan) {
        while (loan->is_flushed)
            pthread_cond_wait(&changed, &lock);
    }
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
    LOANS_EACH (loan) {
        if (loan->state == OPEN || loan->state == CLOSED)
            deliver(loan);
    }
}

int64_t queue_deliver_now(const union standin_record *records, size_t count)
{
    int64_t taken_ns = 0;

    for (size_t i = 0; i < count;) {
        uint8_t *bytes = NULL;
        size_t size_bytes = 0, max_records = 0, valid_bytes = 0;

        request_buffer(&bytes, &size_bytes, &max_records);
        rule(bytes && size_bytes >= sizeof(*records), "a buffer was refused");
        for (; i < count && valid_bytes + sizeof(*records) <= size_bytes; i++) {
            memcpy(bytes + valid_bytes, &records[i], record_bytes(records[i].kind));
            valid_bytes += record_bytes(records[i].kind);
        }
        delivering_now = bytes;
        int64_t start_ns = clock_now_ns();
        complete_buffer(NULL, 0, bytes, size_bytes, valid_bytes);
        taken_ns += clock_now_ns() - start_ns;
        delivering_now = NULL;
    }
    return taken_ns;
}

bool queue_is_delivering_now(const uint8_t *bytes)
{
    return bytes == delivering_now;
}

CUptiResult queue_next_record(uint8_t *bytes, size_t valid_bytes, CUpti_Activity **record)
{
    /* Kineto reads its buffers later, so only those that are still lent are out of bounds. */
    if (in_callback && bytes == in_callback->bytes) {
        rule(valid_bytes == in_callback->valid_bytes, "a buffer was read with the wrong size");
    } else if (!queue_is_delivering_now(bytes)) {
        lock_queue();
        LOANS_EACH (loan) {
            rule(loan->bytes != bytes || (loan->state != OPEN && loan->state != CLOSED),
                 "a buffer was read while it was lent");
        }
        unlock_queue();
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
