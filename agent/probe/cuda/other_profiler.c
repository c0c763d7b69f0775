/* Shares CUPTI with a profiler that the job runs itself, such as torch.profiler's Kineto.
 *
 * CUPTI allows one subscriber, one clock and one pair of buffer callbacks. The preloaded probe
 * overrides the functions that set them, so a library that is linked against libcupti calls these
 * instead. If the probe is not using that copy of CUPTI, each call is passed on unchanged.
 *
 * The functions are exported under libcupti's own symbol versions, as hidden versions. So dlsym()
 * and weak references do not find them in a process that has no CUPTI. */
#include <dlfcn.h>

#include "agent/probe/cuda/activity_buffers.h"
#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/cuda/libraries/subscription.h"
#include "agent/probe/cuda/tracing.h"
#include "agent/probe/recorder.h"
#include "agent/probe/symbols.h"

/* Declares shared_NAME, and exports it as NAME for both CUDA 12 and CUDA 13. */
#define EXPORT(name)                                                           \
    PROBE_EXPORT_AS(#name "@libcupti.so.12", __typeof__(name), shared_##name); \
    PROBE_EXPORT_AS(#name "@libcupti.so.13", __typeof__(name), shared_##name)

/* The function that the caller would have reached without the probe, or NULL. A process can have
 * several copies of CUPTI, each private to the library that loaded it. */
static void *find_real(const char *name, const void *caller)
{
    KEEP_ERRNO;
    Dl_info object;
    void *library =
        dladdr(caller, &object) ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *real = library ? dlsym(library, name) : NULL;

    if (library)
        dlclose(library);
    dlerror();
    return real ? real : symbols_find(name);
}

/* Whether this function lies in the copy of CUPTI that the probe is using. */
static bool is_shared(const void *real)
{
    Dl_info theirs, ours;

    return cupti_tracing_is_alive() && dladdr(real, &theirs) &&
           dladdr((const void *)cupti.subscribe, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/* Declares `real`, CUPTI's own function. Unless the probe shares that CUPTI and the condition
 * holds, calls it with the arguments and returns its result. */
#define PASS_ON_UNLESS(condition, function, ...)                                    \
    __typeof__(function) *real = find_real(#function, __builtin_return_address(0)); \
                                                                                    \
    if (!real)                                                                      \
        return CUPTI_ERROR_NOT_INITIALIZED;                                         \
    if (!is_shared((void *)real) || !(condition))                                   \
    return real(__VA_ARGS__)

/* If the profiler gets to CUPTI first, the probe leaves CUPTI to it. This must precede the real
 * call, inside which CUPTI may initialise the driver, and so start the probe. */
static void note_claim(void)
{
    if (!cupti_tracing_is_alive())
        cupti_subscription_give_up();
}

EXPORT(cuptiSubscribe);
CUptiResult shared_cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                                  void *userdata)
{
    note_claim();
    PASS_ON_UNLESS(true, cuptiSubscribe, subscriber, callback, userdata);
    return cupti_subscription_add_profiler(subscriber, callback, userdata);
}

EXPORT(cuptiUnsubscribe);
CUptiResult shared_cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    PASS_ON_UNLESS(cupti_subscription_is(subscriber), cuptiUnsubscribe, subscriber);
    return cupti_subscription_remove_profiler();
}

EXPORT(cuptiEnableCallback);
CUptiResult shared_cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                       CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    PASS_ON_UNLESS(cupti_subscription_is(subscriber), cuptiEnableCallback, enable, subscriber,
                   domain, cbid);
    return cupti_subscription_enable(enable, domain, cbid);
}

EXPORT(cuptiEnableDomain);
CUptiResult shared_cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                     CUpti_CallbackDomain domain)
{
    PASS_ON_UNLESS(cupti_subscription_is(subscriber), cuptiEnableDomain, enable, subscriber,
                   domain);
    return cupti_subscription_enable_domain(enable, domain);
}

EXPORT(cuptiEnableAllDomains);
CUptiResult shared_cuptiEnableAllDomains(uint32_t enable, CUpti_SubscriberHandle subscriber)
{
    PASS_ON_UNLESS(cupti_subscription_is(subscriber), cuptiEnableAllDomains, enable, subscriber);
    /* Errors are ignored, since a version that lacks a domain refuses it. */
    for (unsigned domain = CUPTI_CB_DOMAIN_DRIVER_API; domain <= CUPTI_DOMAIN_STATE; domain++)
        cupti_subscription_enable_domain(enable, domain);
    return CUPTI_SUCCESS;
}

EXPORT(cuptiActivityRegisterCallbacks);
CUptiResult
shared_cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                      CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
    note_claim();
    PASS_ON_UNLESS(funcBufferRequested && funcBufferCompleted, cuptiActivityRegisterCallbacks,
                   funcBufferRequested, funcBufferCompleted);
    activity_buffers_set_profiler(funcBufferRequested, funcBufferCompleted);
    return CUPTI_SUCCESS;
}

EXPORT(cuptiActivityRegisterTimestampCallback);
CUptiResult shared_cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp)
{
    note_claim();
    PASS_ON_UNLESS(true, cuptiActivityRegisterTimestampCallback, funcTimestamp);
    return cupti_shared_set_clock(funcTimestamp);
}

EXPORT(cuptiActivityEnable);
CUptiResult shared_cuptiActivityEnable(CUpti_ActivityKind kind)
{
    note_claim();
    PASS_ON_UNLESS(true, cuptiActivityEnable, kind);
    return cupti_shared_enable(real, kind);
}

EXPORT(cuptiActivityEnableAndDump);
CUptiResult shared_cuptiActivityEnableAndDump(CUpti_ActivityKind kind)
{
    note_claim();
    PASS_ON_UNLESS(true, cuptiActivityEnableAndDump, kind);
    return cupti_shared_enable(real, kind);
}

EXPORT(cuptiActivityDisable);
CUptiResult shared_cuptiActivityDisable(CUpti_ActivityKind kind)
{
    PASS_ON_UNLESS(true, cuptiActivityDisable, kind);
    return cupti_shared_disable(kind);
}

EXPORT(cuptiActivityFlushAll);
CUptiResult shared_cuptiActivityFlushAll(uint32_t flag)
{
    PASS_ON_UNLESS(true, cuptiActivityFlushAll, flag);
    return cupti_shared_flush(flag);
}

EXPORT(cuptiFinalize);
CUptiResult shared_cuptiFinalize(void)
{
    PASS_ON_UNLESS(true, cuptiFinalize, );
    return cupti_shared_finalize();
}
