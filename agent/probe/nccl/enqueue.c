#include "agent/probe/nccl/enqueue.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "agent/probe/capture.h"
#include "agent/probe/cuda/launch.h"
#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/map.h"

#define MEANING_SLOTS 64

struct communicator {
    int holders;
    int ranks;           /* 0 where NCCL does not say */
    bool timed;          /* NCCL reports its channels' times, and they can be trusted */
    struct map messages; /* so far, by rank, peer and direction */
};

/* What one of NCCL's strings means. They are constants, so their address identifies them. */
struct meaning {
    const char *text;
    struct label *label;
    enum op op;
    int item_bytes;
};

static const struct {
    const char *name;
    enum op op;
} functions[] = {
    {"AllReduce", OP_ALLREDUCE}, {"AllGather", OP_ALLGATHER}, {"ReduceScatter", OP_REDUCE_SCATTER},
    {"Broadcast", OP_BROADCAST}, {"Reduce", OP_REDUCE},       {"Send", OP_SEND},
    {"Recv", OP_RECV},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these */
static struct map communicators;
static struct meaning meanings[MEANING_SLOTS];

static _Atomic int64_t counted_launches = OPERATION_FIRST_COUNTED;

/* The last operation that was recorded, of launches with CUPTI's ids and of counted ones. Relaxed:
 * one at a window's edge may fall either way. */
static struct {
    _Atomic int64_t operation, start_ns;
} last_recorded[2];

static PROBE_THREAD_LOCAL int64_t next_operation;
static PROBE_THREAD_LOCAL int64_t
    last_ns; /* when the launch, or its previous operation, was told */

int64_t nccl_group_id(uint64_t communicator)
{
    return (int64_t)(communicator - ((communicator & GROUP_WORLD_MASK) == GROUP_WORLD_MASK));
}

/* Names end in their bits, as in ncclFloat8e4m3. The one type that has no name is ncclUint8. */
static int item_bytes_of(const char *datatype)
{
    long bits = strtol(datatype + strcspn(datatype, "0123456789"), NULL, 10);
    return (int)CLAMP(bits / 8, 1, 16);
}

static struct meaning meaning_of(const char *text)
{
    struct meaning *slot = &meanings[(uintptr_t)text % (MEANING_SLOTS - 3)];

    if (!text)
        return (struct meaning){.item_bytes = 1};
    /* The text is compared too, since NCCL may have been unloaded and another put in its place. */
    if (slot->text == text && slot->label && !strcmp(slot->label->text, text))
        return *slot;
    *slot = (struct meaning){text, recorder_intern(text), OP_NONE, item_bytes_of(text)};
    for (size_t i = 0; i < ARRAY_LEN(functions); i++) {
        if (!strcmp(functions[i].name, text))
            slot->op = functions[i].op;
    }
    return *slot;
}

static void describe_member(uint64_t id, const struct communicator *communicator, int rank,
                            struct fields *fields)
{
    fields->present = 0;
    fields_set(fields, FIELD_GROUP, nccl_group_id(id));
    fields_set(fields, FIELD_GROUP_RANK, rank);
    if (communicator && communicator->ranks)
        fields_set(fields, FIELD_GROUP_SIZE, communicator->ranks);
}

static void describe_operation(uint64_t id, const struct communicator *communicator, int rank,
                               struct fields *fields)
{
    describe_member(id, communicator, rank, fields);
    if (!communicator || !communicator->timed)
        fields_set(fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
}

void nccl_enqueue_open(uint64_t id, int rank, int ranks, bool timed)
{
    static struct label name = LABEL_LASTING("communicator");
    struct fields fields;

    cuda_launch_watch();
    pthread_mutex_lock(&lock);
    struct communicator *communicator = map_find_or_add(&communicators, id, sizeof(*communicator));
    if (communicator) {
        communicator->holders++;
        communicator->ranks = ranks;
        communicator->timed = timed;
    }
    describe_member(id, communicator, rank, &fields);
    pthread_mutex_unlock(&lock);
    recorder_mark(CATEGORY_NCCL, &name, clock_now_ns(), &fields);
}

void nccl_enqueue_close(uint64_t id)
{
    pthread_mutex_lock(&lock);
    struct map_slot *slot = map_find(&communicators, id);
    struct communicator *communicator = slot ? slot->pointer : NULL;

    if (communicator && --communicator->holders <= 0) {
        map_free(&communicator->messages);
        free(communicator);
        map_remove(&communicators, slot);
    }
    pthread_mutex_unlock(&lock);
}

/* NCCL tells of a launch just after making it. For a graph it tells from a thread that has launched
 * nothing. */
void nccl_enqueue_launch(void)
{
    int64_t launch = cuda_launch_take();

    if (!launch)
        launch = atomic_fetch_add_explicit(&counted_launches, 1, memory_order_relaxed);
    next_operation = launch << OPERATION_PLACE_BITS;
    last_ns = clock_now_ns();
}

static bool is_counted(int64_t operation)
{
    return operation >> OPERATION_PLACE_BITS >= OPERATION_FIRST_COUNTED;
}

int64_t nccl_enqueue_admit_run(int64_t operation, int64_t start_ns)
{
    __typeof__(&last_recorded[0]) last = &last_recorded[is_counted(operation)];

    if (capture_admits(CATEGORY_NCCL, start_ns, NULL) ||
        operation > atomic_load_explicit(&last->operation, memory_order_relaxed))
        return start_ns;
    return atomic_load_explicit(&last->start_ns, memory_order_relaxed);
}

static int64_t record(struct fields *fields, enum op op, struct label *function)
{
    static struct label name = LABEL_LASTING("enqueue");
    int64_t start_ns = last_ns;

    fields_set(fields, FIELD_OP, op);
    fields_set(fields, FIELD_ENQUEUED, 1);
    fields_set(fields, FIELD_OPERATION, next_operation);
    recorder_set_name(fields, FIELD_FUNCTION, function);
    last_ns = clock_now_ns();
    recorder_slice(CATEGORY_NCCL, &name, start_ns, last_ns, fields);
    if (capture_admits(CATEGORY_NCCL, start_ns, NULL)) {
        __typeof__(&last_recorded[0]) last = &last_recorded[is_counted(next_operation)];

        atomic_store_explicit(&last->start_ns, start_ns, memory_order_relaxed);
        atomic_store_explicit(&last->operation, next_operation, memory_order_relaxed);
    }
    return next_operation++;
}

/* The bytes are one rank's part, which the reader scales once it knows the group's size. */
int64_t nccl_enqueue_collective(uint64_t id, int rank, const struct nccl_coll *coll,
                                const struct nccl_method *method)
{
    struct fields fields;

    pthread_mutex_lock(&lock);
    struct meaning function = meaning_of(coll->function);

    describe_operation(id, map_pointer(&communicators, id), rank, &fields);
    fields_set(&fields, FIELD_BYTES, (int64_t)coll->count * meaning_of(coll->datatype).item_bytes);
    recorder_set_name(&fields, FIELD_ALGORITHM, meaning_of(method->algorithm).label);
    recorder_set_name(&fields, FIELD_PROTOCOL, meaning_of(method->protocol).label);
    pthread_mutex_unlock(&lock);
    fields_set(&fields, FIELD_SEQ, (int64_t)coll->seq);
    if (function.op == OP_BROADCAST || function.op == OP_REDUCE)
        fields_set(&fields, FIELD_PEER, coll->root);
    return record(&fields, function.op, function.label);
}

int64_t nccl_enqueue_message(uint64_t id, int rank, const struct nccl_p2p *p2p)
{
    struct fields fields;

    pthread_mutex_lock(&lock);
    struct meaning function = meaning_of(p2p->function);
    struct communicator *communicator = map_find_or_add(&communicators, id, sizeof(*communicator));
    uint64_t channel =
        (uint64_t)rank << 33 | (uint64_t)(uint32_t)p2p->peer << 1 | (function.op == OP_SEND);
    struct map_slot *count = communicator ? map_insert(&communicator->messages, channel) : NULL;

    /* The GPU counts a send to oneself and NCCL's host side does not, so from then on it reports
     * the times of earlier operations. */
    if (communicator && p2p->peer == rank)
        communicator->timed = false;
    describe_operation(id, communicator, rank, &fields);
    fields_set(&fields, FIELD_BYTES, (int64_t)p2p->count * meaning_of(p2p->datatype).item_bytes);
    if (count)
        fields_set(&fields, FIELD_SEQ, (int64_t)count->number++);
    pthread_mutex_unlock(&lock);
    fields_set(&fields, FIELD_PEER, p2p->peer);
    return record(&fields, function.op, function.label);
}
