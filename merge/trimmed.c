#include "merge/trimmed.h"

bool trimmed_is_by_cap(const struct trace *trace, const struct event *event)
{
    if (event->category != CATEGORY_TRACER || !fields_has(&event->fields, FIELD_CAUSE))
        return false;
    const char *cause = trace_name(trace, (uint64_t)event->fields.value[FIELD_CAUSE]);

    return !strcmp(cause, TRIMMED_BY_SPOOL) || !strcmp(cause, TRIMMED_BY_STORE);
}

bool trimmed_is_gap(const struct trace *trace, const struct event *event)
{
    return trimmed_is_by_cap(trace, event) ||
           (event->category == CATEGORY_TRACER &&
            !strcmp(trace_name(trace, event->name), TRIMMED_BY_CHOICE));
}
