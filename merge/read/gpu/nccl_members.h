/* Who is in each of NCCL's communicators.
 *
 * NCCL gives one id to all communicators that are shrunk from one parent. Those of one size are
 * told apart here, by when they were made and by the order of their ranks. If that leaves a doubt,
 * each member gets a group of its own, so that nothing is matched or blamed wrongly. */
#ifndef MERGE_READ_GPU_NCCL_MEMBERS_H
#define MERGE_READ_GPU_NCCL_MEMBERS_H

#include "merge/trace.h"

/* All zeroes is empty. */
struct nccl_members {
    ARRAY(struct nccl_member) all;
    struct map by_identity; /* their positions plus one, and once settled their groups */
    struct map ranks;       /* job ranks plus one, by group and rank in it */
    struct map sizes;       /* one more than the highest rank seen, by group */
};

void nccl_members_free(struct nccl_members *members);

/* Takes an event of a member's own. These two return false when out of memory. */
bool nccl_members_learn(struct nccl_members *members, const struct trace *trace,
                        const struct event *event);
bool nccl_members_settle(struct nccl_members *members, struct trace *trace);

/* After that, the first gives such an event its true group. The second gives an operation or a
 * network send its ranks of the job and its whole size. */
void nccl_members_regroup(const struct nccl_members *members, const struct trace *trace,
                          struct event *event);
void nccl_members_complete(const struct nccl_members *members, struct event *event);

#endif
