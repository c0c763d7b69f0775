/* Access to the CUDA driver that the job has loaded. The probe never loads or initialises it. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_DRIVER_H
#define AGENT_PROBE_CUDA_LIBRARIES_DRIVER_H

#include <cuda.h>

#include "base/error.h"

/* A function that the driver lacks is NULL. */
struct cuda_driver {
    CUresult (*pointer_attributes)(unsigned count, CUpointer_attribute *attributes, void **values,
                                   CUdeviceptr pointer);
    CUresult (*device)(CUdevice *device, int ordinal);
    CUresult (*gpu_uuid)(CUuuid *uuid, CUdevice device);
    CUresult (*instance_uuid)(CUuuid *uuid, CUdevice device); /* differs only under MIG */
};

/* Looks up the driver's functions. Call it once. It makes no CUDA call, so it is safe inside
 * cuInit. */
int cuda_driver_attach(struct error *err);

/* The driver's functions. NULL before cuda_driver_attach(), and in a forked child, which can use
 * neither CUDA nor CUPTI. Thread-safe. */
const struct cuda_driver *cuda_driver_borrow(void);

#endif
