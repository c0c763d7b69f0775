/* A second form of a hot loop for x86-64 processors from 2013 on, chosen at run time. Both forms
 * give the same results. CLUSTERTRACE_CPU=baseline chooses the first, to compare them. */
#ifndef BASE_CPU_H
#define BASE_CPU_H

#include <stdbool.h>

/* For a function that may be called only if cpu_is_modern(). What it calls is compiled into it. */
#if defined(__x86_64__)
#define CPU_MODERN __attribute__((target("avx2,bmi,bmi2,lzcnt"), flatten))
#else
#define CPU_MODERN
#endif

bool cpu_is_modern(void);

#endif
