/* NCCL's profiler plugin interface, for which NCCL installs no header. Only the members that the
 * probe reads are named. The asserted sizes and offsets are those of NCCL's own declarations.
 * Interface version 2 came with NCCL 2.24, 3 with 2.26, 4 with 2.27, 5 with 2.28, 6 with 2.29 and 7
 * with 2.31.
 *
 * "Step" is NCCL's word here: one chunk of data that its proxy thread sends or receives over the
 * network. It has nothing to do with a training step. */
#ifndef AGENT_PROBE_NCCL_INTERFACE_H
#define AGENT_PROBE_NCCL_INTERFACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An event's type, which is also its bit in the mask of the events that the plugin wants. */
enum nccl_type {
    NCCL_GROUP = 1,
    NCCL_COLL = 2,
    NCCL_P2P = 4,
    NCCL_PROXY_OP = 8,
    NCCL_PROXY_STEP = 16,
    NCCL_KERNEL_CHANNEL = 64,

    /* From version 5, NCCL reports these too, as the parents of the events above. */
    NCCL_GROUP_API = 256,
    NCCL_COLL_API = 512,
    NCCL_P2P_API = 1024,

    NCCL_COPY_ENGINE_COLL = 4096, /* from version 6 */
};

enum nccl_state {
    NCCL_STEP_SEND_WAIT = 9,       /* the network has taken the chunk */
    NCCL_STEP_RECV_GPU_WAIT = 12,  /* the chunk has arrived, and waits for the GPU to read it */
    NCCL_STEP_SEND_PEER_WAIT = 20, /* the GPU has written the chunk */
    NCCL_CHANNEL_STOP = 22,

    /* The thread has entered ncclGroupEnd, or the same part of a call outside a group. */
    NCCL_GROUP_END_ENTERED = 24,
};

/* The first member of a state's argument: a step's size, or a channel's time. */
union nccl_state_argument {
    size_t bytes;
    uint64_t gpu_ns;
};

/* The descriptor of a copy-engine collective begins with the same members. */
struct nccl_coll {
    uint64_t seq;
    const char *function;
    const void *buffers[2];
    size_t count;
    int root;
    const char *datatype;
};

struct nccl_method {
    uint8_t channels, warps;
    const char *algorithm, *protocol;
};

struct nccl_p2p {
    const char *function;
    const void *buffer;
    const char *datatype;
    size_t count;
    int peer;
};

struct nccl_coll_api {
    const char *function;
    size_t count;
    const char *datatype;
    int root;
    const void *stream;
    bool is_captured;
};

struct nccl_p2p_api {
    const char *function;
    size_t count;
    const char *datatype;
    const void *stream;
    bool is_captured;
};

struct nccl_proxy_op {
    int pid;
    uint8_t channel;
    int peer, steps, chunk_bytes, is_send;
};

/* The event descriptor of versions 2 and 3. */
struct nccl_event_v2 {
    uint8_t type;
    void *parent;
    int rank;
    const char *communicator_name;
    uint64_t communicator;
    union {
        struct {
            struct nccl_coll coll;
            union {
                struct {
                    size_t traffic_bytes;
                    struct nccl_method method_v2;
                };
                struct nccl_method method_v3;
            };
        };
        struct nccl_p2p p2p;
    };
};

/* The event descriptor of versions 4 to 7, each of which only appends members. In version 4 the
 * type is one byte, and the struct ends before `group_v5`. In 5 and 6 it ends after `group_v5`. */
struct nccl_event_v4 {
    union {
        uint8_t type_v4;
        uint64_t type_v5;
    };
    void *parent;
    int rank;
    union {
        struct {
            struct nccl_coll coll;
            struct nccl_method method;
            void *group_v5;
            const char *kernel_v7;
            bool is_symmetric_v7;
        };
        struct nccl_p2p p2p;
        struct nccl_coll_api coll_api;
        struct nccl_p2p_api p2p_api;
        struct nccl_proxy_op proxy_op;
        int step;
        struct {
            uint8_t channel;
            uint64_t gpu_ns;
        } kernel_channel;
    };
};

/* Every version has these six members. Only the parameters of `init` and the descriptor differ. */
#define NCCL_PLUGIN_TYPE(event_type, ...)                                                \
    struct {                                                                             \
        const char *name;                                                                \
        int (*init)(void **context, __VA_ARGS__);                                        \
        int (*start_event)(void *context, void **handle, const event_type *event);       \
        int (*stop_event)(void *handle);                                                 \
        int (*record_state)(void *handle, int state, const union nccl_state_argument *); \
        int (*finalize)(void *context);                                                  \
    }

typedef NCCL_PLUGIN_TYPE(struct nccl_event_v2, int *mask) nccl_plugin_v2;
typedef NCCL_PLUGIN_TYPE(struct nccl_event_v4, int *mask, const char *name, uint64_t id, int nodes,
                         int ranks, int rank, void *logger) nccl_plugin_v4;
typedef NCCL_PLUGIN_TYPE(struct nccl_event_v4, uint64_t id, int *mask, const char *name, int nodes,
                         int ranks, int rank, void *logger) nccl_plugin_v5;

#define NCCL_AT(version, member, offset) \
    _Static_assert(offsetof(struct nccl_event_##version, member) == (offset), #member)

_Static_assert(sizeof(nccl_plugin_v5) == 48, "the plugin");
_Static_assert(sizeof(struct nccl_event_v2) == 128, "version 2");
_Static_assert(offsetof(struct nccl_event_v2, method_v3) + sizeof(struct nccl_method) == 120,
               "version 3");
NCCL_AT(v4, group_v5, 104);
NCCL_AT(v4, is_symmetric_v7, 120);

NCCL_AT(v2, rank, 16);
NCCL_AT(v2, communicator, 32);
NCCL_AT(v2, coll.seq, 40);
NCCL_AT(v2, coll.function, 48);
NCCL_AT(v2, coll.count, 72);
NCCL_AT(v2, coll.root, 80);
NCCL_AT(v2, coll.datatype, 88);
NCCL_AT(v2, method_v2.algorithm, 112);
NCCL_AT(v2, method_v2.protocol, 120);
NCCL_AT(v2, method_v3.algorithm, 104);
NCCL_AT(v2, method_v3.protocol, 112);
NCCL_AT(v2, p2p.function, 40);
NCCL_AT(v2, p2p.datatype, 56);
NCCL_AT(v2, p2p.count, 64);
NCCL_AT(v2, p2p.peer, 72);

NCCL_AT(v4, parent, 8);
NCCL_AT(v4, rank, 16);
NCCL_AT(v4, coll.seq, 24);
NCCL_AT(v4, coll.function, 32);
NCCL_AT(v4, coll.count, 56);
NCCL_AT(v4, coll.root, 64);
NCCL_AT(v4, coll.datatype, 72);
NCCL_AT(v4, method.algorithm, 88);
NCCL_AT(v4, method.protocol, 96);
NCCL_AT(v4, p2p.function, 24);
NCCL_AT(v4, p2p.datatype, 40);
NCCL_AT(v4, p2p.count, 48);
NCCL_AT(v4, p2p.peer, 56);
NCCL_AT(v4, coll_api.function, 24);
NCCL_AT(v4, coll_api.count, 32);
NCCL_AT(v4, coll_api.datatype, 40);
NCCL_AT(v4, coll_api.root, 48);
NCCL_AT(v4, coll_api.is_captured, 64);
NCCL_AT(v4, p2p_api.is_captured, 56);
NCCL_AT(v4, step, 24);
NCCL_AT(v4, proxy_op.pid, 24);
NCCL_AT(v4, proxy_op.channel, 28);
NCCL_AT(v4, proxy_op.peer, 32);
NCCL_AT(v4, proxy_op.steps, 36);
NCCL_AT(v4, proxy_op.chunk_bytes, 40);
NCCL_AT(v4, proxy_op.is_send, 44);
NCCL_AT(v4, kernel_channel.gpu_ns, 32);

#endif
