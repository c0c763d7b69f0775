/* How the stand-ins and their programs refuse to go on. */
#ifndef TESTS_GPU_RULE_H
#define TESTS_GPU_RULE_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void rule(bool kept, const char *breach)
{
    if (!kept) {
        fprintf(stderr, "stand-in: %s\n", breach);
        abort();
    }
}

#endif
