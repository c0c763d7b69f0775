#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>

bool cpu_is_modern(void)
{
#if defined(__x86_64__)
    const char *choice = getenv("CLUSTERTRACE_CPU");

    /* Whatever has these two has the others. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
           !(choice && !strcmp(choice, "baseline"));
#else
    return false;
#endif
}
