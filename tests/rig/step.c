/* step NODE RAW_NS WALL_NS, on the rig's head: makes the clocks that skew.c shows on a node jump.
 * No real clock is touched. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "steps.h"

int main(int argc, char **argv)
{
    char path[256];
    struct timespec now;

    if (argc != 4) {
        fputs("usage: step NODE RAW_NS WALL_NS\n", stderr);
        return 2;
    }
    snprintf(path, sizeof(path), "/run/rig/%s.steps", argv[1]);
    int fd = open(path, O_RDWR);
    struct steps *steps =
        fd < 0 ? MAP_FAILED : mmap(NULL, sizeof(*steps), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (steps == MAP_FAILED || steps->count == MAX_STEPS) {
        fprintf(stderr, "step: %s is no node, or has stepped too often\n", argv[1]);
        return 1;
    }
    struct step *step = &steps->items[steps->count];

    step->raw_ns = strtoll(argv[2], NULL, 10);
    step->wall_ns = strtoll(argv[3], NULL, 10);
    clock_gettime(CLOCK_REALTIME, &now);
    step->at_ns = now.tv_sec * 1000000000LL + now.tv_nsec;
    /* Release: publishes the step to the acquire in stepped_ns(). */
    atomic_fetch_add_explicit(&steps->count, 1, memory_order_release);
    return 0;
}
