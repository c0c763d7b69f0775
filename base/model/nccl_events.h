/* The events of CATEGORY_NCCL that the probe stores, and that a store's reader puts together.
 *
 * An operation is a slice NCCL_ENQUEUE with FIELD_ENQUEUED. Its FIELD_OPERATION is its launch above
 * its place in that. A graph's replay also has FIELD_TAG, and FIELD_SEQ counts each tag apart.
 * FIELD_SLACK_NS is SLACK_UNKNOWN unless NCCL is expected to report its channels. FIELD_CONTEXT
 * tells apart a process's communicators, which may share a FIELD_GROUP. */
#ifndef BASE_MODEL_NCCL_EVENTS_H
#define BASE_MODEL_NCCL_EVENTS_H

#include "base/model/fields.h"

/* Without FIELD_OPERATION, it is the time in ncclGroupEnd, which matters only if it never ends. */
#define NCCL_ENQUEUE "enqueue"

/* Marks. */
#define NCCL_CREATED "communicator"
#define NCCL_DESTROYED "communicator destroyed"
#define NCCL_TIMED "channels timed"        /* follows NCCL_CREATED */
#define NCCL_FIRST_CAPTURE "first capture" /* of a communicator's calls into a graph */
#define NCCL_CAPTURED "captured" /* a call went into a graph; like an enqueue without FIELD_SEQ */

/* These slices add to the operation with their FIELD_OPERATION, and have no FIELD_OP. */
#define NCCL_RUNNING "running" /* some channel works on it */
#define NCCL_POSTED "posted"   /* the proxy has it, and nothing shows that the GPU has begun */
#define NCCL_MOVING "moving"   /* from the first such sign to the proxy's end, for FIELD_CALL_NS */
#define NCCL_AMENDED "amended" /* it gets FIELD_CANCELLED, or a new FIELD_SEQ and FIELD_TAG */

/* In FIELD_TAG of NCCL_POSTED and NCCL_MOVING. */
enum nccl_proxy_flag {
    PROXY_AWAITS_GPU = 1, /* it has a step to send, or one has arrived */
    PROXY_SENDS = 2,
    PROXY_RECEIVES = 4,
};

/* A reader gives an enqueue one of these in FIELD_CALLS if its proxy never came to an end. */
enum nccl_open_proxy {
    PROXY_ONLY_POSTED = 0,
    PROXY_HAS_BEGUN = 1,
};

#define OPERATION_PLACE_BITS 16

/* A launch is its kernel's correlation id, or where that is unknown a count in this range. */
#define LAUNCH_FIRST_COUNTED (INT64_C(1) << 32)
#define LAUNCHES_COUNTED (INT64_C(1) << 35)

static inline int64_t launch_of_correlation(int64_t correlation)
{
    if (correlation < LAUNCH_FIRST_COUNTED)
        return correlation;
    return (int64_t)((uint64_t)correlation + LAUNCHES_COUNTED);
}

static inline int64_t launch_of_operation(int64_t operation)
{
    return operation >> OPERATION_PLACE_BITS;
}

static inline bool launch_is_counted(int64_t launch)
{
    return launch >= LAUNCH_FIRST_COUNTED && launch < LAUNCH_FIRST_COUNTED + LAUNCHES_COUNTED;
}

#endif
