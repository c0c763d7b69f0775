/* The NCCL source: the probe as NCCL's profiler plugin. NCCL loads it through NCCL_PROFILER_PLUGIN,
 * and finds it by the symbols ncclProfiler_vN. */
#ifndef AGENT_PROBE_NCCL_PLUGIN_H
#define AGENT_PROBE_NCCL_PLUGIN_H

/* Set to 1, this makes NCCL time its kernels' channels. That can hang or crash a job, so it is off
 * by default. */
#define NCCL_TIMING_VARIABLE "CLUSTERTRACE_NCCL_TIMING"

/* Must be 0 for timing. Otherwise a broadcast throws off the counters that NCCL's timing relies
 * on. */
#define NCCL_GUARD_VARIABLE "NCCL_ALLGATHERV_ENABLE"

/* Leaves a note, once, if the job's NCCL is too old to load plugins. */
void nccl_plugin_check_version(void);

#endif
