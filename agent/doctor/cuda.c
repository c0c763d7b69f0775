#include "agent/doctor/cuda.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/doctor/check.h"
#include "agent/doctor/program.h"
#include "agent/launch/injection.h"
#include "base/array.h"
#include "base/text.h"

#define OLDEST_DRIVER 12000
#define CONTAINER_REMEDY "start the container with `--gpus all`"

/* Causes and remedies for cuInit's failures, by their CUresult in cuda.h. */
static const struct cuda_advice {
    int result;
    const char *cause;
    const char *remedy;
} explanations[] = {
    /* The first row is for any result that is not listed. */
    {0, "the driver does not start",
     "see what `nvidia-smi` says, and run `sudo modprobe nvidia-uvm`"},
    {2, "the driver is out of memory", "free some, or raise `ulimit -v`"},
    {34, "libcuda.so.1 is the toolkit's stub", "take the stubs directory out of LD_LIBRARY_PATH"},
    {46, "the GPUs are busy or unavailable", "see their compute mode and users in `nvidia-smi`"},
    {100, "no GPU is visible",
     "compare CUDA_VISIBLE_DEVICES with `nvidia-smi -L`, or " CONTAINER_REMEDY},
    {101, "a GPU ordinal is invalid", "compare CUDA_VISIBLE_DEVICES with `nvidia-smi -L`"},
    {304, "the operating system refused a call",
     "check `ls -l /dev/nvidia*` and the container's seccomp profile"},
    {802, "the NVSwitch fabric is not ready", "run `sudo systemctl start nvidia-fabricmanager`"},
    {803, "libcuda and the kernel module are of different driver versions",
     "reboot the host to finish the driver's upgrade"},
    {804, "this GPU cannot use CUDA's forward compatibility package",
     "take the compat directory out of LD_LIBRARY_PATH"},
};

int cuda_load(void **driver, int *version, struct error *err)
{
    *version = 0;
    unsetenv("CUDA_INJECTION64_PATH");
    if (!(*driver = dlopen("libcuda.so.1", RTLD_NOW)))
        return error_set(err, -ENOENT,
                         "this host has no NVIDIA driver (%s); install one, or " CONTAINER_REMEDY
                         ", or leave cuda out of --trace",
                         dlerror());

    int (*get_version)(int *) = dlsym(*driver, "cuDriverGetVersion");
    if (get_version && get_version(version) != 0)
        *version = 0;
    return 0;
}

int cuda_start(void *driver, struct error *err)
{
    const struct cuda_advice *explanation = &explanations[0];
    int (*init)(unsigned) = dlsym(driver, "cuInit");

    if (!init)
        return error_set(err, -ENOTSUP, "%s is not NVIDIA's driver; take it off the library path",
                         program_library_path(driver));
    int result = init(0);

    if (result == 0)
        return 0;
    for (size_t i = 0; i < ARRAY_LEN(explanations); i++) {
        if (explanations[i].result == result)
            explanation = &explanations[i];
    }
    return error_set(err, -EIO, "%s (cuInit gave %d); %s", explanation->cause, result,
                     explanation->remedy);
}

struct check_result check_driver(const struct checked_run *plan)
{
    struct error err;
    void *driver;
    int version, count;

    (void)plan;
    if (cuda_load(&driver, &version, &err) < 0 || cuda_start(driver, &err) < 0)
        return check_result(VERDICT_FAILED, "%s", err.message);
    if (version && version < OLDEST_DRIVER)
        return check_result(
            VERDICT_FAILED,
            "the driver supports only up to CUDA %d.%d; install driver 525 or later",
            version / 1000, version % 1000 / 10);

    int (*get_count)(int *) = dlsym(driver, "cuDeviceGetCount");
    if (!version || !get_count || get_count(&count) != 0)
        return check_result(VERDICT_OK, "%s", program_library_path(driver));
    return check_result(VERDICT_OK, "CUDA %d.%d, %d GPU%s", version / 1000, version % 1000 / 10,
                        count, text_plural(count));
}

static bool may_use(const char *device)
{
    return access(device, R_OK | W_OK) == 0;
}

static struct check_result refused(const char *device)
{
    return check_result(VERDICT_FAILED,
                        "this user may not open %s; join the group that `ls -l %s` shows, or ask "
                        "the scheduler for GPUs",
                        device, device);
}

/* Tracing needs only the permissions that CUDA does. One usable GPU is enough, since a scheduler
 * blocks those of other jobs. */
struct check_result check_devices(const struct checked_run *plan)
{
    static const char *const shared[] = {"/dev/nvidiactl", "/dev/nvidia-uvm"};
    glob_t gpus = {0};
    size_t usable = 0;

    (void)plan;
    for (size_t i = 0; i < ARRAY_LEN(shared); i++) {
        if (file_exists(shared[i]) && !may_use(shared[i]))
            return refused(shared[i]);
    }
    if (glob("/dev/nvidia[0-9]*", 0, NULL, &gpus) != 0)
        return check_result(VERDICT_SKIPPED, "/dev has no NVIDIA GPU");
    for (size_t i = 0; i < gpus.gl_pathc; i++)
        usable += may_use(gpus.gl_pathv[i]);
    if (!usable)
        return refused(gpus.gl_pathv[0]);
    return check_result(VERDICT_OK, "this user may open %zu of %zu GPUs", usable, gpus.gl_pathc);
}

struct check_result check_profilers(const struct checked_run *plan)
{
    struct injection ours = {0};
    struct error ignored;

    injection_find_probe(&ours, &ignored);
    for (size_t i = 0; i < ARRAY_LEN(probe_sources); i++) {
        const char *variable = probe_sources[i].variable;
        const char *tool = variable ? getenv(variable) : NULL;

        if (strstr(plan->sources, probe_sources[i].name) && tool && *tool &&
            strcmp(tool, ours.probe.text) != 0)
            return check_result(VERDICT_FAILED,
                                "%s already names another tool, %s, and only one can record; run "
                                "one tool at a time, or `unset %s`",
                                variable, tool, variable);
    }
    return check_result(VERDICT_OK, "no other tool is injected");
}
