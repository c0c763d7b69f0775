/* The work of a kernel's channels, which NCCL reports only when it is asked to time them. */
#ifndef AGENT_PROBE_NCCL_CHANNELS_H
#define AGENT_PROBE_NCCL_CHANNELS_H

#include <stdint.h>

/* A time during which some channel works on an operation. NCCL's count of an operation's channels
 * is not reliable, so there can be several, which the reader joins. Times are the GPU's. The event
 * has those of the reports, with FIELD_SLACK_NS for how late the last one came. */
struct nccl_run;

/* NULL without memory. */
struct nccl_run *nccl_channel_begin(int64_t operation, int64_t gpu_ns);
void nccl_channel_stopped(struct nccl_run *run, int64_t gpu_ns);
void nccl_channel_end(struct nccl_run *run);

#endif
