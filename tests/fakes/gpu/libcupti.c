/* The stand-in CUPTI's entry points and their rules. With STANDIN_MAJOR 12 it acts as 12.1, which
 * can neither mute single calls nor report a fatal error; with 13 as 13.0. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/queue.h"
#include "tests/fakes/gpu/rule.h"

#define MAX_KINDS 128
#define MAX_CALL_IDS 1024

/* Early CUDA 12 headers lack these. */
#define DOMAIN_STATE ((CUpti_CallbackDomain)6)
#define STATE_FATAL_ERROR 1
#define STATE_WARNING 3

#define DOMAINS 7

/* 13.0.48, in which the disabling of kernels can deadlock. */
#define DEADLOCKING_VERSION 130000

static struct {
    pid_t pid;
    _Atomic(CUpti_CallbackFunc) subscriber;
    void *subscriber_data;
    bool turned_away; /* the client was told that another tool holds CUPTI */
    _Atomic(CUpti_TimestampCallbackFunc) clock;
    atomic_bool system_thread_ids;
    atomic_bool has_buffers;
    atomic_bool enabled[MAX_KINDS];
    atomic_bool muted[2][MAX_CALL_IDS]; /* driver, then runtime */
    atomic_bool wants_callback[DOMAINS][MAX_CALL_IDS];
    atomic_bool driver_ready;
    atomic_bool counters[CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_COUNT], counters_configured;
    atomic_bool omits_failed_queries;
    size_t pool_limit;
    void (*count_callback)(int step);
    _Atomic size_t dropped;
    atomic_bool finalised, taken_over, stuck, driver_gone;
} state;

#define RUNTIME(name) [CUPTI_CB_DOMAIN_RUNTIME_API][CUPTI_RUNTIME_TRACE_CBID_##name] = #name
#define DRIVER(name) [CUPTI_CB_DOMAIN_DRIVER_API][CUPTI_DRIVER_TRACE_CBID_##name] = #name

static const char *const call_names[CUPTI_CB_DOMAIN_RUNTIME_API + 1][MAX_CALL_IDS] = {
#include "call_names.inc"
};

static uint32_t own_version(void)
{
    const char *given = getenv("STANDIN_VERSION");

    if (given)
        return strtoul(given, NULL, 10);
    return STANDIN_MAJOR == 12 ? 18 : 130001;
}

static bool any_is_enabled(void)
{
    for (size_t kind = 0; kind < MAX_KINDS; kind++) {
        if (state.enabled[kind])
            return true;
    }
    return false;
}

static uint64_t now_ns(void)
{
    CUpti_TimestampCallbackFunc read_clock = state.clock;
    struct timespec now;

    if (read_clock)
        return read_clock();
    clock_gettime(CLOCK_REALTIME, &now);
    return clock_timespec_ns(now);
}

static void notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    if (!state.subscriber || state.finalised || id >= MAX_CALL_IDS ||
        !state.wants_callback[domain][id])
        return;
    errno = EDOM;
    state.count_callback(1);
    state.subscriber(state.subscriber_data, domain, id, data);
    state.count_callback(-1);
    rule(errno == EDOM, "the subscriber changed errno");
}

static void notify_of_call(const CUpti_ActivityAPI *call)
{
    CUpti_CallbackData data = {.callbackSite = CUPTI_API_ENTER,
                               .correlationId = call->correlationId};
    CUresult result = (CUresult)call->returnValue;
    bool is_driver = call->kind == CUPTI_ACTIVITY_KIND_DRIVER;
    CUpti_CallbackDomain domain =
        is_driver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API;

    notify(domain, call->cbid, &data);
    data.callbackSite = CUPTI_API_EXIT;
    data.functionReturnValue = &result;
    notify(domain, call->cbid, &data);
}

static void notify_of_resource(CUpti_CallbackIdResource id)
{
    notify(CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){0});
}

static uint32_t graph_of(const union standin_record *record)
{
    switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return record->kernel.graphId;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        return record->copy.graphId;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return record->peer.graphId;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        return record->fill.graphId;
    default:
        return 0;
    }
}

static bool is_call(const union standin_record *record)
{
    return record->kind == CUPTI_ACTIVITY_KIND_RUNTIME ||
           record->kind == CUPTI_ACTIVITY_KIND_DRIVER;
}

static bool is_wanted(const union standin_record *record)
{
    if (!state.enabled[record->kind] || state.finalised || state.taken_over)
        return false;
    if (record->kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER)
        return state.counters[record->unified.counterKind];
    if (record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION)
        return record->query.result == CUDA_SUCCESS || !state.omits_failed_queries;
    if (is_call(record) && record->call.cbid < MAX_CALL_IDS)
        return !state.muted[record->kind == CUPTI_ACTIVITY_KIND_RUNTIME][record->call.cbid];
    return !graph_of(record) || !state.enabled[CUPTI_ACTIVITY_KIND_GRAPH_TRACE];
}

static void submit(const union standin_record *given)
{
    union standin_record record = *given;

    if (is_call(&record)) {
        notify_of_call(&record.call);
        record.call.threadId =
            state.system_thread_ids ? (uint32_t)syscall(SYS_gettid) : (uint32_t)pthread_self();
    }
    if (record.kind == CUPTI_ACTIVITY_KIND_CONTEXT)
        notify_of_resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
    if (is_wanted(&record) && !queue_add(&record))
        state.dropped++;
}

static void notify_of_reset(CUpti_ApiCallbackSite site)
{
    notify(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020,
           &(CUpti_CallbackData){.callbackSite = site, .functionName = "cudaDeviceReset"});
}

static void reset_device(void)
{
    notify_of_reset(CUPTI_API_ENTER);
    rule(state.pid != getpid() || queue_is_empty(), "records were left in a device at its reset");
    notify_of_reset(CUPTI_API_EXIT);
}

static void notify_of_state(CUpti_CallbackId id, const char *message)
{
    struct {
        CUptiResult result;
        const char *message;
    } notification = {CUPTI_ERROR_OUT_OF_MEMORY, message};

    notify(DOMAIN_STATE, id, &notification);
}

static void cause(enum standin_event event)
{
    switch (event) {
    case STANDIN_DROP:
        state.dropped++;
        break;
    case STANDIN_TEAR:
        queue_add(&(union standin_record){.kind = CUPTI_ACTIVITY_KIND_INVALID});
        break;
    case STANDIN_FINISH:
        queue_finish_work();
        break;
    case STANDIN_AWAIT_FLUSH:
        queue_await_flush();
        break;
    case STANDIN_RESET:
        reset_device();
        break;
    case STANDIN_FATAL_ERROR:
        notify_of_state(STATE_FATAL_ERROR, "a device buffer could not be allocated");
        state.finalised = true;
        break;
    case STANDIN_WARNING:
        notify_of_state(STATE_WARNING, "the pool of device buffers is used up");
        break;
    case STANDIN_TAKEOVER:
        state.clock = NULL;
        state.taken_over = true;
        break;
    case STANDIN_STUCK_FLUSHES:
        state.stuck = true;
        break;
    case STANDIN_DRIVER_READY:
        state.driver_ready = true;
        notify_of_resource(CUPTI_CBID_RESOURCE_CU_INIT_FINISHED);
        break;
    }
}

/* Registered before any handler of the client's, so it runs after them. */
static void on_process_exit(void)
{
    if (state.pid != getpid()) {
        queue_deliver_in_child();
        return;
    }
    state.driver_gone = true;
    rule(state.finalised || state.taken_over || state.stuck || queue_is_empty(),
         "records were left at exit, with no forced flush");
}

static void attach_to_driver(void)
{
    static const struct standin_tool tool = {submit, cause, now_ns, queue_deliver_now, is_wanted};
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(standin_attach) *attach = driver ? dlsym(driver, "standin_attach") : NULL;

    rule(attach, "CUPTI was called with no driver loaded, which crashes 13.2");
    state.pid = getpid();
    state.count_callback = dlsym(driver, "standin_count_callback");
    state.pool_limit = 250;
    queue_start(now_ns, state.count_callback);
    attach(&tool);
    atexit(on_process_exit);
}

/* Checks the rules that hold for every call, and returns the failure that the test asked for. */
static CUptiResult enter(const char *function)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, attach_to_driver);
    rule(state.pid == getpid(), "CUPTI was called in a forked child");
    rule(!state.turned_away, "CUPTI was called although another tool holds it");
    rule(!state.driver_gone, "CUPTI was called after the driver shut down");
    errno = ENOTTY;
    return (CUptiResult)injected_failure(function);
}

#define ENTER(function)                         \
    do {                                        \
        CUptiResult injected = enter(function); \
        if (injected != CUPTI_SUCCESS)          \
            return injected;                    \
    } while (0)

CUptiResult cuptiGetVersion(uint32_t *version)
{
    ENTER(__func__);
    *version = own_version();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp)
{
    ENTER(__func__);
    /* Nothing keeps a second client from replacing the first one's. */
    rule(!any_is_enabled() || state.clock, "the clock was set after a kind was enabled");
    state.clock = funcTimestamp;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
    ENTER(__func__);
    *timestamp = now_ns();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *userdata)
{
    CUptiResult result = enter(__func__);

    if (state.subscriber)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    state.turned_away = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    /* A process has one clock. */
    rule(!state.turned_away || !state.clock, "the clock of another tool was changed");
    if (result == CUPTI_SUCCESS) {
        state.subscriber_data = userdata;
        state.subscriber = callback;
        *subscriber = (CUpti_SubscriberHandle)&state;
    }
    return result;
}

static void check_handle(CUpti_SubscriberHandle subscriber)
{
    rule(state.subscriber && subscriber == (CUpti_SubscriberHandle)&state, "no such subscriber");
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    ENTER(__func__);
    check_handle(subscriber);
    state.subscriber = NULL;
    for (size_t i = 0; i < (size_t)DOMAINS * MAX_CALL_IDS; i++)
        state.wants_callback[i / MAX_CALL_IDS][i % MAX_CALL_IDS] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    char with_domain[64], with_id[64];

    snprintf(with_domain, sizeof(with_domain), "%s:%d", __func__, (int)domain);
    snprintf(with_id, sizeof(with_id), "%s:%d:%u", __func__, (int)domain, cbid);
    ENTER(__func__);
    ENTER(with_domain);
    ENTER(with_id);
    check_handle(subscriber);
    rule(!state.finalised, "a callback was enabled after a fatal error");
    if (domain >= DOMAINS || cbid >= MAX_CALL_IDS ||
        (STANDIN_MAJOR == 12 && domain == DOMAIN_STATE))
        return CUPTI_ERROR_INVALID_PARAMETER;
    state.wants_callback[domain][cbid] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain)
{
    ENTER(__func__);
    check_handle(subscriber);
    if (domain >= DOMAINS)
        return CUPTI_ERROR_INVALID_PARAMETER;
    for (size_t id = 0; id < MAX_CALL_IDS; id++)
        state.wants_callback[domain][id] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
    ENTER(__func__);
    *name = domain < ARRAY_LEN(call_names) && cbid < MAX_CALL_IDS ? call_names[domain][cbid] : NULL;
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type)
{
    ENTER(__func__);
    rule(!state.enabled[CUPTI_ACTIVITY_KIND_RUNTIME] && !state.enabled[CUPTI_ACTIVITY_KIND_DRIVER],
         "the type of thread ids was changed after a kind was enabled");
    state.system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
    return CUPTI_SUCCESS;
}

/* Nothing keeps a second client from replacing the first one's. */
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
    ENTER(__func__);
    queue_set_callbacks(funcBufferRequested, funcBufferCompleted);
    state.has_buffers = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    char with_kind[64];

    snprintf(with_kind, sizeof(with_kind), "%s:%d", __func__, (int)kind);
    ENTER(__func__);
    ENTER(with_kind);
    rule(kind != CUPTI_ACTIVITY_KIND_KERNEL, "the kind that serialises kernels was enabled");
    rule(state.has_buffers, "a kind was enabled before the buffer callbacks");
    rule(!state.finalised, "a kind was enabled after a fatal error");
    rule(kind != CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER || state.counters_configured,
         "unified memory was enabled before its counters were configured");
    if (kind >= MAX_KINDS)
        return CUPTI_ERROR_INVALID_KIND;
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER) {
        for (size_t id = 0; id < MAX_CALL_IDS; id++)
            state.muted[kind == CUPTI_ACTIVITY_KIND_RUNTIME][id] = false;
    }
    state.enabled[kind] = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    ENTER(__func__);
    /* A profiler in the job takes that risk without us too, and has a clock of its own. */
    bool is_probes = llabs((int64_t)now_ns() - clock_now_ns()) < NS_PER_S;

    rule(kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || own_version() != DEADLOCKING_VERSION ||
             !is_probes,
         "kernels were disabled, which can deadlock this version");
    if (kind >= MAX_KINDS)
        return CUPTI_ERROR_INVALID_KIND;
    state.enabled[kind] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize, void *value)
{
    ENTER(__func__);
    if (attr == CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT && *valueSize == sizeof(size_t))
        state.pool_limit = *(size_t *)value;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize, void *value)
{
    ENTER(__func__);
    if (attr != CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT || *valueSize < sizeof(size_t))
        return CUPTI_ERROR_INVALID_PARAMETER;
    *(size_t *)value = state.pool_limit;
    *valueSize = sizeof(size_t);
    return CUPTI_SUCCESS;
}

/* It detaches every client. */
CUptiResult cuptiFinalize(void)
{
    ENTER(__func__);
    for (size_t kind = 0; kind < MAX_KINDS; kind++)
        state.enabled[kind] = false;
    state.subscriber = NULL;
    state.has_buffers = false;
    return CUPTI_SUCCESS;
}

CUptiResult
cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *config,
                                           uint32_t count)
{
    ENTER(__func__);
    rule(state.driver_ready, "unified memory was configured before the driver had initialised");
    rule(!state.enabled[CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER],
         "unified memory was configured after it was enabled");
    for (uint32_t i = 0; i < count; i++) {
        if (!config[i].scope || !config[i].kind || config[i].kind >= ARRAY_LEN(state.counters))
            return CUPTI_ERROR_INVALID_PARAMETER;
        state.counters[config[i].kind] = config[i].enable;
    }
    state.counters_configured = true;
    return CUPTI_SUCCESS;
}

/* Kineto needs these four, and no test looks at what they would do. */
CUptiResult cuptiGetResultString(CUptiResult result, const char **str)
{
    *str = result == CUPTI_SUCCESS ? "CUPTI_SUCCESS" : "an error of the stand-in's";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id)
{
    (void)kind, (void)id;
    return enter(__func__);
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                  uint64_t *lastId)
{
    (void)kind, (void)lastId;
    return enter(__func__);
}

#if STANDIN_MAJOR > 12
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t enable)
{
    (void)enable;
    return enter(__func__);
}

CUptiResult cuptiActivityEnableAllSyncRecords(uint8_t enable)
{
    ENTER(__func__);
    state.omits_failed_queries = !enable;
    return CUPTI_SUCCESS;
}

static CUptiResult enable_call(CUpti_ActivityKind kind, CUpti_CallbackId id, bool enable)
{
    /* Enabling the kind afterwards would undo it. */
    rule(state.enabled[kind] || getenv("STANDIN_FAIL"),
         "a call was muted before its kind was enabled");
    if (id >= MAX_CALL_IDS)
        return CUPTI_ERROR_INVALID_PARAMETER;
    state.muted[kind == CUPTI_ACTIVITY_KIND_RUNTIME][id] = !enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId cbid, uint8_t enable)
{
    ENTER(__func__);
    return enable_call(CUPTI_ACTIVITY_KIND_RUNTIME, cbid, enable);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId cbid, uint8_t enable)
{
    ENTER(__func__);
    return enable_call(CUPTI_ACTIVITY_KIND_DRIVER, cbid, enable);
}
#endif

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    bool forced = flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
    CUptiResult result = enter(__func__);

    rule(state.has_buffers, "a flush came before the buffer callbacks");
    /* An ordinary flush may have been on its way when these happened. */
    rule(!forced || !state.finalised, "a flush was forced after a fatal error");
    rule(!forced || !state.taken_over, "a flush was forced on another client's buffers");
    if (result != CUPTI_SUCCESS) {
        state.stuck = true;
        return result;
    }
    while (forced && state.stuck)
        pause();
    queue_flush(forced);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity **record)
{
    if (!queue_is_delivering_now(buffer))
        ENTER(__func__);
    return queue_next_record(buffer, validBufferSizeBytes, record);
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId, size_t *dropped)
{
    ENTER(__func__);
    *dropped = context || streamId ? 0 : atomic_exchange(&state.dropped, 0);
    return CUPTI_SUCCESS;
}
