/* Puts the node's samples into batches, as the rows of one process that stands for the host. */
#ifndef AGENT_NODE_HOST_SAMPLES_H
#define AGENT_NODE_HOST_SAMPLES_H

#include "agent/drain/batch_builder.h"

/* All zeroes is stopped. */
struct host_samples {
    struct sampler_threads *sampler;
    Ct__Process process;
};

/* Both do nothing if it is so already. */
void host_samples_start(struct host_samples *samples, bool in_daemon);
void host_samples_stop(struct host_samples *samples);

/* Once for each draft, which borrows from `samples` until it is finished. */
void host_samples_collect(struct host_samples *samples, struct batch_builder *batch);

#endif
