#include "store/event.h"

#include "base/hash.h"
#include "base/model/nccl_events.h"
#include "base/model/step_name.h"

/* Network sends are detail. So is a wait for the GPU or in ncclGroupEnd, once it has ended. */
static bool is_nccl_detail(const struct event *event, const char *name)
{
    if (event_op(event) == OP_NETWORK)
        return true;
    if (event->shape != SHAPE_SLICE || fields_has(&event->fields, FIELD_UNFINISHED))
        return false;
    if (fields_has(&event->fields, FIELD_ENQUEUED))
        return !fields_has(&event->fields, FIELD_OPERATION);
    return !strcmp(name, NCCL_POSTED);
}

bool event_is_summary(const struct event *event, const char *name)
{
    switch (event->category) {
    case CATEGORY_SAMPLE:
    case CATEGORY_TRACER:
    case CATEGORY_PYTHON_STACK:
        return true;
    case CATEGORY_NCCL:
        return !is_nccl_detail(event, name);
    case CATEGORY_KERNEL:
        return strstr(name, "nccl");
    default:
        return op_family(event_op(event)) == FAMILY_COLLECTIVE || event_awaits_collective(event) ||
               fields_has(&event->fields, FIELD_NEW_GROUP) ||
               fields_has(&event->fields, FIELD_STEP) ||
               (event->category == CATEGORY_USER_ANNOTATION && step_name_number(name) != STEP_NONE);
    }
}

int64_t event_signature(const struct event *event)
{
    const struct fields *fields = &event->fields;
    enum op op = event_op(event);

    if (event->shape != SHAPE_SLICE || op_family(op) != FAMILY_COLLECTIVE ||
        fields_has(fields, FIELD_UNFINISHED) || fields_get(fields, FIELD_GROUP_SIZE, 0) == 1 ||
        (event_is_nccl(event) && !fields_has(fields, FIELD_ENQUEUED)))
        return EVENT_NO_SIGNATURE;
    /* The reader multiplies the sizes of NCCL's other operations by the number of ranks, so those
     * are left out. */
    bool keeps_size =
        !event_is_nccl(event) || op == OP_ALLREDUCE || op == OP_BROADCAST || op == OP_REDUCE;
    uint64_t place = hash_pair(op, (uint64_t)fields_get(fields, FIELD_GROUP, 0));

    return (uint16_t)hash_pair(place, keeps_size ? (uint64_t)event_bytes(event) : 0);
}
