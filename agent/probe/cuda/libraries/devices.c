#include "agent/probe/cuda/libraries/devices.h"

#include <string.h>

#include "base/array.h"

/* Far more than any host has. A device with a higher ordinal is named by its number. */
#define MAX_DEVICES 256

/* Each release store of a label publishes it to the acquire loads of the same slot. */
static _Atomic(struct label *) uuids[MAX_DEVICES], numbers[MAX_DEVICES];

/* Each slot has a context id in its upper half and the device's ordinal plus one in its lower half,
 * or is 0. Ids count up, so a context displaces only a much older one. Relaxed: a slot refers to no
 * other data. */
static _Atomic uint64_t contexts[1024];

struct label cuda_host_name = LABEL_LASTING("host");

void cuda_device_learn(uint32_t ordinal, const CUuuid *uuid, bool mig)
{
    char text[sizeof("GPU-00000000-0000-0000-0000-000000000000")];

    if (ordinal >= MAX_DEVICES)
        return;
    size_t size = (size_t)snprintf(text, sizeof(text), "%s", mig ? "MIG" : "GPU");
    for (size_t i = 0; i < sizeof(uuid->bytes); i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

        size += (size_t)snprintf(text + size, sizeof(text) - size, "%s%02x",
                                 starts_group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
    atomic_store_explicit(&uuids[ordinal], recorder_intern(text), memory_order_release);
}

bool cuda_device_ask(const struct cuda_driver *driver, uint32_t ordinal)
{
    CUdevice device;
    CUuuid gpu, instance;

    if (!driver->device || !driver->gpu_uuid ||
        driver->device(&device, (int)ordinal) != CUDA_SUCCESS ||
        driver->gpu_uuid(&gpu, device) != CUDA_SUCCESS)
        return false;
    bool mig = driver->instance_uuid && driver->instance_uuid(&instance, device) == CUDA_SUCCESS &&
               memcmp(instance.bytes, gpu.bytes, sizeof(gpu.bytes)) != 0;
    cuda_device_learn(ordinal, mig ? &instance : &gpu, mig);
    return true;
}

void cuda_device_ask_all(const struct cuda_driver *driver)
{
    for (uint32_t ordinal = 0; ordinal < MAX_DEVICES && cuda_device_ask(driver, ordinal); ordinal++)
        continue;
}

struct label *cuda_device_uuid(uint32_t ordinal)
{
    if (ordinal >= MAX_DEVICES)
        return NULL;
    return atomic_load_explicit(&uuids[ordinal], memory_order_acquire);
}

struct label *cuda_device_name(uint32_t ordinal)
{
    struct label *label = cuda_device_uuid(ordinal);
    char text[32];

    if (!label && ordinal < MAX_DEVICES)
        label = atomic_load_explicit(&numbers[ordinal], memory_order_acquire);
    if (label)
        return label;

    snprintf(text, sizeof(text), "GPU %u", ordinal);
    label = recorder_intern(text);
    if (ordinal < MAX_DEVICES)
        atomic_store_explicit(&numbers[ordinal], label, memory_order_release);
    return label;
}

void cuda_context_learn(uint32_t context, uint32_t ordinal)
{
    STORE_RELAXED(contexts[context % ARRAY_LEN(contexts)],
                  (uint64_t)context << 32 | (uint32_t)(ordinal + 1));
}

void cuda_context_describe(uint32_t context, struct fields *fields)
{
    uint64_t slot = LOAD_RELAXED(contexts[context % ARRAY_LEN(contexts)]);

    if (slot >> 32 == context && (uint32_t)slot)
        fields_set(fields, FIELD_DEVICE, (uint32_t)slot - 1);
}
