/* Tells each large network send for how long its receiver had not begun the operation, as
 * FIELD_WAIT_NS. A socket takes steps before that, and they then wait in it. */
#ifndef MERGE_READ_GPU_NCCL_RECEIVERS_H
#define MERGE_READ_GPU_NCCL_RECEIVERS_H

#include "merge/sort/sorter.h"
#include "merge/trace.h"

struct nccl_receivers;

/* NULL when out of memory. */
struct nccl_receivers *nccl_receivers_create(const struct sort_budget *budget, int percent);
void nccl_receivers_destroy(struct nccl_receivers *receivers);

/* Must see every send before anything is added. */
void nccl_receivers_expect(struct nccl_receivers *receivers, const struct event *send);

/* The run's member could not receive before this time. It needs both its kernel and its proxy. */
int nccl_receivers_add_start(struct nccl_receivers *receivers, const struct event *run,
                             int64_t start_ns, struct error *err);

/* `run` is the sender's. Returns 1 if the send is kept until the finish, else 0 or an error. */
int nccl_receivers_add_send(struct nccl_receivers *receivers, const struct event *run,
                            const struct event *send, struct error *err);

int nccl_receivers_finish(struct nccl_receivers *receivers, const struct event_sink *sink,
                          struct error *err);

#endif
