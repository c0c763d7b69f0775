/* The probe as NCCL's profiler plugin. NCCL finds it by the symbols ncclProfiler_vN. */
#ifndef AGENT_PROBE_NCCL_PLUGIN_H
#define AGENT_PROBE_NCCL_PLUGIN_H

/* Set to 1, it has NCCL time its channels. That can hang or crash a job, as docs/nccl.md tells. */
#define NCCL_TIMING_VARIABLE "CLUSTERTRACE_NCCL_TIMING"

/* Unless this is 0, a broadcast makes the counters slip on which NCCL's timing rests. */
#define NCCL_GUARD_VARIABLE "NCCL_ALLGATHERV_ENABLE"

/* Notes, once, if the job's NCCL is too old to have plugins. */
void nccl_plugin_check_version(void);

#endif
