#include "agent/sample/nvml.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

static const struct nvml_advice {
    unsigned result;
    const char *cause;
    const char *remedy;
} explanations[] = {
    /* The first row is for any result that is not listed. */
    {0, "NVML failed unexpectedly", "see what `nvidia-smi` says"},
    {ML_FORBIDDEN, "this user may not query the GPU",
     "get access to the devices that `ls -l /dev/nvidia*` shows"},
    {ML_BLOCKED, "the operating system blocks access to the GPU",
     "ask the scheduler for GPUs, or start the container with `--gpus all`"},
    {ML_NO_DRIVER, "NVIDIA's kernel module is not loaded", "run `sudo modprobe nvidia`"},
    {ML_GPU_LOST, "the GPU has fallen off the bus",
     "look for Xid errors in `dmesg`, and reboot the host"},
    {ML_NEEDS_RESET, "the GPU needs a reset", "run `sudo nvidia-smi --gpu-reset` once it is idle"},
    {ML_MISMATCH, "libnvidia-ml and the kernel module are of different driver versions",
     "reboot the host to finish the driver's upgrade"},
    {ML_NO_FUNCTION, "libnvidia-ml.so.1 lacks a function", "upgrade NVIDIA's driver"},
};

struct nvml_library nvml_functions;
static char load_failure[256];

int nvml_check(unsigned result, struct error *err)
{
    const struct nvml_advice *explanation = &explanations[0];

    if (result == ML_OK)
        return 0;
    for (size_t i = 0; i < ARRAY_LEN(explanations); i++) {
        if (explanations[i].result == result)
            explanation = &explanations[i];
    }
    return error_set(err, -EIO, "%s (NVML gave %u); %s", explanation->cause, result,
                     explanation->remedy);
}

static void load(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);

    if (!library) {
        text_copy(load_failure, sizeof(load_failure), dlerror());
        return;
    }
#define X(member, function, parameters) nvml_functions.member = dlsym(library, #function);
    NVML_FUNCTION_TABLE(X)
#undef X
}

bool nvml_is_installed(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return !load_failure[0];
}

int nvml_open(unsigned *gpu_count, struct error *err)
{
    if (!nvml_is_installed())
        return error_set(err, file_exists("/dev/nvidiactl") ? -ENOENT : -ENODEV,
                         "cannot load NVML (%s); install the driver's utilities, or start the "
                         "container with NVIDIA_DRIVER_CAPABILITIES=compute,utility",
                         load_failure);

    unsigned result = nvml_functions.init ? nvml_functions.init() : ML_NO_FUNCTION;

    if (result == ML_OK)
        result = NVML_CALL(count, gpu_count);

    int rc = nvml_check(result, err);
    return result == ML_NO_DRIVER ? -ENODEV : rc;
}
