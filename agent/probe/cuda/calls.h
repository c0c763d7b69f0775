/* Which runtime and driver calls are recorded, and under what names. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_CALLS_H
#define AGENT_PROBE_CUDA_CALLS_H

#include <cupti_callbacks.h>

#include "agent/probe/recorder.h"

/* Spares CUPTI the muted calls, if it can skip single ones. Enabling a kind of call undoes this. */
void cuda_calls_mute(void);

bool cuda_call_is_muted(CUpti_CallbackDomain domain, CUpti_CallbackId id);

/* The function's name without its version. Never NULL. */
struct label *cuda_call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id);

#endif
