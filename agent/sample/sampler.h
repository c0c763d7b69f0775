/* Samples this node's GPUs, network ports, CPU load and memory, and the job's TCP sockets, on
 * background threads. Each source has a thread of its own, since any driver can be slow to answer.
 */
#ifndef AGENT_SAMPLE_SAMPLER_H
#define AGENT_SAMPLE_SAMPLER_H

#include "agent/sample/threads.h"

/* Starts every source, or returns NULL. With `in_daemon`, a missing NVIDIA driver is reported in a
 * note. Read the samples with sampler_threads_collect(), and end with sampler_threads_stop(). */
struct sampler_threads *sampler_start(int64_t period_ns, bool in_daemon);

/* The sources, each of which gets `in_daemon` as its argument. To add one, declare it here and list
 * it in sampler.c. */
sampler_thread_fn gpu_sample, host_sample, network_sample_ethernet, network_sample_infiniband,
    tcp_sample;

#endif
