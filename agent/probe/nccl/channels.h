/* Records when the channels of an NCCL kernel work on an operation. NCCL reports this only with
 * CLUSTERTRACE_NCCL_TIMING=1. Called on NCCL's proxy threads. */
#ifndef AGENT_PROBE_NCCL_CHANNELS_H
#define AGENT_PROBE_NCCL_CHANNELS_H

#include <stdint.h>

/* A run: a span of time during which at least one channel works on an operation. NCCL's count of an
 * operation's channels is unreliable, so an operation can have several runs, which the reader
 * joins. `gpu_ns` is on the GPU's clock. The event begins and ends at the host times of NCCL's
 * reports, and FIELD_SLACK_NS says how late the last report was. */
struct nccl_run;

/* A channel starts. Pass the result to the other two functions. NULL when out of memory. */
struct nccl_run *nccl_channel_begin(int64_t operation, int64_t gpu_ns);
void nccl_channel_stopped(struct nccl_run *run, int64_t gpu_ns);
void nccl_channel_end(struct nccl_run *run);

#endif
