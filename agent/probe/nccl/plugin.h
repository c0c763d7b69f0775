/* The probe as NCCL's profiler plugin. NCCL finds it by the symbols ncclProfiler_vN. */
#ifndef AGENT_PROBE_NCCL_PLUGIN_H
#define AGENT_PROBE_NCCL_PLUGIN_H

/* Notes, once, if the job's NCCL is too old to have plugins. */
void nccl_plugin_check_version(void);

#endif
