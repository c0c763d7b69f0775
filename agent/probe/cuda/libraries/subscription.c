#include "agent/probe/cuda/libraries/subscription.h"

#include <pthread.h>

#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/recorder.h"

#define DOMAINS 8

enum callback_user {
    PROBE = 1,
    PROFILER = 2,
};

/* The atomics are sequentially consistent. A callback only loads them, which costs nothing
 * extra. */
static struct {
    pthread_mutex_t lock; /* CUPTI's functions that enable callbacks are not thread-safe */
    _Atomic(CUpti_SubscriberHandle) handle;
    atomic_bool is_given_up;
    cupti_listener *listener;
    _Atomic(CUpti_CallbackFunc) profiler;
    _Atomic(void *) profiler_argument;
    bool profiler_uses[DOMAINS];
} subscription = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Who wants each callback, as bits of enum callback_user. */
static _Atomic uint8_t listeners[DOMAINS][CUPTI_CALLBACK_IDS];

static bool is_known(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    return (unsigned)domain < DOMAINS && id < CUPTI_CALLBACK_IDS;
}

static void CUPTIAPI on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void *data)
{
    unsigned wanted_by = is_known(domain, id) ? listeners[domain][id] : 0;
    CUpti_CallbackFunc profiler = subscription.profiler;

    (void)unused;
    if (wanted_by & PROBE)
        subscription.listener(domain, id, data);
    if ((wanted_by & PROFILER) && profiler) {
        KEEP_ERRNO;

        profiler(subscription.profiler_argument, domain, id, data);
    }
}

int cupti_subscription_start(cupti_listener *listener, struct error *err)
{
    CUpti_SubscriberHandle handle = NULL;

    if (subscription.is_given_up)
        return error_set(err, -EBUSY,
                         "a profiler in the job was using CUPTI before CUDA started; start CUDA "
                         "first, and the two take turns");
    subscription.listener = listener;
    int rc = cupti_result_check(cupti.subscribe(&handle, on_callback, NULL), "cuptiSubscribe", err);

    subscription.handle = rc == 0 ? handle : NULL;
    return rc;
}

void cupti_subscription_give_up(void)
{
    subscription.is_given_up = true;
}

void cupti_subscription_cancel(void)
{
    cupti.unsubscribe(atomic_exchange(&subscription.handle, NULL));
}

static CUptiResult choose(enum callback_user who, bool enable, CUpti_CallbackDomain domain,
                          CUpti_CallbackId id)
{
    if (!is_known(domain, id))
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&subscription.lock);
    uint8_t wanted_by = enable ? listeners[domain][id] | who : listeners[domain][id] & ~who;
    CUptiResult result = cupti.enable_callback(wanted_by != 0, subscription.handle, domain, id);

    if (result == CUPTI_SUCCESS)
        listeners[domain][id] = wanted_by;
    subscription.profiler_uses[domain] |= who == PROFILER;
    pthread_mutex_unlock(&subscription.lock);
    return result;
}

int cupti_subscription_listen(CUpti_CallbackDomain domain, CUpti_CallbackId id, struct error *err)
{
    return cupti_result_check(choose(PROBE, true, domain, id), "cuptiEnableCallback", err);
}

CUptiResult cupti_subscription_add_profiler(CUpti_SubscriberHandle *handle,
                                            CUpti_CallbackFunc callback, void *argument)
{
    CUpti_CallbackFunc none = NULL;

    if (!handle)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!atomic_compare_exchange_strong(&subscription.profiler, &none, callback))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscription.profiler_argument = argument;
    *handle = subscription.handle;
    return CUPTI_SUCCESS;
}

bool cupti_subscription_is(CUpti_SubscriberHandle handle)
{
    return handle && handle == subscription.handle;
}

CUptiResult cupti_subscription_enable(bool enable, CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    return choose(PROFILER, enable, domain, id);
}

/* Disables the profiler's callbacks in a domain, without interrupting the probe's. Needs the
 * lock. */
static void forget_choices(CUpti_CallbackDomain domain)
{
    for (CUpti_CallbackId id = 0; id < CUPTI_CALLBACK_IDS; id++) {
        if (listeners[domain][id] == PROFILER)
            cupti.enable_callback(0, subscription.handle, domain, id);
        listeners[domain][id] &= ~PROFILER;
    }
}

CUptiResult cupti_subscription_enable_domain(bool enable, CUpti_CallbackDomain domain)
{
    CUptiResult result = CUPTI_SUCCESS;

    if (!is_known(domain, 0))
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&subscription.lock);
    if (enable)
        result = cupti.enable_domain(1, subscription.handle, domain);
    else if (subscription.profiler_uses[domain])
        forget_choices(domain);
    for (size_t id = 0; enable && result == CUPTI_SUCCESS && id < CUPTI_CALLBACK_IDS; id++)
        listeners[domain][id] |= PROFILER;
    subscription.profiler_uses[domain] = enable;
    pthread_mutex_unlock(&subscription.lock);
    return result;
}

CUptiResult cupti_subscription_remove_profiler(void)
{
    for (unsigned domain = 0; domain < DOMAINS; domain++)
        cupti_subscription_enable_domain(false, domain);
    subscription.profiler = NULL;
    return CUPTI_SUCCESS;
}
