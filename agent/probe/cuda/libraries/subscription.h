/* Shares CUPTI's callbacks, to which only one subscriber is allowed in a process. The probe holds
 * the subscription. If the job runs a profiler of its own, such as torch.profiler, the probe
 * forwards to it the callbacks that it enables. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_SUBSCRIPTION_H
#define AGENT_PROBE_CUDA_LIBRARIES_SUBSCRIPTION_H

#include <cupti_callbacks.h>
#include <stdbool.h>

#include "base/error.h"

/* CUPTI_CB_DOMAIN_STATE, which early CUDA 12 headers lack. */
#define CUPTI_DOMAIN_STATE ((CUpti_CallbackDomain)6)

typedef void cupti_listener(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data);

/* Subscribes to CUPTI. Fails if another tool has subscribed, which is how CUPTI's clients exclude
 * each other. */
int cupti_subscription_start(cupti_listener *listener, struct error *err);
void cupti_subscription_cancel(void);

/* Makes a later cupti_subscription_start() fail, because the job's profiler has claimed CUPTI
 * first. */
void cupti_subscription_give_up(void);

/* Enables one callback for the probe's listener. */
int cupti_subscription_listen(CUpti_CallbackDomain domain, CUpti_CallbackId id, struct error *err);

/* These stand in for cuptiSubscribe and cuptiUnsubscribe when the job's profiler calls them. It
 * gets the real handle, so that it can pass that to any other CUPTI function. */
CUptiResult cupti_subscription_add_profiler(CUpti_SubscriberHandle *handle,
                                            CUpti_CallbackFunc callback, void *argument);
bool cupti_subscription_is(CUpti_SubscriberHandle handle);
CUptiResult cupti_subscription_remove_profiler(void);

/* These stand in for cuptiEnableCallback and cuptiEnableDomain. */
CUptiResult cupti_subscription_enable(bool enable, CUpti_CallbackDomain domain,
                                      CUpti_CallbackId id);
CUptiResult cupti_subscription_enable_domain(bool enable, CUpti_CallbackDomain domain);

#endif
