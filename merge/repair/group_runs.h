/* Separates imported traces into runs, since a folder often holds the files of several.
 *
 * Files are taken in order of time. Each joins a run if it can be another rank of it, or a later
 * profiling window of one of its processes, judging by format, job size, pid, host, step numbers
 * and time. Runs with complementary ranks are then merged, since their clocks may be far apart.
 * Duplicate files are left out, and a grouping on weak evidence gets a warning. */
#ifndef MERGE_REPAIR_GROUP_RUNS_H
#define MERGE_REPAIR_GROUP_RUNS_H

#include "merge/read/import/import.h"

/* Marks the sources of one run as chosen. `wanted` is the value of --run, from 1; with 0 there must
 * be exactly one run. On failure, the trace's `choices` list the runs. */
int group_runs_choose(struct import *import, int64_t wanted, struct error *err);

#endif
