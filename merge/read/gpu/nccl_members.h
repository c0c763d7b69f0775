/* Works out which job ranks are in each NCCL communicator.
 *
 * NCCL gives the same id to all communicators that are shrunk from one parent. Those that also have
 * the same size are told apart here, by when they were created and by the order of their ranks. If
 * any doubt remains, each member gets a group of its own, so that nothing is matched or blamed
 * wrongly. */
#ifndef MERGE_READ_GPU_NCCL_MEMBERS_H
#define MERGE_READ_GPU_NCCL_MEMBERS_H

#include "merge/trace.h"

/* Set `trace`; the rest starts as zeroes. */
struct nccl_members {
    struct trace *trace;
    ARRAY(struct comm_member) all;
    struct map by_identity; /* their indexes plus one; after nccl_members_settle(), their groups */
    struct map ranks;       /* job ranks plus one, by group and rank in the group */
    struct map sizes;       /* the highest rank seen plus one, by group */
};

void nccl_members_free(struct nccl_members *members);

/* The first must see each enqueue, and then the second divides the groups. Both return false when
 * out of memory. */
bool nccl_members_learn(struct nccl_members *members, const struct event *event);
bool nccl_members_settle(struct nccl_members *members);

/* After that, the first gives an enqueue its true group. The second gives an operation or a network
 * send its peers as job ranks, and its size over all ranks. */
void nccl_members_regroup(const struct nccl_members *members, struct event *event);
void nccl_members_complete(const struct nccl_members *members, struct event *event);

#endif
