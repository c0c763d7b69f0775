/* The steps of one rank's recorded trace, in a form that can be played again at another pace. */
#ifndef BENCH_MAKE_STORE_PATTERN_H
#define BENCH_MAKE_STORE_PATTERN_H

#include "merge/trace.h"

struct pattern_slice {
    struct event event;
    size_t start, end; /* among its step's instants */
};

/* Moving the instants without changing their order keeps all nesting, and each launch before its
 * kernel. The first and the last are those of the step itself. */
struct pattern_step {
    ARRAY(struct pattern_slice) slices; /* in the order of their ends, as a probe records them */
    ARRAY(int64_t) instants;
};

struct pattern {
    struct trace trace;
    ARRAY(struct pattern_step) steps;
    int64_t least_correlation, correlations; /* the span of their ids */
};

/* A step with more than most_slices is cut short. Free the pattern even if this fails. */
int pattern_read(struct pattern *pattern, char *path, size_t most_slices, struct error *err);
void pattern_free(struct pattern *pattern);

#endif
