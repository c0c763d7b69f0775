/* One counter track: turns readings into samples. Of a run of equal values it passes on the first,
 * the last and one every few seconds, which draws the same graph as all of them. */
#ifndef AGENT_SAMPLE_SERIES_H
#define AGENT_SAMPLE_SERIES_H

#include "agent/sample/threads.h"

enum series_kind {
    SERIES_LEVEL,  /* each reading as it is */
    SERIES_GROWTH, /* of a counter since its first reading */
    SERIES_RATE,   /* of a counter per second, from the start of the interval that it covers */
};

struct series {
    char name[SAMPLE_NAME_BYTES];
    enum series_kind kind;
    double per_unit; /* the reading's units in one of the track's */
    uint64_t reading;
    int64_t reading_ns; /* 0 before the first */
    uint64_t growth;
    double value;
    int64_t put_ns;  /* when `value` was last passed on; 0 if it was not */
    int64_t seen_ns; /* when it was last seen */
};

/* The name is "SUBJECT WHAT". */
struct series series_make(const char *subject, const char *what, enum series_kind kind,
                          double per_unit);

/* A counter that went down has been reset, and counts as having started from 0. */
void series_add(struct series *series, struct worker *worker, int64_t time_ns, uint64_t reading);

#endif
