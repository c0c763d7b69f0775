#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>

bool cpu_is_modern(void)
{
#if defined(__x86_64__)
    const char *choice = getenv("CLUSTERTRACE_CPU");

    /* Every processor with these two also has the other features of CPU_MODERN. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
           !(choice && !strcmp(choice, "baseline"));
#else
    return false;
#endif
}
