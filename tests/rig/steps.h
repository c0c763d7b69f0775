/* The steps of a test node's clocks, in a file that all its processes map. */
#ifndef TESTS_RIG_STEPS_H
#define TESTS_RIG_STEPS_H

#include <stdatomic.h>
#include <stdint.h>

#define MAX_STEPS 128

struct steps {
    atomic_int count;
    struct step {
        int64_t at_ns; /* the true CLOCK_REALTIME */
        int64_t raw_ns, wall_ns;
    } items[MAX_STEPS];
};

#endif
