/* The one model of an event, whichever input it came from. */
#ifndef STORE_EVENT_H
#define STORE_EVENT_H

#include <string.h>

#include "base/model/fields.h"

/* Stored by number. */
enum shape {
    SHAPE_SLICE,
    SHAPE_MARK,
    SHAPE_OPEN,  /* only in batches: a slice whose end had not come yet, */
    SHAPE_CLOSE, /* and that end, with the fields that it adds */
    SHAPE_COUNT,

    /* These are never stored, and are only drawn. */
    SHAPE_COUNTER = SHAPE_COUNT, /* its arguments are its values */
    SHAPE_FLOW_START,            /* a point of another tool's arrow, whose id is FIELD_SEQ, */
    SHAPE_FLOW_STEP,
    SHAPE_FLOW_END, /* which with FIELD_ASYNC belongs to the next slice, not the one around it */
    SHAPE_ARROWS,   /* a second set of arrows for the slice that it repeats */
};

/* No clock reads more than this, and sums of a few such times do not overflow. */
#define EVENT_MAX_NS (INT64_C(1) << 61)

struct event {
    int64_t start_ns;
    int64_t end_ns;
    uint32_t track; /* in a batch: the thread */
    uint32_t name;
    uint32_t
        category;   /* enum category, or from CATEGORY_COUNT on another tool's: trace_category() */
    uint32_t shape; /* enum shape */
    struct fields fields;
};

/* The most that event_pack() writes, in words. */
#define EVENT_MAX_WORDS (5 + FIELDS_MAX_WORDS)

#define EVENT_HEAD_BYTES offsetof(struct event, fields.value)

_Static_assert(EVENT_HEAD_BYTES == 5 * sizeof(int64_t), "event_pack() lists the members");

/* Writes the event without its absent fields, and returns the end of that. */
static inline int64_t *event_pack(const struct event *event, int64_t *words)
{
    /* Member by member, since a wider load would wait for the stores that have just set them. */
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

/* Within a limit that leaves room for sums. */
static inline int64_t event_bytes(const struct event *event)
{
    int64_t bytes = fields_get(&event->fields, FIELD_BYTES, 0);
    return bytes >= 0 && bytes < INT64_C(1) << 50 ? bytes : 0;
}

/* Whether it is one end of a transfer between ranks. */
static inline bool event_communicates(const struct event *event)
{
    return op_family(event_op(event)) != FAMILY_NONE && !fields_has(&event->fields, FIELD_ENQUEUED);
}

static inline bool event_is_half(const struct event *event)
{
    return event->shape == SHAPE_OPEN || event->shape == SHAPE_CLOSE;
}

/* Whether it is kept where detail is not: collectives, NCCL's operations, steps and samples. */
bool event_is_summary(const struct event *event, const char *name);

/* Whether a row may be dropped or held back. A half may not: alone, the other would look like a
 * call that never returned, and an open one tells who is inside what. */
static inline bool event_is_detail(const struct event *event, const char *name)
{
    return !event_is_half(event) && !event_is_summary(event, name);
}

#define EVENT_NO_SIGN (-1)

/* For a process's call of a collective: 16 bits that are the same whenever that call is repeated,
 * both in a batch and once it has been read. */
int64_t event_collective_sign(const struct event *event);

static inline bool event_is_flow(const struct event *event)
{
    return event->shape >= SHAPE_FLOW_START && event->shape <= SHAPE_FLOW_END;
}

/* Whether it stands for something that a rank did. */
static inline bool event_is_counted(const struct event *event)
{
    return event->shape < SHAPE_COUNT && event->category != CATEGORY_SAMPLE &&
           event->category != CATEGORY_TRACER;
}

static inline bool event_is_cuda_call(const struct event *event)
{
    return event->category == CATEGORY_CUDA_RUNTIME || event->category == CATEGORY_CUDA_DRIVER;
}

/* Of an event that communicates: the GPU carries it out. */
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
