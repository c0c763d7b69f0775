#include "agent/probe/nccl/enqueue.h"

#include <string.h>

#include "agent/probe/capture.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/model/nccl_events.h"

/* More launches than CUDA lets a process queue. */
#define RECENT_LAUNCHES 4096

/* The ring algorithm goes round twice for each part of a buffer, and may split each step in two. */
#define RING_STEPS_PER_RANK 4

static _Atomic int64_t counted_launches;

static struct recent_launch {
    int64_t launch;
    struct nccl_shape shape;
} recent[RECENT_LAUNCHES];

/* The last operation that was recorded: [0] for launches with a correlation id, [1] for the others.
 * Relaxed: an operation at the edge of a window may or may not be recorded. */
static struct last_recorded {
    _Atomic int64_t operation, start_ns;
} last_recorded[2];

static PROBE_THREAD_LOCAL struct {
    int64_t next_operation;
    int64_t last_ns; /* when the launch, or its previous operation, was reported */
    uint64_t signature;
    bool is_irregular;    /* it has an algorithm whose steps differ in size */
    bool reports_replays; /* this thread has reported a graph replay before */
} current;

int64_t nccl_enqueue_count_launch(void)
{
    int64_t count = ADD_RELAXED(counted_launches, 1);
    return LAUNCH_FIRST_COUNTED + count % LAUNCHES_COUNTED;
}

void nccl_enqueue_launch(int64_t correlation, uint64_t unreported)
{
    int64_t launch = correlation ? launch_of_correlation(correlation) : nccl_enqueue_count_launch();

    current.next_operation = launch << OPERATION_PLACE_BITS;
    current.last_ns = clock_now_ns();
    current.signature = unreported;
    current.is_irregular = false;
}

static struct last_recorded *last_recorded_like(int64_t operation)
{
    return &last_recorded[launch_is_counted(launch_of_operation(operation))];
}

int64_t nccl_enqueue_admit_run(int64_t operation, int64_t start_ns)
{
    struct last_recorded *last = last_recorded_like(operation);

    if (capture_admits(CATEGORY_NCCL, start_ns, NULL) || operation > LOAD_RELAXED(last->operation))
        return start_ns;
    return LOAD_RELAXED(last->start_ns);
}

static struct recent_launch *slot_of(int64_t operation)
{
    return &recent[hash_pair((uint64_t)launch_of_operation(operation), 0) % RECENT_LAUNCHES];
}

static bool has_even_steps(const struct nccl_operation *operation)
{
    const char *algorithm = operation->algorithm ? operation->algorithm->text : "";
    return !strcmp(algorithm, "RING") || !strcmp(algorithm, "TREE");
}

/* Updates the launch's shape. The proxy cannot see a partial one, since NCCL passes it a launch
 * only after reporting all its operations. */
static void add_to_shape(const struct nccl_member *member, const struct nccl_operation *operation)
{
    uint64_t parts[] = {
        current.signature,
        member->context,
        (uint64_t)member->serial,
        (uint64_t)operation->bytes,
        (uint64_t)operation->item_bytes,
        (uint64_t)operation->peer << 32 | (uint64_t)operation->channels << 8 | operation->op,
        (uintptr_t)operation->algorithm,
        (uintptr_t)operation->protocol,
    };

    current.signature = hash_bytes(parts, sizeof(parts));
    current.is_irregular |= !has_even_steps(operation);
    *slot_of(current.next_operation) = (struct recent_launch){
        launch_of_operation(current.next_operation),
        {current.signature, current.is_irregular ? 0 : RING_STEPS_PER_RANK * member->ranks},
    };
}

struct nccl_shape nccl_enqueue_shape(int64_t operation)
{
    const struct recent_launch *slot = slot_of(operation);
    struct nccl_shape shape = {0};

    if (!nccl_try_lock())
        return shape;
    if (slot->launch == launch_of_operation(operation))
        shape = slot->shape;
    nccl_unlock();
    return shape;
}

static void set_numbers(struct fields *fields, int64_t seq, int64_t tag)
{
    if (seq != NCCL_NO_NUMBER)
        fields_set(fields, FIELD_SEQ, seq);
    if (tag != NCCL_NO_NUMBER)
        fields_set(fields, FIELD_TAG, tag);
}

static bool has_peer(enum op op)
{
    return op_family(op) != FAMILY_NONE && !op_holds_all(op);
}

void nccl_enqueue_describe(const struct nccl_member *member, const struct nccl_operation *operation,
                           struct fields *fields)
{
    nccl_member_describe(member, fields);
    fields_set(fields, FIELD_OP, operation->op);
    fields_set(fields, FIELD_ENQUEUED, 1);
    fields_set(fields, FIELD_BYTES, operation->bytes);
    set_numbers(fields, operation->seq, operation->tag);
    if (has_peer(operation->op))
        fields_set(fields, FIELD_PEER, operation->peer);
    if (!member->timed || member->unreported_broadcasts || operation->lacks_channels)
        fields_set(fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
    recorder_set_name(fields, FIELD_FUNCTION, operation->function);
    recorder_set_name(fields, FIELD_ALGORITHM, operation->algorithm);
    recorder_set_name(fields, FIELD_PROTOCOL, operation->protocol);
}

int64_t nccl_enqueue_record(struct nccl_member *member, const struct nccl_operation *operation)
{
    static struct label name = LABEL_LASTING(NCCL_ENQUEUE);
    int64_t start_ns = current.last_ns;
    struct fields fields;

    if (op_family(operation->op) == FAMILY_COLLECTIVE)
        add_to_shape(member, operation);
    nccl_enqueue_describe(member, operation, &fields);
    fields_set(&fields, FIELD_OPERATION, current.next_operation);
    current.last_ns = clock_now_ns();
    recorder_slice(CATEGORY_NCCL, &name, start_ns, current.last_ns, &fields);
    if (capture_admits(CATEGORY_NCCL, start_ns, NULL)) {
        struct last_recorded *last = last_recorded_like(current.next_operation);

        STORE_RELAXED(last->start_ns, start_ns);
        STORE_RELAXED(last->operation, current.next_operation);
    }
    return current.next_operation++;
}

static void amend(int64_t operation, struct fields *fields)
{
    static struct label name = LABEL_LASTING(NCCL_AMENDED);
    int64_t now_ns = clock_now_ns();

    fields_set(fields, FIELD_OPERATION, operation);
    recorder_slice(CATEGORY_NCCL, &name, now_ns, now_ns, fields);
}

void nccl_enqueue_cancel(int64_t operation)
{
    struct fields fields;

    fields_start(&fields, FIELD_CANCELLED, 1);
    amend(operation, &fields);
}

/* Corrects the guess of whether the previous collective of this kind was a graph replay. A replay
 * does not advance NCCL's sequence number, so the next collective's number gives the answer. */
static void settle_last(struct nccl_member *member, enum op op, int64_t next_seq)
{
    const struct nccl_last_collective *last = &member->last[op];
    bool was_replay = last->seq == next_seq;
    struct fields fields;

    current.reports_replays |= was_replay && last->thread == &current;
    if (was_replay == last->taken_for_replay)
        return;
    int64_t replay = nccl_member_count_by_size(member, op, last->bytes, was_replay ? 1 : -1);

    fields.present = 0;
    if (was_replay)
        set_numbers(&fields, replay, last->bytes);
    else
        set_numbers(&fields, last->seq, NCCL_NO_NUMBER);
    amend(last->operation, &fields);
}

/* A guess, which settle_last() checks. It stays unchecked only for the last collective of each
 * kind. */
static bool looks_like_replay(struct nccl_member *member, const struct nccl_operation *operation)
{
    return current.reports_replays &&
           launch_is_counted(launch_of_operation(current.next_operation)) &&
           nccl_member_count_by_size(member, operation->op, operation->bytes, 0) > 0;
}

int64_t nccl_enqueue_renumber(struct nccl_member *member, struct nccl_operation operation)
{
    struct nccl_last_collective *last = &member->last[operation.op];

    if (last->operation)
        settle_last(member, operation.op, operation.seq);
    *last = (struct nccl_last_collective){
        .seq = operation.seq,
        .bytes = operation.bytes,
        .thread = &current,
        .taken_for_replay = looks_like_replay(member, &operation),
    };
    if (last->taken_for_replay) {
        operation.tag = operation.bytes;
        operation.seq = nccl_member_count_by_size(member, operation.op, operation.bytes, 1);
    }
    last->operation = nccl_enqueue_record(member, &operation);
    return last->operation;
}
