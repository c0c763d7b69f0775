/* Follows an operation from the job's call to NCCL's report of its launch.
 *
 * From version 5, NCCL reports each call, within a group that ends when ncclGroupEnd returns. The
 * launch is reported before that, or later from another thread, or never: broadcasts from 2.29,
 * and symmetric memory before 2.31. So collectives are numbered when they are called, and one that
 * has had no report by its group's end is recorded then. A report that comes later replaces it. */
#ifndef AGENT_PROBE_NCCL_CALLS_H
#define AGENT_PROBE_NCCL_CALLS_H

#include "agent/probe/nccl/interface.h"

/* The call that a report goes back to. */
struct nccl_origin {
    enum {
        ORIGIN_UNKNOWN,
        ORIGIN_CALL,
        ORIGIN_CAPTURE,
    } kind;
    int64_t number;
};

/* These five come from the calling thread, in this order. */
void nccl_calls_begin_group(void);
struct nccl_origin nccl_calls_add_collective(uint64_t context, const struct nccl_coll_api *call);
struct nccl_origin nccl_calls_add_message(uint64_t context, const struct nccl_p2p_api *call);
void nccl_calls_submit_group(void);
void nccl_calls_end_group(void);

void nccl_calls_report_launch(void);

/* These return the FIELD_OPERATION, or 0. A collective without a method is on copy engines, and is
 * a launch of its own. */
int64_t nccl_calls_report_collective(uint64_t context, struct nccl_origin origin,
                                     const struct nccl_coll *coll, const struct nccl_method *method,
                                     bool is_symmetric);
int64_t nccl_calls_report_message(uint64_t context, struct nccl_origin origin,
                                  const struct nccl_p2p *p2p);

#endif
