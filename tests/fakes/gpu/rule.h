/* How the stand-ins and their programs refuse to go on. */
#ifndef TESTS_FAKES_GPU_RULE_H
#define TESTS_FAKES_GPU_RULE_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void rule(bool kept, const char *breach)
{
    if (!kept) {
        fprintf(stderr, "stand-in: %s\n", breach);
        abort();
    }
}

/* The code that STANDIN_FAIL gives this function, or 0. */
static inline int injected_failure(const char *function)
{
    const char *failure = getenv("STANDIN_FAIL");
    size_t size = strlen(function);

    if (!failure || strncmp(failure, function, size) != 0 || failure[size] != '=')
        return 0;
    return (int)strtol(failure + size + 1, NULL, 10);
}

#endif
