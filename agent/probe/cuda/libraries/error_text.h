/* Says what a CUPTI result code means for the user. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_ERROR_TEXT_H
#define AGENT_PROBE_CUDA_LIBRARIES_ERROR_TEXT_H

#include <cupti_result.h>

#include "base/error.h"

/* Returns 0 for success. Otherwise sets "CAUSE (SOURCE gave CODE); REMEDY" and returns -EIO. */
int cupti_result_check(CUptiResult result, const char *source, struct error *err);

#endif
