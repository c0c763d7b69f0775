/* Finds the communication operations in another tool's trace. What is known about one is often
 * spread over its kernel, the call that launched that, and the ranges around the call. This module
 * gathers it, so that merge/repair can pair the operations of different ranks. */
#ifndef MERGE_READ_IMPORT_COMM_OPS_H
#define MERGE_READ_IMPORT_COMM_OPS_H

#include "merge/match/match.h"

struct import;
struct import_source;

/* What an event says about a communication operation. Start from COMM_ATTRS_NONE. */
struct comm_attrs {
    enum op op;
    bool is_own;         /* the event is the operation itself, not a range around its launch */
    bool bytes_are_part; /* for an all-gather, `bytes` is one rank's part */
    bool is_batch;       /* it is several sends and receives, so its kernel is no all-to-all */
    bool end_is_unseen;  /* the slice is only the call that began it */
    bool names_stranger; /* no member of the group has named_peer as its rank in the job */
    bool pairs_by_ends;  /* nothing but ending together shows that it has partners */
    int64_t bytes, seq;  /* -1 if unknown */
    int64_t moved_bytes; /* of an all-to-all: what this rank exchanges with others; or -1 */
    uint32_t series, function; /* as in struct comm_kernel, or 0 */
    uint32_t group_name;       /* a name id, or 0 */
    uint64_t group;            /* an id that all its ranks agree on, or 0 */
    uint64_t handle;           /* if there is none: what tells this rank's groups apart */
    int32_t group_size;        /* or 0 */
    int32_t self, peer;        /* ranks in the group, or -1 */
    int32_t named_peer; /* the peer by an argument, as a rank of the job or of the group; or -1 */
    int32_t tag;
};

#define COMM_ATTRS_NONE   \
    ((struct comm_attrs){ \
        .bytes = -1, .seq = -1, .moved_bytes = -1, .self = -1, .peer = -1, .named_peer = -1})

/* These return a `group`: that of all ranks, and that for a key which all members agree on. */
uint64_t comm_world(enum library library);
uint64_t comm_group(enum library library, uint64_t key);

/* Returns the operation in a name such as MPI_Iallreduce, nccl:_all_gather_base or
 * ncclKernel_SendRecv, or OP_NONE. */
enum op comm_op_in(const char *name);

/* Sets the operation, is_batch and the peers from the name of a range, such as "nccl:send 0->1" or
 * "nccl:recv 1<-0". Returns whether it names an operation or a batch. */
bool comm_parse_range(struct comm_attrs *attrs, const char *name);

/* Returns the size of a type such as Float, c10::BFloat16, long int or float32, or 0. */
int comm_type_bytes(const char *type);

/* Returns `factor` times the numbers in a shape such as "[256, 10]". It returns -1 if the factor is
 * not positive or the product is absurd. */
int64_t comm_shape_bytes(const char *text, size_t size, int64_t factor);

/* One rank's part in a collective, or one end of a message. */
struct comm_op {
    struct comm_attrs attrs;
    int64_t start_ns, end_ns; /* including the source's base_ns */
    int64_t launch_ns;        /* when it was launched, without base_ns; or UNKNOWN */
    int64_t step;             /* or -1 */
    int64_t event_at;         /* the offset of its event in import->staged */
    int64_t number;           /* set by pairing, to the same as its partners'; or -1 */
    uint64_t launch;          /* a key made from its correlation id, or 0 */
    uint32_t thread;          /* the thread that launched it, once that is found */
    uint32_t process;
    int32_t device;
    enum library library;
    int32_t src, dst; /* set by pairing: ranks of the job */
};

/* One process's operations on one device and group, or its messages with one peer and tag. The
 * other ranks have their counterparts in the same order. */
struct comm_list {
    struct comm_op first;
    int64_t at; /* their offset in import->staged, where they are sorted by start */
    size_t count;
};

/* A range that describes the launches inside it: their operation, or their step. */
struct comm_hint {
    struct comm_attrs attrs;
    int64_t start_ns, end_ns, step;
    uint32_t thread;
    bool has_kernel; /* an NCCL kernel was launched inside it, or has taken it into its batch */
};

/* Returns a kernel's operation, of which nothing is known yet but its place and times. */
struct comm_op comm_op_of_kernel(const struct event *kernel, int64_t event_at);

/* Sets what a kernel's name says about it. That is the last resort, since one NCCL kernel serves
 * several operations. */
void comm_attrs_from_name(struct comm_attrs *attrs, struct trace *trace, uint32_t name);

/* Must see every slice. This and the next two functions return false when out of memory. */
bool comm_ops_take(struct import *import, const struct event *event, const struct comm_attrs *attrs,
                   int64_t event_at);

/* Completes the source's operations from their launches and the ranges around those. A kernel that
 * carries a batch of messages becomes one operation for each. */
bool comm_ops_complete(struct import *import);

/* Stages the operations, and adds their lists to the import. */
bool comm_ops_stage(struct import *import);

/* Changes the base_ns of a finished source, and shifts its operations to match. */
void comm_ops_rebase(struct import *import, struct import_source *source, int64_t base_ns);

#endif
