/* Lists the groups of ranks that communicate, with their names, under the key `groups`. */
#ifndef ANALYSIS_REPORT_GROUPS_H
#define ANALYSIS_REPORT_GROUPS_H

#include "analysis/report/analysis.h"

/* It has no options. */
extern const struct analysis groups_analysis;

#endif
