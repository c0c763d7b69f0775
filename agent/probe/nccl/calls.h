/* Follows an NCCL operation from the job's API call to NCCL's report of its launch. Thread-safe.
 *
 * From version 5 of the plugin interface, NCCL reports each API call, as part of a group that ends
 * when ncclGroupEnd returns. The launch may be reported before the group ends, later from another
 * thread, or never. It never is for broadcasts from NCCL 2.29 on, or for symmetric memory before
 * 2.31. So a collective is numbered at its API call, and is recorded at the group's end if no
 * launch has been reported by then. A later report replaces that record. */
#ifndef AGENT_PROBE_NCCL_CALLS_H
#define AGENT_PROBE_NCCL_CALLS_H

#include "agent/probe/nccl/interface.h"

/* Identifies the API call that a reported operation came from: an ordinary call, or one that was
 * captured into a CUDA graph. */
struct nccl_origin {
    enum {
        ORIGIN_UNKNOWN,
        ORIGIN_CALL,
        ORIGIN_CAPTURE,
    } kind;
    int64_t number;
};

/* The thread that calls NCCL makes these five calls, in this order. */
void nccl_calls_begin_group(void);
struct nccl_origin nccl_calls_add_collective(uint64_t context, const struct nccl_coll_api *call);
struct nccl_origin nccl_calls_add_message(uint64_t context, const struct nccl_p2p_api *call);
void nccl_calls_submit_group(void);
void nccl_calls_end_group(void);

/* NCCL has launched a kernel, and will report its operations next. */
void nccl_calls_report_launch(void);

/* These record an operation of that launch, and return its FIELD_OPERATION, or 0. `method` is NULL
 * for a collective that runs on copy engines, which counts as a launch of its own. */
int64_t nccl_calls_report_collective(uint64_t context, struct nccl_origin origin,
                                     const struct nccl_coll *coll, const struct nccl_method *method,
                                     bool is_symmetric);
int64_t nccl_calls_report_message(uint64_t context, struct nccl_origin origin,
                                  const struct nccl_p2p *p2p);

#endif
