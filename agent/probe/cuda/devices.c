#include "agent/probe/cuda/devices.h"

#include <stdio.h>

/* Far more than a host has. Higher ordinals go by number. */
#define MAX_DEVICES 256

/* Each release store of a label publishes it to the acquire loads of the same slot. */
static _Atomic(struct label *) uuids[MAX_DEVICES], numbers[MAX_DEVICES];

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
