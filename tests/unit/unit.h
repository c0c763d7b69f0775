/* cmocka, and what the unit tests share. They run in a directory of their own. */
#ifndef TESTS_UNIT_UNIT_H
#define TESTS_UNIT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"
#include "base/hash.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Unlike cmocka's own assertions, static analysis can see that this does not return. */
#define REQUIRE(condition)              \
    do {                                \
        if (!(condition)) {             \
            fail_msg("%s", #condition); \
            abort();                    \
        }                               \
    } while (0)

static struct error err __attribute__((unused));

/* Below `limit`. The seed is 1, or the variable SEED. */
static inline uint64_t random_below(uint64_t limit)
{
    static uint64_t seed, count;

    if (!seed) {
        const char *given = getenv("SEED");

        seed = given ? strtoull(given, NULL, 10) : 1;
        printf("seed %llu\n", (unsigned long long)seed);
    }
    return hash_pair(seed, count++) % limit;
}

#endif
