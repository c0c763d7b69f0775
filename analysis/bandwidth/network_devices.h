/* Finds which network devices carried the job's traffic, and writes the table `network_devices`.
 *
 * TCP is counted for the job's own sockets. An RDMA port's counters cover the whole host and name
 * no peer, so a port counts only while a rank of its host is in a collective, and belongs to no
 * link.
 *
 * It also fills in the report's `unused_paths`, so it must come before the findings. */
#ifndef ANALYSIS_BANDWIDTH_NETWORK_DEVICES_H
#define ANALYSIS_BANDWIDTH_NETWORK_DEVICES_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

extern const struct analysis network_devices_analysis;

void network_devices_add_text(const struct json_value *result, struct buffer *out);

#endif
