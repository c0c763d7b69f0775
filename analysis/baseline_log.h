/* Reads the table that a program of nccl-tests prints. */
#ifndef ANALYSIS_BASELINE_LOG_H
#define ANALYSIS_BASELINE_LOG_H

#include "analysis/baseline.h"

/* Adds the log's points and peaks. Of a size that was run several times, the best counts. */
int baseline_log_read(const char *path, struct baseline *baseline, struct error *err);

#endif
