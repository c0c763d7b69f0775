#include "agent/probe/cuda/libraries/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static _Atomic(const struct cuda_driver *) attached;

static void on_fork_in_child(void)
{
    /* Relaxed: the child has one thread. */
    atomic_store_explicit(&attached, NULL, memory_order_relaxed);
}

int cuda_driver_attach(struct error *err)
{
    static struct cuda_driver driver;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);

    if (!library)
        return error_set(err, -ENODEV,
                         "the process has not loaded NVIDIA's driver, libcuda.so.1; check that "
                         "nvidia-smi works here and that the container is given the GPUs");
    if (pthread_atfork(NULL, NULL, on_fork_in_child) != 0)
        return error_set(err, -ENOMEM, "the process is out of memory; raise its limit");

    driver = (struct cuda_driver){
        .pointer_attributes = dlsym(library, "cuPointerGetAttributes"),
        .device = dlsym(library, "cuDeviceGet"),
        .gpu_uuid = dlsym(library, "cuDeviceGetUuid"),
        .instance_uuid = dlsym(library, "cuDeviceGetUuid_v2"),
    };
    /* Release: publishes the functions to the acquire in cuda_driver_borrow(). */
    atomic_store_explicit(&attached, &driver, memory_order_release);
    return 0;
}

const struct cuda_driver *cuda_driver_borrow(void)
{
    return atomic_load_explicit(&attached, memory_order_acquire);
}
