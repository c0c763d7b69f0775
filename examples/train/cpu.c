#include "examples/train/device.h"

#include <stdlib.h>
#include <string.h>

#include "examples/train/fail.h"

static struct network *allocate(void)
{
    return allocate_or_fail(1, sizeof(struct network));
}

static void release(struct network *net)
{
    free(net);
}

static void copy(void *to, const void *from, size_t size_bytes)
{
    memcpy(to, from, size_bytes);
}

#define DEFINE(name, elements)             \
    static void name(struct network *net)  \
    {                                      \
        for (int i = 0; i < elements; i++) \
            name##_at(net, i);             \
    }
NETWORK_KERNELS(DEFINE)

#define LIST(name, elements) name,
const struct device device_cpu = {allocate, release, copy, NETWORK_KERNELS(LIST)};
