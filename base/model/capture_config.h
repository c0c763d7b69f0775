/* What a process is to record, as options of gpuagent and as the variables that the probe reads. */
#ifndef BASE_MODEL_CAPTURE_CONFIG_H
#define BASE_MODEL_CAPTURE_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define CAPTURE_PAUSED_VARIABLE "CLUSTERTRACE_PAUSED"
#define CAPTURE_DELAY_VARIABLE "CLUSTERTRACE_DELAY"
#define CAPTURE_DURATION_VARIABLE "CLUSTERTRACE_DURATION"
#define CAPTURE_STEPS_VARIABLE "CLUSTERTRACE_STEPS"
#define CAPTURE_RANGE_VARIABLE "CLUSTERTRACE_CAPTURE_RANGE"
#define CAPTURE_KEEP_LAST_VARIABLE "CLUSTERTRACE_KEEP_LAST"
#define CAPTURE_PAGE_FAULTS_VARIABLE "CLUSTERTRACE_CUDA_PAGE_FAULTS"
#define CAPTURE_MEMORY_USAGE_VARIABLE "CLUSTERTRACE_CUDA_MEMORY_USAGE"
#define CAPTURE_GRAPH_TRACE_VARIABLE "CLUSTERTRACE_CUDA_GRAPH_TRACE"

/* From gpuagent: the raw time from which the delay counts. */
#define CAPTURE_ORIGIN_VARIABLE "CLUSTERTRACE_STARTED"

#define CAPTURE_RANGE_BYTES 256

/* All zeroes is the default: all the time, and all but page faults. */
struct capture_config {
    bool paused;
    int64_t origin_ns; /* 0 if unknown */
    int64_t delay_ns, duration_ns, keep_ns;
    bool by_steps;
    int64_t first_step, last_step;
    bool by_cuda_profiler;
    char range[CAPTURE_RANGE_BYTES];  /* an NVTX range's name, or empty */
    char domain[CAPTURE_RANGE_BYTES]; /* its domain's; empty for any */
    bool page_faults, without_allocations, whole_graphs;
};

/* Reads the variables. On failure the choice is the default. */
int capture_config_read(struct capture_config *config, struct error *err);

/* Whether something in the program starts the recording, instead of the time alone. */
static inline bool capture_config_awaits_start(const struct capture_config *config)
{
    return config->paused || config->by_steps || config->by_cuda_profiler || config->range[0];
}

#endif
