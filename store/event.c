#include "store/event.h"

#include "base/step_name.h"

#include <string.h>

bool event_is_summary(const struct event *event, const char *name)
{
    switch (event->category) {
    case CATEGORY_SAMPLE:
    case CATEGORY_TRACER:
        return true;
    case CATEGORY_NCCL:
        return event_op(event) != OP_NETWORK;
    case CATEGORY_KERNEL:
        return strstr(name, "nccl");
    default:
        return op_family(event_op(event)) == FAMILY_COLLECTIVE ||
               fields_has(&event->fields, FIELD_NEW_GROUP) ||
               fields_has(&event->fields, FIELD_STEP) ||
               (event->category == CATEGORY_USER_ANNOTATION && step_name_number(name) != STEP_NONE);
    }
}
