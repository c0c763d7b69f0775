/* Builds the options into a program, since a launcher passes on no environment to other nodes. */
#include "tests/sanitize/options.h"

/* The runtimes choose the names. NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*) */
const char *__asan_default_options(void)
{
    return ADDRESS_OPTIONS;
}

const char *__ubsan_default_options(void)
{
    return UNDEFINED_OPTIONS;
}

__attribute__((no_sanitize("thread"))) const char *__tsan_default_options(void)
{
    return THREAD_OPTIONS;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */
