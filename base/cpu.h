/* Lets a hot loop have a second version, for x86-64 processors with AVX2 and BMI2 (from 2013 on),
 * which is chosen at run time. Both versions give the same results. CLUSTERTRACE_CPU=baseline
 * forces the plain one, for comparison. */
#ifndef BASE_CPU_H
#define BASE_CPU_H

#include <stdbool.h>

/* Marks a function that may be called only if cpu_is_modern(). Its callees are inlined into it. */
#if defined(__x86_64__)
#define CPU_MODERN __attribute__((target("avx2,bmi,bmi2,lzcnt"), flatten))
#else
#define CPU_MODERN
#endif

bool cpu_is_modern(void);

#endif
