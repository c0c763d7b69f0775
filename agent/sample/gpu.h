/* Samples the GPUs through NVML, each on a thread of its own so that a sick one stalls no other. */
#ifndef AGENT_SAMPLE_GPU_H
#define AGENT_SAMPLE_GPU_H

#include "agent/sample/threads.h"

/* Its argument says whether the node agent is a daemon's. */
worker_main gpu_sample;

#endif
