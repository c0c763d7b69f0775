/* One pretended node agent, on a connection and a thread of its own. It greets, uploads, pings with
 * its own clock, keeps each batch until its receipt, and resumes as the real one does. */
#ifndef BENCH_FLEET_NODE_H
#define BENCH_FLEET_NODE_H

#include "bench/fleet/job.h"
#include "proto/contact.h"

/* What all nodes share. */
struct fleet {
    struct fleet_job job;
    struct contact contact;
    int64_t cut_every;   /* every so many nodes drop their connection once; 0 for none */
    int64_t deadline_ns; /* after which a node gives up */
    bool hurries;        /* the job lies in the past, and its batches are sent without a pause */
    bool discards; /* the server answers only an empty message, which follows the last batch */
};

struct fleet_tally {
    int64_t events, batches, bytes, pings, resumptions;
    int64_t slowest_receipt_ns;
};

struct fleet_node;

/* NULL when out of memory. */
struct fleet_node *fleet_node_create(const struct fleet *fleet, int64_t number);
void fleet_node_destroy(struct fleet_node *node);

/* Connects, and in a hurry makes all batches. */
int fleet_node_prepare(struct fleet_node *node, struct error *err);

/* Returns once the collector has acknowledged the last batch. */
int fleet_node_run(struct fleet_node *node, struct error *err);

void fleet_node_add_tally(const struct fleet_node *node, struct fleet_tally *sum);

#endif
