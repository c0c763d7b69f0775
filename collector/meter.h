/* Measures a running job's bandwidth. A child process pairs the transfers in the latest part of the
 * store, so the figures mean what the report's do, and cost the same however long the job runs. */
#ifndef COLLECTOR_METER_H
#define COLLECTOR_METER_H

#include "collector/ledger.h"
#include "collector/task.h"
#include "store/segment.h"

/* The first argument of that child. */
#define METER_ARGUMENT "--for-meter"

#define METER_MAX_LINKS 10

struct meter_mark {
    struct segment_place place;
    int64_t time_ns, appended_bytes;
    uint64_t transfers;
};

/* All zeroes is new. */
struct meter {
    struct meter_mark older, newer; /* a measurement begins at the older */
    int64_t measured_ns;
    uint64_t measured_transfers;
    struct task task;
    Ct__Traffic *traffic; /* or NULL */
};

void meter_close(struct meter *meter);

/* Takes in a measurement that has ended. Returns whether the next is due. */
bool meter_tend(struct run *run, int64_t every_ns);

void meter_start(struct run *run);

/* The child. `words` follow METER_ARGUMENT. Returns the exit status. */
int meter_main(char **words);

#define METER_WORDS 4

#endif
