#include "store/event.h"

#include <string.h>

#define HEAD_BYTES offsetof(struct event, fields.value)

int64_t *event_pack(const struct event *event, int64_t *words)
{
    memcpy(words, event, HEAD_BYTES);
    return fields_pack(&event->fields, words + HEAD_BYTES / sizeof(*words));
}

const int64_t *event_unpack(struct event *event, const int64_t *words)
{
    memcpy(event, words, HEAD_BYTES);
    return fields_unpack(&event->fields, event->fields.present,
                         words + HEAD_BYTES / sizeof(*words));
}
