/* Names GPUs by UUID, since their ordinals differ from process to process, and knows which GPU each
 * context is on. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_DEVICES_H
#define AGENT_PROBE_CUDA_LIBRARIES_DEVICES_H

#include "agent/probe/cuda/libraries/driver.h"
#include "agent/probe/recorder.h"

/* The end of a transfer that is no GPU. */
extern struct label cuda_host_name;

/* `uuid` is a MIG instance's if `mig`, else a whole GPU's. */
void cuda_device_learn(uint32_t ordinal, const CUuuid *uuid, bool mig);

/* Learns the UUID from the driver, so it must not be called from a callback of CUPTI's. False if
 * the driver has no such device. */
bool cuda_device_ask(const struct cuda_driver *driver, uint32_t ordinal);
void cuda_device_ask_all(const struct cuda_driver *driver);

/* The UUID as `nvidia-smi -L` prints it, or NULL if it has not been learned. */
struct label *cuda_device_uuid(uint32_t ordinal);

/* The UUID, or else "GPU N". NULL when out of memory. */
struct label *cuda_device_name(uint32_t ordinal);

void cuda_context_learn(uint32_t context, uint32_t ordinal);

/* Sets FIELD_DEVICE if the context's device has been learned. */
void cuda_context_describe(uint32_t context, struct fields *fields);

#endif
