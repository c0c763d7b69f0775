/* The communication in other tools' traces. What is known of one operation is often spread over its
 * kernel, the call that launched it and the ranges around that call, and is gathered here. */
#ifndef MERGE_READ_IMPORT_COMM_OPS_H
#define MERGE_READ_IMPORT_COMM_OPS_H

#include "merge/match/match.h"

struct import;
struct source;

/* Start from COMM_ATTRIBUTES_NONE. */
struct comm_attributes {
    enum op op;
    bool is_own;         /* the event is the operation, not a range around its launch */
    bool bytes_are_part; /* of an all-gather: one rank's */
    bool is_batch;       /* of several messages, so that its kernel is no all-to-all */
    bool end_is_unseen;  /* its slice is only the call that began it */
    int64_t bytes, seq;  /* -1 if unknown */
    uint64_t group;      /* the same on all its ranks; or 0 */
    uint64_t handle;     /* without that, what tells this rank's groups apart */
    int32_t group_size;  /* or 0 */
    int32_t self, peer;  /* ranks in the group, or -1 */
    int32_t tag;
};

#define COMM_ATTRIBUTES_NONE \
    ((struct comm_attributes){.bytes = -1, .seq = -1, .self = -1, .peer = -1})

/* The `group` of all ranks, and that of any other by a key that is the same on all its ranks. */
uint64_t comm_attributes_world(enum library library);
uint64_t comm_attributes_group(enum library library, uint64_t key);

/* By a name such as MPI_Iallreduce, nccl:_all_gather_base or ncclKernel_SendRecv; or OP_NONE. */
enum op comm_attributes_op_in(const char *name);

/* Reads the peers of "nccl:send 0->1" and "nccl:recv 1<-0". */
void comm_attributes_take_peers(struct comm_attributes *facts, const char *name);

/* The bytes of an element such as Float, c10::BFloat16, long int or float32; or 0. */
int comm_attributes_element_bytes(const char *type);

/* The product of the numbers in text such as "[256, 10]", times `factor`; or -1. */
int64_t comm_attributes_product(const char *text, size_t size, int64_t factor);

struct operation {
    struct comm_attributes facts;
    int64_t start_ns, end_ns; /* with the source's base */
    int64_t launch_ns;        /* without it; or UNKNOWN */
    int64_t step;             /* or -1 */
    int64_t event_at;         /* where its event is staged */
    int64_t number;           /* from pairing: shared with its partners; or -1 */
    uint64_t launch;          /* a key made of its correlation id, or 0 */
    uint32_t place;           /* its launch's, once that is found */
    uint32_t worker;
    int32_t device;
    enum library library;
    int32_t src, dst; /* from pairing: ranks of the job */
};

/* The operations of one worker that come in the same order on the other ranks. */
struct series {
    struct operation first;
    int64_t at; /* where they are staged, in the order of their starts */
    size_t count;
};

/* A range that says something of the launches inside it. */
struct hint {
    struct comm_attributes facts;
    int64_t start_ns, end_ns, step;
    uint32_t place;
};

/* Of the source being read. All zeroes is empty. */
struct operations {
    ARRAY(struct operation) all;
    ARRAY(struct hint) hints, steps;
};

void operations_free(struct operations *operations);
void operations_clear(struct operations *operations);

/* Takes every slice. These return false when out of memory. */
bool operations_take(struct operations *operations, struct trace *trace, const struct event *event,
                     const struct comm_attributes *facts, int64_t event_at);

/* Completes the source's operations, stages them and adds their series. */
bool operations_finish(struct import *import);

/* Gives a finished source another base, and moves its operations with it. */
void operations_rebase(struct import *import, struct source *source, int64_t base_ns);

#endif
