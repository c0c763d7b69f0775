/* Loads and starts the CUDA driver for the doctor's checks. Its functions are looked up at run
 * time, so no toolkit is needed. */
#ifndef AGENT_DOCTOR_CUDA_H
#define AGENT_DOCTOR_CUDA_H

#include "base/error.h"

/* Loads the driver without starting it. `version` is 1000 * major + 10 * minor, or 0. */
int cuda_load(void **driver, int *version, struct error *err);

/* Calls cuInit, with no tool injected. */
int cuda_start(void *driver, struct error *err);

#endif
