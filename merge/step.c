#include "merge/step.h"

int64_t step_of(const struct trace *trace, const struct event *event)
{
    if (event->shape != SHAPE_SLICE ||
        (event->category != CATEGORY_USER_ANNOTATION && event->category != CATEGORY_CPU_OP &&
         event->category < CATEGORY_COUNT))
        return STEP_NONE;
    if (fields_get(&event->fields, FIELD_STEP, -1) >= 0)
        return event->fields.value[FIELD_STEP];
    return step_name_number(trace_name(trace, event->name));
}
