/* Runs the sampler, and adds its samples to batches as the events of a pseudo-process that stands
 * for the host. Only the node agent's main thread calls these functions. */
#ifndef AGENT_NODE_HOST_SAMPLES_H
#define AGENT_NODE_HOST_SAMPLES_H

#include "agent/drain/ring_set.h"
#include "agent/node/clients.h"

/* All zeroes is stopped. */
struct host_samples {
    struct sampler_threads *sampler;
    Ct__Process process;
};

/* Starting or stopping twice does nothing. `in_daemon` is as in sampler_start(). */
void host_samples_start(struct host_samples *samples, bool in_daemon);
void host_samples_stop(struct host_samples *samples);

/* Tells the sampler whose sockets to sample: those of the commands and the traced processes. */
void host_samples_follow(struct host_samples *samples, const struct clients *clients,
                         const struct ring_set *rings);

/* Call it once for each batch, which borrows from `samples` until it is finished. */
void host_samples_collect(struct host_samples *samples, struct batch_builder *batch);

#endif
