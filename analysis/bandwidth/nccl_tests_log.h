/* Parses the table that an nccl-tests program, such as all_reduce_perf, prints. */
#ifndef ANALYSIS_BANDWIDTH_NCCL_TESTS_LOG_H
#define ANALYSIS_BANDWIDTH_NCCL_TESTS_LOG_H

#include "analysis/bandwidth/baseline.h"

/* Adds the log's points and peaks to an empty baseline. The file may be compressed. If a size was
 * run several times, the best result counts. */
int nccl_tests_log_read(const char *path, struct baseline *baseline, struct error *err);

#endif
