/* Turns the raw readings of one counter into the samples of its track. While the value stays the
 * same, it emits only the first sample, the last, and one every 2 s, which draws the same graph.
 * One sampling thread owns each series. */
#ifndef AGENT_SAMPLE_SERIES_H
#define AGENT_SAMPLE_SERIES_H

#include "agent/sample/threads.h"

enum series_kind {
    SERIES_LEVEL,  /* each reading as it is */
    SERIES_GROWTH, /* a counter's increase since its first reading */
    SERIES_RATE,   /* a counter's increase per second, dated at the start of its interval */
};

struct sample_series {
    char name[SAMPLE_NAME_BYTES];
    enum series_kind kind;
    double per_unit; /* readings are divided by this */
    uint64_t reading;
    int64_t reading_ns; /* 0 before the first */
    uint64_t growth;
    double value;
    int64_t put_ns;  /* when `value` was last emitted; 0 if it was not */
    int64_t seen_ns; /* when it was last seen */
};

/* Makes a series for the track "SUBJECT WHAT". */
struct sample_series series_make(const char *subject, const char *what, enum series_kind kind,
                                 double per_unit);

/* Adds a reading. A counter that has decreased is taken to have been reset to 0. */
void series_add(struct sample_series *series, struct sampler *worker, int64_t time_ns,
                uint64_t reading);

#endif
