/* The events of CATEGORY_NCCL that the probe writes, and that the store's reader assembles into
 * operations.
 *
 * Each operation is a slice named NCCL_ENQUEUE, with FIELD_ENQUEUED and these fields:
 *
 *   FIELD_OPERATION  the launch's number in the high bits, and the index in the launch below
 *   FIELD_TAG        only for a graph replay; FIELD_SEQ then counts each tag separately
 *   FIELD_SLACK_NS   SLACK_UNKNOWN, unless NCCL is expected to report the channels' times
 *   FIELD_CONTEXT    tells apart a process's communicators, which may share a FIELD_GROUP */
#ifndef BASE_MODEL_NCCL_EVENTS_H
#define BASE_MODEL_NCCL_EVENTS_H

#include "base/model/fields.h"

/* Without FIELD_OPERATION, this slice is the time in ncclGroupEnd, which matters only if it
 * hangs. */
#define NCCL_ENQUEUE "enqueue"

/* Marks. */
#define NCCL_CREATED "communicator"
#define NCCL_DESTROYED "communicator destroyed"
#define NCCL_TIMED "channels timed"        /* follows NCCL_CREATED */
#define NCCL_FIRST_CAPTURE "first capture" /* a communicator's first capture into a graph */
#define NCCL_CAPTURED "captured"           /* a call captured into a graph; no FIELD_SEQ */

/* These slices have no FIELD_OP. They describe the operation with the same FIELD_OPERATION. */
#define NCCL_RUNNING "running" /* at least one channel works on it */
#define NCCL_POSTED "posted"   /* the proxy has it, but the GPU has not been seen to start */
#define NCCL_MOVING "moving"   /* from the GPU's start to the proxy's end (FIELD_CALL_NS) */
#define NCCL_AMENDED "amended" /* a correction: FIELD_CANCELLED, or a new seq and tag */

/* Bits in the FIELD_TAG of NCCL_POSTED and NCCL_MOVING. */
enum nccl_proxy_flag {
    PROXY_AWAITS_GPU = 1, /* the proxy has a step to send, or has received one */
    PROXY_SENDS = 2,
    PROXY_RECEIVES = 4,
};

/* If an operation's proxy never finished, the reader puts one of these in the enqueue's
 * FIELD_CALLS. */
enum nccl_open_proxy {
    PROXY_ONLY_POSTED = 0,
    PROXY_HAS_BEGUN = 1,
};

/* The low bits of FIELD_OPERATION, which hold the operation's index in its launch. */
#define OPERATION_PLACE_BITS 16

/* A launch's number is its kernel's correlation id. If that is unknown, the probe counts in this
 * range instead, which the correlation ids skip. */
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
