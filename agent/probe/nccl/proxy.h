/* What NCCL's proxy threads report: the work of a kernel's channels, and network steps. Each object
 * here begins and ends on one thread. The functions that begin one return NULL without memory. */
#ifndef AGENT_PROBE_NCCL_PROXY_H
#define AGENT_PROBE_NCCL_PROXY_H

#include "agent/probe/nccl/interface.h"

/* A time during which some channel works on an operation. NCCL's count of an operation's channels
 * is not reliable, so there can be several, which the reader joins. Times are the GPU's. The event
 * has those of the reports, with FIELD_SLACK_NS for how late the last one came. */
struct nccl_run;

struct nccl_run *nccl_channel_begin(int64_t operation, int64_t gpu_ns);
void nccl_channel_stopped(struct nccl_run *run, int64_t gpu_ns);
void nccl_channel_end(struct nccl_run *run);

/* The steps that one channel sends to one peer for one operation, which is 0 if unknown. They
 * become one event, with the time during which the network had any of them. */
struct nccl_sending;

struct nccl_sending *nccl_sending_begin(uint64_t communicator, int rank,
                                        const struct nccl_proxy_op *op, int64_t operation);
void nccl_step_begin(struct nccl_sending *sending, size_t bytes);
void nccl_step_end(struct nccl_sending *sending);
void nccl_sending_end(struct nccl_sending *sending);

#endif
