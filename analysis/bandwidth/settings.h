/* Compares the ranks' GPUs, drivers and NCCL settings, and writes the table `settings`. One rank
 * that differs can slow every link, so that none stands out. */
#ifndef ANALYSIS_BANDWIDTH_SETTINGS_H
#define ANALYSIS_BANDWIDTH_SETTINGS_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

extern const struct analysis settings_analysis;

/* Appends the settings in which ranks differ, and then the others. */
void settings_add_text(const struct json_value *result, struct buffer *out);

#endif
