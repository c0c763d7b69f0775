/* Reads the table that a program of nccl-tests prints. */
#ifndef ANALYSIS_BANDWIDTH_NCCL_TESTS_LOG_H
#define ANALYSIS_BANDWIDTH_NCCL_TESTS_LOG_H

#include "analysis/bandwidth/baseline.h"

/* Adds the log's points and peaks. Of a size that was run several times, the best counts. */
int nccl_tests_log_read(const char *path, struct baseline *baseline, struct error *err);

#endif
