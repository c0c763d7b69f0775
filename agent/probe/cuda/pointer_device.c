/* Every driver function called here is one that calls.c leaves out of the trace. */
#include "agent/probe/cuda/pointer_device.h"

#include "agent/probe/cuda/libraries/devices.h"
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

PROBE_APART static void describe(const struct cuda_driver *driver, const void *buffer,
                                 struct fields *fields)
{
    KEEP_ERRNO;
    int ordinal = ordinal_of(driver, buffer);

    if (ordinal >= 0) {
        /* The buffer may be the job's first use of CUDA, and CUPTI may have failed. */
        if (!cuda_device_uuid((uint32_t)ordinal))
            cuda_device_ask(driver, (uint32_t)ordinal);
        fields_set(fields, FIELD_DEVICE, ordinal);
        recorder_set_name(fields, FIELD_DEVICE_UUID, cuda_device_uuid((uint32_t)ordinal));
    }
}

void pointer_device_describe(const void *buffer, struct fields *fields)
{
    const struct cuda_driver *driver = cuda_driver_borrow();

    if (driver && driver->pointer_attributes && buffer)
        describe(driver, buffer, fields);
}
