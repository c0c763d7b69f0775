/* Chooses which CUDA runtime and driver calls are recorded, and gives their names. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_CALLS_H
#define AGENT_PROBE_CUDA_CALLS_H

#include <cupti_callbacks.h>

#include "agent/probe/recorder.h"

/* The function's name without its version suffix, or NULL if the call is not recorded. */
struct label *cuda_call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id);

/* Tells CUPTI to skip the calls that are not recorded, if its version can. Enabling the activity
 * kind undoes this, so call it afterwards. */
void cuda_calls_mute_others(CUpti_CallbackDomain domain);

#endif
