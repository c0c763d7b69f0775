/* Samples the host's CPU load and memory, from /proc. */
#ifndef AGENT_SAMPLE_HOST_H
#define AGENT_SAMPLE_HOST_H

#include "agent/sample/threads.h"

worker_main host_sample;

#endif
