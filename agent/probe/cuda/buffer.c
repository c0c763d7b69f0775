/* Every driver function called here is one that calls.c leaves out of the trace. */
#include "agent/probe/cuda/buffer.h"

#include <string.h>

#include "agent/probe/cuda/devices.h"
#include "agent/probe/cuda/driver.h"
#include "base/array.h"

/* Negative for any memory but a GPU's. */
static int ordinal_of(const struct cuda_driver *driver, const void *buffer)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    int ordinal = -1;
    void *values[] = {&type, &ordinal};
    CUresult result =
        driver->pointer_attributes(ARRAY_LEN(attributes), attributes, values, (uintptr_t)buffer);

    /* Pinned host memory has an ordinal too. */
    return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_DEVICE ? ordinal : -1;
}

/* CUPTI's device records come only with its first buffer, and never if it failed. */
static void ask_for_uuid(const struct cuda_driver *driver, int ordinal)
{
    CUdevice device;
    CUuuid gpu, instance;

    if (!driver->device || !driver->gpu_uuid || driver->device(&device, ordinal) != CUDA_SUCCESS ||
        driver->gpu_uuid(&gpu, device) != CUDA_SUCCESS)
        return;
    bool mig = driver->instance_uuid && driver->instance_uuid(&instance, device) == CUDA_SUCCESS &&
               memcmp(instance.bytes, gpu.bytes, sizeof(gpu.bytes)) != 0;
    cuda_device_learn((uint32_t)ordinal, mig ? &instance : &gpu, mig);
}

void cuda_buffer_describe(const void *buffer, struct fields *fields)
{
    const struct cuda_driver *driver = cuda_driver_borrow();

    if (!driver || !driver->pointer_attributes || !buffer)
        return;
    int saved_errno = errno;
    int ordinal = ordinal_of(driver, buffer);

    if (ordinal >= 0) {
        if (!cuda_device_uuid((uint32_t)ordinal))
            ask_for_uuid(driver, ordinal);
        fields_set(fields, FIELD_DEVICE, ordinal);
        recorder_set_name(fields, FIELD_DEVICE_UUID, cuda_device_uuid((uint32_t)ordinal));
    }
    errno = saved_errno;
}
