/* Samples the byte and error counters of the network ports that are up at the start, from sysfs.
 * CLUSTERTRACE_SYSFS names another place than /sys, such as a container's mount of its host's. */
#ifndef AGENT_SAMPLE_NETWORK_H
#define AGENT_SAMPLE_NETWORK_H

#include "agent/sample/threads.h"

worker_main ports_sample_ethernet;

/* RoCE ports too, whose RDMA traffic the Ethernet counters do not see. */
worker_main ports_sample_infiniband;

#endif
