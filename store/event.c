#include "store/event.h"

#include "base/nccl_events.h"
#include "base/step_name.h"

#include <string.h>

/* A wait for the GPU, or in ncclGroupEnd, matters beyond its network steps only while it lasts. */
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
        return true;
    case CATEGORY_NCCL:
        return !is_nccl_detail(event, name);
    case CATEGORY_KERNEL:
        return strstr(name, "nccl");
    default:
        return op_family(event_op(event)) == FAMILY_COLLECTIVE ||
               fields_has(&event->fields, FIELD_NEW_GROUP) ||
               fields_has(&event->fields, FIELD_STEP) ||
               (event->category == CATEGORY_USER_ANNOTATION && step_name_number(name) != STEP_NONE);
    }
}
