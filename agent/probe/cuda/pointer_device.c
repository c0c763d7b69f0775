/* Call only driver functions that calls.c does not record, or they would appear as the job's
 * calls. */
#include "agent/probe/cuda/pointer_device.h"

#include "agent/probe/cuda/libraries/devices.h"
#include "base/array.h"

/* The ordinal of the GPU that holds the buffer; negative if it is not GPU memory. */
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
        /* The UUID may be unknown if this is the job's first use of CUDA, or if CUPTI has
         * failed. */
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
