/* Maps device ordinals to UUIDs, and CUDA contexts to devices. Events name GPUs by UUID, because
 * ordinals differ from process to process. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_DEVICES_H
#define AGENT_PROBE_CUDA_LIBRARIES_DEVICES_H

#include "agent/probe/cuda/libraries/driver.h"
#include "agent/probe/recorder.h"

/* The name of host memory as the source or destination of a copy. */
extern struct label cuda_host_name;

/* Stores a device's UUID. With `mig`, it is that of a MIG instance. */
void cuda_device_learn(uint32_t ordinal, const CUuuid *uuid, bool mig);

/* Asks the driver for a device's UUID, and stores it. False if there is no such device. Must not be
 * called from a CUPTI callback, where CUDA calls are forbidden. */
bool cuda_device_ask(const struct cuda_driver *driver, uint32_t ordinal);
void cuda_device_ask_all(const struct cuda_driver *driver);

/* The UUID as `nvidia-smi -L` prints it, or NULL if it is not known yet. */
struct label *cuda_device_uuid(uint32_t ordinal);

/* The UUID, or else "GPU N". NULL when out of memory. */
struct label *cuda_device_name(uint32_t ordinal);

void cuda_context_learn(uint32_t context, uint32_t ordinal);

/* Sets FIELD_DEVICE if the context's device is known. */
void cuda_context_describe(uint32_t context, struct fields *fields);

#endif
