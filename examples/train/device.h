/* Where the kernels run. A device does its work in the order given, and ends the job if it fails.
 */
#ifndef EXAMPLES_TRAIN_DEVICE_H
#define EXAMPLES_TRAIN_DEVICE_H

#include <stddef.h>

#include "examples/train/network.h"

#ifdef __cplusplus
extern "C" {
#endif

struct device {
    struct network *(*allocate)(void);
    void (*release)(struct network *net);
    /* To or from the device's memory. The host's side may be read or reused on return. */
    void (*copy)(void *to, const void *from, size_t size_bytes);
#define DECLARE(name, elements) void (*name)(struct network * net);
    NETWORK_KERNELS(DECLARE)
#undef DECLARE
};

extern const struct device device_cpu;

/* Takes GPU `index`, modulo their number. Without a usable one, returns NULL and points *reason at
 * static text. Defined only if HAVE_KERNELS. */
const struct device *device_open_gpu(int index, const char **reason);

#ifdef __cplusplus
}
#endif

#endif
