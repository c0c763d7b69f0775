/* Turns a CUPTI result code into a message with a cause and a remedy. Pure. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_ERROR_TEXT_H
#define AGENT_PROBE_CUDA_LIBRARIES_ERROR_TEXT_H

#include <cupti_result.h>

#include "base/error.h"

/* Returns 0 for CUPTI_SUCCESS. Otherwise returns -EIO, with the message "CAUSE (SOURCE gave CODE);
 * REMEDY". `source` names the function that failed. */
int cupti_result_check(CUptiResult result, const char *source, struct error *err);

#endif
