/* Names GPUs by UUID, since their ordinals differ from process to process. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_DEVICES_H
#define AGENT_PROBE_CUDA_DEVICES_H

#include <cuda.h>

#include "agent/probe/recorder.h"

/* `uuid` is a MIG instance's if `mig`, else a whole GPU's. */
void cuda_device_learn(uint32_t ordinal, const CUuuid *uuid, bool mig);

/* The UUID as `nvidia-smi -L` prints it, or NULL if it has not been learned. */
struct label *cuda_device_uuid(uint32_t ordinal);

/* The UUID, or else "GPU N". NULL when out of memory. */
struct label *cuda_device_name(uint32_t ordinal);

#endif
