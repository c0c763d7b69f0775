/* A stand-in driver that can be unwell. It has eight GPUs.
 *
 * STANDIN_CUINIT makes cuInit return that code, "hang", "crash" or "exit". STANDIN_DRIVER_VERSION
 * replaces 13000. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/fakes/gpu/rule.h"

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);

    return value ? value : otherwise;
}

int cuInit(unsigned flags)
{
    const char *what = setting("STANDIN_CUINIT", "0");

    rule(!flags && !getenv("CUDA_INJECTION64_PATH"), "cuInit would have started another tool");
    puts("a driver's chatter");
    fflush(stdout);
    while (!strcmp(what, "hang"))
        pause();
    if (!strcmp(what, "crash"))
        raise(SIGSEGV);
    if (!strcmp(what, "exit"))
        exit(0);
    return (int)strtol(what, NULL, 10);
}

int cuDriverGetVersion(int *version)
{
    *version = (int)strtol(setting("STANDIN_DRIVER_VERSION", "13000"), NULL, 10);
    return 0;
}

int cuDeviceGetCount(int *count)
{
    *count = 8;
    return 0;
}

/* What the stand-in CUPTI of tests/fakes/gpu looks for in its driver. */
void standin_attach(const void *tool)
{
    (void)tool;
}
