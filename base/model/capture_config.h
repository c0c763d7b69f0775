/* The settings that say when and what a process records, such as --steps and --delay. gpuagent
 * passes its options to the probe in these environment variables, and both parse them here. */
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

/* Set by gpuagent: the time on the raw clock from which --delay counts. */
#define CAPTURE_ORIGIN_VARIABLE "CLUSTERTRACE_STARTED"

#define CAPTURE_RANGE_BYTES 256

/* All zeroes is the default: record all the time, and everything except page faults. */
struct capture_config {
    bool paused;
    int64_t origin_ns; /* when --delay starts; 0 if unknown */
    int64_t delay_ns, duration_ns, keep_ns;
    bool by_steps;
    int64_t first_step, last_step;
    bool by_cuda_profiler;
    char range[CAPTURE_RANGE_BYTES];  /* the NVTX range that starts the recording, or empty */
    char domain[CAPTURE_RANGE_BYTES]; /* that range's domain; empty for any */
    bool page_faults, without_allocations, whole_graphs;
};

/* Reads the environment variables. On failure, `config` has the defaults. */
int capture_config_read(struct capture_config *config, struct error *err);

/* Whether recording waits for something that the program does, instead of only for a time. */
static inline bool capture_config_awaits_start(const struct capture_config *config)
{
    return config->paused || config->by_steps || config->by_cuda_profiler || config->range[0];
}

#endif
