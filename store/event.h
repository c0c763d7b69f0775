/* The event model that all readers, analyses and writers share, whichever input an event came from.
 * Events are plain values, and the functions here are pure. */
#ifndef STORE_EVENT_H
#define STORE_EVENT_H

#include <string.h>

#include "base/model/fields.h"

/* The kind of event. Batches store these numbers, so they must not change. */
enum shape {
    SHAPE_SLICE,
    SHAPE_MARK,
    SHAPE_OPEN,  /* only in batches: the first half of a slice that has not ended yet */
    SHAPE_CLOSE, /* only in batches: its second half, with the end time and more fields */
    SHAPE_COUNT,

    /* The rest are never stored in batches. They are only written to timelines. */
    SHAPE_COUNTER = SHAPE_COUNT, /* a counter, whose arguments are its values */
    SHAPE_FLOW_START,            /* points of another tool's flow arrow, with its id in FIELD_SEQ */
    SHAPE_FLOW_STEP,
    SHAPE_FLOW_END, /* with FIELD_ASYNC, it binds to the next slice, not the enclosing one */
    SHAPE_ARROWS,   /* a copy of a slice, which only carries a second set of arrows */
};

/* The largest valid time. No clock reaches it, and sums of a few such times do not overflow. */
#define EVENT_MAX_NS (INT64_C(1) << 61)

/* `name` is an id in a string table. `category` is an enum category or, from CATEGORY_COUNT on, a
 * category of another tool: see trace_category(). */
struct event {
    int64_t start_ns;
    int64_t end_ns;
    uint32_t track; /* in a batch, the thread id */
    uint32_t name;
    uint32_t category;
    uint32_t shape; /* enum shape */
    struct fields fields;
};

/* The most that event_pack() writes, in words. */
#define EVENT_MAX_WORDS (5 + FIELDS_MAX_WORDS)

#define EVENT_HEAD_BYTES offsetof(struct event, fields.value)

_Static_assert(EVENT_HEAD_BYTES == 5 * sizeof(int64_t), "event_pack() lists the members");

/* Writes the event compactly, without its absent fields, and returns the end of what it wrote. */
static inline int64_t *event_pack(const struct event *event, int64_t *words)
{
    /* Copied member by member, since a wider load would stall behind the stores that have just set
     * them. */
    const uint32_t halves[] = {event->track, event->name, event->category, event->shape};

    words[0] = event->start_ns;
    words[1] = event->end_ns;
    for (size_t i = 0; i < 4; i++)
        memcpy((char *)&words[2] + 4 * i, &halves[i], 4);
    words[4] = (int64_t)event->fields.present;
    return fields_pack(&event->fields, words + 5);
}

static inline const int64_t *event_unpack(struct event *event, const int64_t *words)
{
    memcpy(event, words, EVENT_HEAD_BYTES);
    uint64_t present = event->fields.present;

    event->fields.present = 0;
    return fields_unpack(&event->fields, present, words + EVENT_HEAD_BYTES / sizeof(*words));
}

static inline enum op event_op(const struct event *event)
{
    int64_t op = fields_get(&event->fields, FIELD_OP, OP_NONE);
    return op >= 0 && op < OP_COUNT ? (enum op)op : OP_NONE;
}

/* FIELD_BYTES, or 0 if that is absent, negative or so large that sums could overflow. */
static inline int64_t event_bytes(const struct event *event)
{
    int64_t bytes = fields_get(&event->fields, FIELD_BYTES, 0);
    return bytes >= 0 && bytes < INT64_C(1) << 50 ? bytes : 0;
}

/* Whether the event is one rank's part of a message or collective. */
static inline bool event_communicates(const struct event *event)
{
    return op_family(event_op(event)) != FAMILY_NONE && !fields_has(&event->fields, FIELD_ENQUEUED);
}

/* Whether it is an operation of torch.distributed, or a wait for one, as the hooks of --pytorch
 * record them. Unlike the ranges of PyTorch's profiler, those have their group's members. */
static inline bool event_is_hooked(const struct event *event)
{
    return event->category == CATEGORY_USER_ANNOTATION && event_op(event) != OP_NONE &&
           fields_has(&event->fields, FIELD_MEMBERS);
}

/* Whether it is the wait for a non-blocking collective. A wait for a message has its tag. */
static inline bool event_awaits_collective(const struct event *event)
{
    return event_op(event) == OP_WAIT && !fields_has(&event->fields, FIELD_TAG);
}

static inline bool event_is_half(const struct event *event)
{
    return event->shape == SHAPE_OPEN || event->shape == SHAPE_CLOSE;
}

/* Whether the event is kept when detail is dropped: collectives, NCCL operations, steps and
 * samples. */
bool event_is_summary(const struct event *event, const char *name);

/* Whether a row may be dropped or held back. Half of a slice may not: without its end a call would
 * look as if it never returned, and open calls show where each rank is. */
static inline bool event_is_detail(const struct event *event, const char *name)
{
    return !event_is_half(event) && !event_is_summary(event, name);
}

#define EVENT_NO_SIGNATURE (-1)

/* A 16-bit signature of a collective call, which is the same each time that the call is repeated,
 * and the same in a batch as after reading. Negative if the event is not a finished collective call
 * among several ranks. */
int64_t event_signature(const struct event *event);

static inline bool event_is_flow(const struct event *event)
{
    return event->shape >= SHAPE_FLOW_START && event->shape <= SHAPE_FLOW_END;
}

/* Whether the event comes from the sampler of Python stacks. Its name is then a stack. */
static inline bool event_is_python_stack(const struct event *event)
{
    return event->category == CATEGORY_PYTHON_SAMPLE || event->category == CATEGORY_PYTHON_STACK;
}

/* Whether the event is something that a rank did, as opposed to a sample, a drawing aid or the
 * tracer's own event. */
static inline bool event_is_counted(const struct event *event)
{
    return event->shape < SHAPE_COUNT && event->category != CATEGORY_SAMPLE &&
           event->category != CATEGORY_TRACER && !event_is_python_stack(event);
}

static inline bool event_is_cuda_call(const struct event *event)
{
    return event->category == CATEGORY_CUDA_RUNTIME || event->category == CATEGORY_CUDA_DRIVER;
}

/* For an event that communicates: whether NCCL carries it out on the GPU. */
static inline bool event_is_nccl(const struct event *event)
{
    return event->category == CATEGORY_NCCL || event->category == CATEGORY_KERNEL;
}

static inline bool event_is_on_gpu(const struct event *event)
{
    return event->category == CATEGORY_KERNEL || event->category == CATEGORY_GPU_MEMCPY ||
           event->category == CATEGORY_GPU_MEMSET;
}

#endif
