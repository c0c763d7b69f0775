/* Which runtime and driver calls are recorded, and under what names. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_CALLS_H
#define AGENT_PROBE_CUDA_CALLS_H

#include <cupti_callbacks.h>

#include "agent/probe/recorder.h"

/* The function's name without its version, or NULL if it is not recorded. */
struct label *cuda_call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id);

/* Spares CUPTI all other calls, if it can skip single ones. Enabling their kind undoes this. */
void cuda_calls_mute_others(CUpti_CallbackDomain domain);

#endif
