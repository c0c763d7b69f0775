/* Samples the byte and error counters of the network ports that are up at the start, from sysfs. */
#ifndef AGENT_SAMPLE_PORTS_H
#define AGENT_SAMPLE_PORTS_H

#include "agent/sample/crew.h"

worker_main ports_sample_ethernet;

/* RoCE ports too, whose RDMA traffic the Ethernet counters do not see. */
worker_main ports_sample_infiniband;

#endif
