#include "tests/fakes/gpu/profiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define BUFFER_BYTES (4 << 20)

/* The function as the profiler reaches it. */
#define CUPTI(function) (library ? (__typeof__(function) *)dlsym(library, #function) : (function))

static const CUpti_ActivityKind kinds[] = {
    CUPTI_ACTIVITY_KIND_MEMCPY,  CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_OVERHEAD,
};

static void *library;
static CUpti_SubscriberHandle subscriber;
static bool is_cpu_only, has_own_clock;
static uint64_t started;
static _Atomic unsigned callbacks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct lent {
    uint8_t *bytes;
    size_t valid_bytes;
    bool is_back;
}) buffers;

static uint64_t CUPTIAPI read_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return has_own_clock ? 3 * (uint64_t)(clock_now_ns() + 100 * NS_PER_S)
                         : (uint64_t)clock_timespec_ns(now);
}

static void CUPTIAPI lend(uint8_t **buffer, size_t *size_bytes, size_t *max_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size_bytes = BUFFER_BYTES;
    *max_records = 0;
    pthread_mutex_lock(&lock);
    rule(*buffer && ARRAY_PUSH(buffers, (struct lent){.bytes = *buffer}), "out of memory");
    pthread_mutex_unlock(&lock);
}

/* One that it did not lend is dropped. */
static void CUPTIAPI take_back(CUcontext context, uint32_t stream, uint8_t *buffer,
                               size_t size_bytes, size_t valid_bytes)
{
    (void)context, (void)stream, (void)size_bytes;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < buffers.count; i++) {
        if (buffers.items[i].bytes == buffer)
            buffers.items[i] = (struct lent){buffer, valid_bytes, true};
    }
    pthread_mutex_unlock(&lock);
}

static void CUPTIAPI on_callback(void *argument, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void *data)
{
    (void)id, (void)data;
    rule(argument == &subscriber && domain == CUPTI_CB_DOMAIN_RUNTIME_API,
         "the profiler got a callback that is not its own");
    callbacks++;
}

static bool is_own_kind(CUpti_ActivityKind kind)
{
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (kinds[i] == kind)
            return true;
    }
    return false;
}

static void print_records(const struct lent *buffer)
{
    CUpti_Activity *record = NULL;

    while (cuptiActivityGetNextRecord(buffer->bytes, buffer->valid_bytes, &record) == 0) {
        const CUpti_ActivityKernel9 *kernel = (const CUpti_ActivityKernel9 *)record;

        if (!is_own_kind(record->kind))
            printf("foreign ");
        else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            printf("%s ", kernel->start >= started && kernel->end <= read_clock() ? kernel->name
                                                                                  : "mistimed");
    }
}

static void stop(void)
{
    bool has_lent = false;

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        CUPTI(cuptiActivityDisable)(kinds[i]);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < buffers.count; i++)
        has_lent |= !buffers.items[i].is_back;
    pthread_mutex_unlock(&lock);
    if (has_lent)
        CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    for (size_t i = 0; i < buffers.count; i++) {
        rule(buffers.items[i].is_back, "the profiler did not get a buffer back");
        print_records(&buffers.items[i]);
        free(buffers.items[i].bytes);
    }
    buffers.count = 0;
}

static void prepare(void)
{
    started = read_clock();
    if (has_own_clock)
        CUPTI(cuptiActivityRegisterTimestampCallback)(read_clock);
    CUPTI(cuptiActivityRegisterCallbacks)(lend, take_back);
}

static void enable(void)
{
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        rule(CUPTI(cuptiActivityEnable)(kinds[i]) == CUPTI_SUCCESS, "the profiler was refused");
}

static void teardown(void)
{
    CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    CUPTI(cuptiUnsubscribe)(subscriber);
    CUPTI(cuptiFinalize)();
    printf("%u", atomic_exchange(&callbacks, 0));
}

void profiler_do(const char *verb)
{
    Dl_info cupti;

    if (is_cpu_only)
        return;
    if (!strcmp(verb, "subscribe"))
        is_cpu_only = CUPTI(cuptiSubscribe)(&subscriber, on_callback, &subscriber) != CUPTI_SUCCESS;
    else if (!strcmp(verb, "by_dlsym") && dladdr(standin_tool(), &cupti))
        library = dlopen(cupti.dli_fname, RTLD_NOW);
    else if (!strcmp(verb, "own_clock"))
        has_own_clock = true;
    else if (!strcmp(verb, "prepare"))
        prepare();
    else if (!strcmp(verb, "enable"))
        enable();
    else if (!strcmp(verb, "stop"))
        stop();
    else if (!strcmp(verb, "watch"))
        CUPTI(cuptiEnableDomain)(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API);
    else if (!strcmp(verb, "teardown"))
        teardown();
    else
        rule(false, "the profiler has no such verb");
}
