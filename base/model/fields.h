/* The vocabulary of events, shared by the ring, the store and the timeline: their categories,
 * operations and optional fields.
 *
 * Rings and stores identify each by its position in its table, so only ever append rows.
 *
 * Each of the first 63 fields has one bit in fields.present, which keeps the hot paths short. Any
 * number of extended fields may follow them. Those share the last bit, FIELD_EXTENDED, and cost
 * nothing in an event that has none. The fields_*() functions and FIELDS_EACH() handle both kinds,
 * whereas FIELD_BIT() and masks cover only the first 63. */
#ifndef BASE_MODEL_FIELDS_H
#define BASE_MODEL_FIELDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* X(identifier, name in the timeline) */
#define CATEGORY_TABLE(X)                         \
    X(USER_ANNOTATION, "user_annotation")         \
    X(MPI, "mpi")                                 \
    X(REMOTE_FETCH, "remote_fetch")               \
    X(KERNEL, "kernel")                           \
    X(GPU_MEMCPY, "gpu_memcpy")                   \
    X(GPU_MEMSET, "gpu_memset")                   \
    X(CUDA_RUNTIME, "cuda_runtime")               \
    X(CUDA_DRIVER, "cuda_driver")                 \
    X(NCCL, "nccl")                               \
    X(CUDA_SYNC, "cuda_sync")                     \
    X(GPU_MEMORY, "gpu_memory")                   \
    X(OVERHEAD, "overhead")                       \
    X(SAMPLE, "sample")                           \
    X(CPU_OP, "cpu_op")                           \
    X(PYTHON_FUNCTION, "python_function")         \
    X(GPU_USER_ANNOTATION, "gpu_user_annotation") \
    X(HOROVOD, "horovod")                         \
    X(TRACER, "clustertrace")                     \
    X(PYTHON_SAMPLE, "python_sample")             \
    X(PYTHON_STACK, "python_stack")

enum category {
#define X(id, name) CATEGORY_##id,
    CATEGORY_TABLE(X)
#undef X
    CATEGORY_COUNT
};

enum op_family {
    FAMILY_NONE,
    FAMILY_MESSAGE,
    FAMILY_ONE_SIDED,
    FAMILY_COLLECTIVE,
};

/* X(identifier, name in reports and the timeline, family) */
#define OP_TABLE(X)                                         \
    X(NONE, "none", NONE)                                   \
    X(SEND, "send", MESSAGE)                                \
    X(RECV, "recv", MESSAGE)                                \
    X(PROBE, "probe", NONE)                                 \
    X(GET, "get", ONE_SIDED)                                \
    X(PUT, "put", ONE_SIDED)                                \
    X(BARRIER, "barrier", COLLECTIVE)                       \
    X(BROADCAST, "broadcast", COLLECTIVE)                   \
    X(REDUCE, "reduce", COLLECTIVE)                         \
    X(ALLREDUCE, "allreduce", COLLECTIVE)                   \
    X(GATHER, "gather", COLLECTIVE)                         \
    X(SCATTER, "scatter", COLLECTIVE)                       \
    X(ALLGATHER, "allgather", COLLECTIVE)                   \
    X(ALLTOALL, "alltoall", COLLECTIVE)                     \
    X(REDUCE_SCATTER, "reduce_scatter", COLLECTIVE)         \
    X(SCAN, "scan", COLLECTIVE)                             \
    X(EXSCAN, "exscan", COLLECTIVE)                         \
    X(NEIGHBOR_ALLGATHER, "neighbor_allgather", COLLECTIVE) \
    X(NEIGHBOR_ALLTOALL, "neighbor_alltoall", COLLECTIVE)   \
    X(FENCE, "fence", COLLECTIVE)                           \
    X(MIGRATE, "migrate", NONE)                             \
    X(FAULT, "fault", NONE)                                 \
    X(NETWORK, "network", NONE)                             \
    X(UNLOCK, "unlock", NONE)                               \
    X(COLLECTIVE, "collective", COLLECTIVE)                 \
    X(WAIT, "wait", NONE)

enum op {
#define X(id, name, family) OP_##id,
    OP_TABLE(X)
#undef X
    OP_COUNT
};

/* How a field's 64-bit value is interpreted. */
enum field_type {
    TYPE_INT,
    TYPE_FLAG,   /* present means true */
    TYPE_ID,     /* written as hexadecimal text, since JSON numbers hold only 53 bits */
    TYPE_NAME,   /* an id in the string table that goes with the event */
    TYPE_REAL,   /* the bits of a double */
    TYPE_TRIPLE, /* see field_triple() */
    TYPE_OP,     /* enum op */
    TYPE_ARGS,   /* further arguments as JSON: their position in the trace's texts */
};

/* X(identifier, key in the timeline's args, type). The manual's page on the timeline defines
 * each. */
#define FIELD_TABLE(X)                        \
    X(OP, "op", OP)                           \
    X(BYTES, "bytes", INT)                    \
    X(GROUP, "group", ID)                     \
    X(GROUP_SIZE, "group_size", INT)          \
    X(SRC, "src", INT)                        \
    X(DST, "dst", INT)                        \
    X(TAG, "tag", INT)                        \
    X(SEQ, "seq", INT)                        \
    X(ROOT, "root", INT)                      \
    X(NEW_GROUP, "new_group", ID)             \
    X(MEMBERS, "members", NAME)               \
    X(ASYNC, "async", FLAG)                   \
    X(CALL_NS, "call_ns", INT)                \
    X(DONE_NS, "done_ns", INT)                \
    X(SLACK_NS, "slack_ns", INT)              \
    X(CALLS, "calls", INT)                    \
    X(CANCELLED, "cancelled", FLAG)           \
    X(ERROR, "error", INT)                    \
    X(CORRELATION, "correlation", INT)        \
    X(DEVICE, "device", INT)                  \
    X(CONTEXT, "context", INT)                \
    X(STREAM, "stream", INT)                  \
    X(GRID, "grid", TRIPLE)                   \
    X(BLOCK, "block", TRIPLE)                 \
    X(REGISTERS, "registers per thread", INT) \
    X(SHARED_MEMORY, "shared memory", INT)    \
    X(SRC_DEVICE, "src_device", NAME)         \
    X(DST_DEVICE, "dst_device", NAME)         \
    X(DEVICE_UUID, "device_uuid", NAME)       \
    X(THREAD, "thread", INT)                  \
    X(PROCESS, "process", INT)                \
    X(DOMAIN, "domain", NAME)                 \
    X(NVTX_CATEGORY, "category", INT)         \
    X(PAYLOAD, "payload", INT)                \
    X(PAYLOAD_REAL, "payload_real", REAL)     \
    X(UNFINISHED, "unfinished", FLAG)         \
    X(DERIVED, "derived", FLAG)               \
    X(MATCH, "match", INT)                    \
    X(WAIT_NS, "wait_ns", INT)                \
    X(TRANSFER_NS, "transfer_ns", INT)        \
    X(GRAPH, "graph id", INT)                 \
    X(GRAPH_NODE, "graph node id", INT)       \
    X(HOST_MEMORY, "host_memory", NAME)       \
    X(ADDRESS, "address", ID)                 \
    X(OWNER, "owner", NAME)                   \
    X(CAUSE, "cause", NAME)                   \
    X(FAULTS, "faults", INT)                  \
    X(STALLED, "stalled", INT)                \
    X(VALUE, "value", REAL)                   \
    X(GROUP_RANK, "group_rank", INT)          \
    X(PEER, "peer", INT)                      \
    X(ALGORITHM, "algorithm", NAME)           \
    X(PROTOCOL, "protocol", NAME)             \
    X(OPERATION, "operation", INT)            \
    X(ENQUEUED, "enqueued", FLAG)             \
    X(GPU_START_NS, "gpu_start_ns", INT)      \
    X(GPU_NS, "gpu_ns", INT)                  \
    X(CHANNEL, "channel", INT)                \
    X(BUSY_NS, "busy_ns", INT)                \
    X(FUNCTION, "function", NAME)             \
    X(FIRST_CONTACT, "first_contact", FLAG)   \
    X(STEP, "step_number", INT)               \
    X(ARGS, "", ARGS)                         \
    X(EXTENDED, "", INT)                      \
    X(GROUP_NAME, "group_name", NAME)         \
    X(MICROBATCH, "microbatch", INT)          \
    X(MICROBATCHES, "microbatches", INT)      \
    X(SAMPLES, "samples", INT)                \
    X(TOKENS, "tokens", INT)                  \
    X(FORWARD_ONLY, "forward_only", FLAG)     \
    X(MAIN_THREAD, "main_thread", FLAG)       \
    X(SETTINGS, "settings", NAME)             \
    X(BACKGROUND, "background", FLAG)         \
    X(MOVED_BYTES, "moved_bytes", INT)        \
    X(BATCHED, "batched", FLAG)

enum field {
#define X(id, key, type) FIELD_##id,
    FIELD_TABLE(X)
#undef X
    FIELD_COUNT
};

_Static_assert(FIELD_EXTENDED == 63, "new fields go after FIELD_EXTENDED");

#define FIELD_FIRST_EXTENDED (FIELD_EXTENDED + 1)

/* Not for an extended field: the compiler rejects that shift. */
#define FIELD_BIT(field) (UINT64_C(1) << (field))

#define FIELD_BIT_IF_NAME(id, key, type) \
    | (uint64_t)(TYPE_##type == TYPE_NAME && FIELD_##id < FIELD_EXTENDED) << FIELD_##id % 64
#define FIELDS_OF_NAMES (0 FIELD_TABLE(FIELD_BIT_IF_NAME))

/* In rings and batches, FIELD_ARGS is stored as a name too, whose text is the members of a JSON
 * object. */
#define FIELDS_STORED_AS_NAMES (FIELDS_OF_NAMES | FIELD_BIT(FIELD_ARGS))

/* The FIELD_GROUP of MPI_COMM_WORLD has all these low bits set, and no other group's has. */
#define GROUP_WORLD_MASK UINT64_C(0xffff)

/* Only a transfer larger than this says anything about a link's bandwidth. Up to this size, MPI
 * sends eagerly and latency dominates. */
#define LARGE_TRANSFER_BYTES 65536

/* The value of FIELD_SRC_DEVICE or FIELD_DST_DEVICE for host memory. */
#define DEVICE_HOST "host"

/* A value of FIELD_SLACK_NS: the event's end says nothing about when its data arrived. */
#define SLACK_UNKNOWN (-1)

/* An event's optional fields. Setting `present` to 0 empties it: the other members are valid only
 * where `present` says so, and need not be initialised. */
struct fields {
    uint64_t present;
    int64_t value[FIELD_COUNT];
    uint64_t extended[FIELD_COUNT / 64]; /* a bit for each extended field */
};

/* The most that fields_pack() writes. */
#define FIELDS_MAX_WORDS (2 * FIELD_COUNT - FIELD_FIRST_EXTENDED)

/* Visits the fields of a mask in rising order. */
#define FIELD_BITS_EACH(field, mask)                                                \
    for (uint64_t rest_##field = (mask), field;                                     \
         rest_##field && ((field) = (uint64_t)__builtin_ctzll(rest_##field), true); \
         rest_##field &= rest_##field - 1)

/* Visits all the fields that are present, in rising order. */
#define FIELDS_EACH(field, fields)                             \
    for (uint64_t rest_##field = (fields)->present, field = 0; \
         fields_next(fields, &rest_##field, &field);)

/* The same for the extended fields alone. */
#define FIELDS_EACH_EXTENDED(field, fields)                                                \
    for (uint64_t rest_##field = (fields)->present & FIELD_BIT(FIELD_EXTENDED), field = 0; \
         fields_next(fields, &rest_##field, &field);)

/* The slow paths of the functions below, for extended fields. The first returns the next extended
 * field that is present after `field`, or FIELD_COUNT. */
__attribute__((cold)) uint64_t fields_next_extended(const struct fields *fields, uint64_t field);
__attribute__((cold)) void fields_set_extended(struct fields *fields, enum field field,
                                               int64_t value);
__attribute__((cold)) int64_t *fields_pack_extended(const struct fields *fields, int64_t *values);

/* Adds `count` pairs of a field's number and its value, and returns their end. Fields that only a
 * later release knows are skipped. */
__attribute__((cold)) const int64_t *fields_unpack_extended(struct fields *fields, size_t count,
                                                            const int64_t *pairs);

static inline bool field_is_in(enum field field, uint64_t mask)
{
    return field < FIELD_EXTENDED && mask >> field % 64 & 1;
}

static inline bool mask_has_extended(uint64_t present)
{
    return __builtin_expect(present >> FIELD_EXTENDED, 0);
}

/* One step of FIELDS_EACH(). `rest` has the bits of `present` that are still to be visited. */
static inline bool fields_next(const struct fields *fields, uint64_t *rest, uint64_t *field)
{
    if (*rest & ~FIELD_BIT(FIELD_EXTENDED)) {
        *field = (uint64_t)__builtin_ctzll(*rest);
        *rest &= *rest - 1;
        return true;
    }
    return mask_has_extended(*rest) &&
           (*field = fields_next_extended(fields, *field)) < FIELD_COUNT;
}

static inline bool fields_has(const struct fields *fields, enum field field)
{
    if (field < FIELD_FIRST_EXTENDED)
        return fields->present >> field & 1;
    return mask_has_extended(fields->present) && fields->extended[field / 64 - 1] >> field % 64 & 1;
}

static inline int64_t fields_get(const struct fields *fields, enum field field, int64_t otherwise)
{
    /* Deep in a call chain, the analyser no longer looks into fields_has().
     * NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn) */
    return fields_has(fields, field) ? fields->value[field] : otherwise;
}

static inline void fields_set(struct fields *fields, enum field field, int64_t value)
{
    if (field >= FIELD_FIRST_EXTENDED) {
        fields_set_extended(fields, field, value);
        return;
    }
    fields->present |= FIELD_BIT(field % 64);
    fields->value[field] = value;
}

/* Makes this the only field. Much cheaper than clearing the whole struct first. */
static inline void fields_start(struct fields *fields, enum field field, int64_t value)
{
    fields->present = 0;
    fields_set(fields, field, value);
}

static inline void fields_remove(struct fields *fields, enum field field)
{
    if (field < FIELD_FIRST_EXTENDED)
        fields->present &= ~FIELD_BIT(field % 64);
    else if (mask_has_extended(fields->present))
        fields->extended[field / 64 - 1] &= ~FIELD_BIT(field % 64);
}

static inline void fields_set_real(struct fields *fields, enum field field, double value)
{
    fields_set(fields, field,
               (union {
                   double real;
                   int64_t bits;
               }){value}
                   .bits);
}

/* Adds the fields of `more`, which replace any that are already present. */
static inline void fields_merge(struct fields *fields, const struct fields *more)
{
    FIELDS_EACH (field, more)
        fields_set(fields, field, more->value[field]);
}

/* Writes the values of the present fields consecutively, and returns their end. If there are
 * extended fields, their count comes last, followed by the number and value of each. */
static inline int64_t *fields_pack(const struct fields *fields, int64_t *values)
{
    uint64_t present = fields->present;

    FIELD_BITS_EACH (field, present)
        *values++ = fields->value[field];
    return mask_has_extended(present) ? fields_pack_extended(fields, values - 1) : values;
}

/* How many words fields_pack() writes. */
size_t fields_packed_words(const struct fields *fields);

/* Adds the fields that fields_pack() wrote, and returns the end of their values. */
static inline const int64_t *fields_unpack(struct fields *fields, uint64_t present,
                                           const int64_t *values)
{
    fields->present |= present & ~FIELD_BIT(FIELD_EXTENDED);
    FIELD_BITS_EACH (field, present & ~FIELD_BIT(FIELD_EXTENDED))
        fields->value[field] = *values++;
    if (mask_has_extended(present))
        return fields_unpack_extended(fields, (size_t)values[0], values + 1);
    return values;
}

/* Packs the dimensions of a CUDA grid or block: x has at most 31 bits, and y and z at most 16. */
static inline int64_t field_triple(uint32_t x, uint32_t y, uint32_t z)
{
    return (int64_t)(x | (uint64_t)(y & 0xffff) << 32 | (uint64_t)(z & 0xffff) << 48);
}

const char *field_key(enum field field);
enum field_type field_type(enum field field);
bool field_is_stored_as_name(enum field field);
const char *category_name(enum category category);

/* These accept any number, and treat an unknown one as OP_NONE. */
const char *op_name(int64_t op);
enum op_family op_family(int64_t op);

/* Whether the operation synchronises its ranks: none can finish it before all have begun it. */
bool op_holds_all(int64_t op);

/* These return -1 for an unknown name. */
int category_find(const char *name);
int op_find(const char *name);

#endif
