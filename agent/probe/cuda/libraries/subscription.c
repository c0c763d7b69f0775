#include "agent/probe/cuda/libraries/subscription.h"

#include <pthread.h>
#include <stdatomic.h>

#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"

#define DOMAINS 8

enum listener {
    PROBE = 1,
    GUEST = 2,
};

/* The atomics are sequentially consistent, which costs a callback only plain loads. */
static struct {
    pthread_mutex_t lock; /* CUPTI wants callbacks enabled one at a time */
    _Atomic(CUpti_SubscriberHandle) handle;
    atomic_bool is_forgone;
    cupti_listener *listener;
    _Atomic(CUpti_CallbackFunc) guest;
    _Atomic(void *) guest_argument;
    bool guest_has_chosen[DOMAINS];
} subscription = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Atomic uint8_t listeners[DOMAINS][CUPTI_CALLBACK_IDS];

static bool is_known(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    return (unsigned)domain < DOMAINS && id < CUPTI_CALLBACK_IDS;
}

static void CUPTIAPI on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void *data)
{
    unsigned wanted_by = is_known(domain, id) ? listeners[domain][id] : 0;
    CUpti_CallbackFunc guest = subscription.guest;

    (void)unused;
    if (wanted_by & PROBE)
        subscription.listener(domain, id, data);
    if ((wanted_by & GUEST) && guest) {
        int saved_errno = errno;

        guest(subscription.guest_argument, domain, id, data);
        errno = saved_errno;
    }
}

int cupti_subscription_start(cupti_listener *listener, struct error *err)
{
    CUpti_SubscriberHandle handle = NULL;

    if (subscription.is_forgone)
        return error_set(err, -EBUSY,
                         "a profiler in the job was using CUPTI before CUDA started; start CUDA "
                         "first, and the two take turns");
    subscription.listener = listener;
    int rc = cupti_result_check(cupti.subscribe(&handle, on_callback, NULL), "cuptiSubscribe", err);

    subscription.handle = rc == 0 ? handle : NULL;
    return rc;
}

void cupti_subscription_forgo(void)
{
    subscription.is_forgone = true;
}

void cupti_subscription_cancel(void)
{
    cupti.unsubscribe(atomic_exchange(&subscription.handle, NULL));
}

static CUptiResult choose(enum listener who, bool enable, CUpti_CallbackDomain domain,
                          CUpti_CallbackId id)
{
    if (!is_known(domain, id))
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&subscription.lock);
    uint8_t wanted_by = enable ? listeners[domain][id] | who : listeners[domain][id] & ~who;
    CUptiResult result = cupti.enable_callback(wanted_by != 0, subscription.handle, domain, id);

    if (result == CUPTI_SUCCESS)
        listeners[domain][id] = wanted_by;
    subscription.guest_has_chosen[domain] |= who == GUEST;
    pthread_mutex_unlock(&subscription.lock);
    return result;
}

int cupti_subscription_listen(CUpti_CallbackDomain domain, CUpti_CallbackId id, struct error *err)
{
    return cupti_result_check(choose(PROBE, true, domain, id), "cuptiEnableCallback", err);
}

CUptiResult cupti_subscription_admit_guest(CUpti_SubscriberHandle *handle,
                                           CUpti_CallbackFunc callback, void *argument)
{
    CUpti_CallbackFunc none = NULL;

    if (!handle)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!atomic_compare_exchange_strong(&subscription.guest, &none, callback))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscription.guest_argument = argument;
    *handle = subscription.handle;
    return CUPTI_SUCCESS;
}

bool cupti_subscription_is(CUpti_SubscriberHandle handle)
{
    return handle && handle == subscription.handle;
}

CUptiResult cupti_subscription_choose(bool enable, CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    return choose(GUEST, enable, domain, id);
}

/* Needs the lock. The probe's own callbacks stay enabled all along. */
static void forget_choices(CUpti_CallbackDomain domain)
{
    for (CUpti_CallbackId id = 0; id < CUPTI_CALLBACK_IDS; id++) {
        if (listeners[domain][id] == GUEST)
            cupti.enable_callback(0, subscription.handle, domain, id);
        listeners[domain][id] &= ~GUEST;
    }
}

CUptiResult cupti_subscription_choose_domain(bool enable, CUpti_CallbackDomain domain)
{
    CUptiResult result = CUPTI_SUCCESS;

    if (!is_known(domain, 0))
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&subscription.lock);
    if (enable)
        result = cupti.enable_domain(1, subscription.handle, domain);
    else if (subscription.guest_has_chosen[domain])
        forget_choices(domain);
    for (size_t id = 0; enable && result == CUPTI_SUCCESS && id < CUPTI_CALLBACK_IDS; id++)
        listeners[domain][id] |= GUEST;
    subscription.guest_has_chosen[domain] = enable;
    pthread_mutex_unlock(&subscription.lock);
    return result;
}

CUptiResult cupti_subscription_dismiss_guest(void)
{
    for (unsigned domain = 0; domain < DOMAINS; domain++)
        cupti_subscription_choose_domain(false, domain);
    subscription.guest = NULL;
    return CUPTI_SUCCESS;
}
