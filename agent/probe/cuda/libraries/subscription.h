/* The process's one subscription to CUPTI's callbacks. The probe holds it, and passes on to a
 * profiler in the job, its guest, the callbacks that this enables. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_SUBSCRIPTION_H
#define AGENT_PROBE_CUDA_LIBRARIES_SUBSCRIPTION_H

#include <cupti_callbacks.h>
#include <stdbool.h>

#include "base/error.h"

/* CUPTI_CB_DOMAIN_STATE, which early CUDA 12 headers lack. */
#define CUPTI_DOMAIN_STATE ((CUpti_CallbackDomain)6)

typedef void cupti_listener(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data);

/* Subscribing is also how CUPTI's clients keep out of each other's way. */
int cupti_subscription_start(cupti_listener *listener, struct error *err);
void cupti_subscription_cancel(void);

/* Makes a later start fail, since a profiler in the job has claimed CUPTI for itself. */
void cupti_subscription_give_up(void);

/* Has the listener called for this. */
int cupti_subscription_listen(CUpti_CallbackDomain domain, CUpti_CallbackId id, struct error *err);

/* The guest gets the real handle, so that it can pass that to any of CUPTI's functions. */
CUptiResult cupti_subscription_add_profiler(CUpti_SubscriberHandle *handle,
                                            CUpti_CallbackFunc callback, void *argument);
bool cupti_subscription_is(CUpti_SubscriberHandle handle);
CUptiResult cupti_subscription_remove_profiler(void);

/* These do for the guest what cuptiEnableCallback and cuptiEnableDomain do. */
CUptiResult cupti_subscription_enable(bool enable, CUpti_CallbackDomain domain,
                                      CUpti_CallbackId id);
CUptiResult cupti_subscription_enable_domain(bool enable, CUpti_CallbackDomain domain);

#endif
