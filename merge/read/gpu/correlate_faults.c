#include <stdlib.h>

#include "merge/read/gpu/correlate.h"

struct kernel {
    int64_t end_ns, correlation;
};

struct fault_correlator {
    struct trace *trace;
    struct sorter *sorter;
    bool has_stalls;
    ARRAY(struct kernel) running;
};

struct fault_correlator *fault_correlator_create(struct trace *trace,
                                                 const struct sort_budget *budget)
{
    struct fault_correlator *ties = calloc(1, sizeof(*ties));

    if (ties && (ties->sorter = sorter_create(budget, CORRELATE_PERCENT))) {
        ties->trace = trace;
        return ties;
    }
    free(ties);
    return NULL;
}

void fault_correlator_destroy(struct fault_correlator *ties)
{
    if (!ties)
        return;
    sorter_destroy(ties->sorter);
    free(ties->running.items);
    free(ties);
}

static bool has_text(const struct trace *trace, const struct event *event, enum field field,
                     const char *text)
{
    return !strcmp(trace_name(trace, (uint64_t)fields_get(&event->fields, field, 0)), text);
}

/* A prefetch or an eviction holds no kernel up, and neither does a page on its way to the host. */
static bool is_stall(const struct trace *trace, const struct event *event)
{
    if (event_op(event) == OP_MIGRATE)
        return has_text(trace, event, FIELD_CAUSE, "coherence") &&
               !has_text(trace, event, FIELD_DST_DEVICE, DEVICE_HOST);
    return event_op(event) == OP_FAULT && fields_has(&event->fields, FIELD_DEVICE);
}

int fault_correlator_take(struct fault_correlator *ties, const struct event *event,
                          struct error *err)
{
    bool stall = event->category == CATEGORY_REMOTE_FETCH && is_stall(ties->trace, event);

    if (!stall && event->category != CATEGORY_KERNEL)
        return 0;
    struct sort_key key = {{correlate_process(ties->trace, event),
                            (uint64_t)fields_get(&event->fields, FIELD_DEVICE, 0),
                            (uint64_t)event->start_ns << 1 | stall}};
    struct kernel kernel = {event->end_ns, fields_get(&event->fields, FIELD_CORRELATION, 0)};

    if (!stall)
        return sorter_add(ties->sorter, key, &kernel, sizeof(kernel), err);
    ties->has_stalls = true;
    int rc = sorter_add_event(ties->sorter, key, event, err);
    return rc < 0 ? rc : 1;
}

static void forget_ended(struct fault_correlator *ties, int64_t now_ns)
{
    size_t kept = 0;

    for (size_t i = 0; i < ties->running.count; i++) {
        if (ties->running.items[i].end_ns > now_ns)
            ties->running.items[kept++] = ties->running.items[i];
    }
    ties->running.count = kept;
}

int fault_correlator_finish(struct fault_correlator *ties, const struct event_sink *sink,
                            struct error *err)
{
    struct sort_key last = {{0}};
    struct sorted_record record;

    if (!ties->has_stalls)
        return 0;
    int rc = sorter_rewind(ties->sorter, err);

    while (rc == 0 && (rc = sorter_next(ties->sorter, &record, err)) > 0) {
        bool same_device = record.key.part[0] == last.part[0] && record.key.part[1] == last.part[1];
        struct event event;

        last = record.key;
        forget_ended(ties, same_device ? (int64_t)(last.part[2] >> 1) : INT64_MAX);
        if (!(last.part[2] & 1)) {
            rc = ARRAY_PUSH(ties->running, *(const struct kernel *)record.data)
                     ? 0
                     : error_no_memory(err);
            continue;
        }
        event_unpack(&event, record.data);
        if (ties->running.count == 1)
            fields_set(&event.fields, FIELD_STALLED, ties->running.items[0].correlation);
        rc = sink->take(sink->context, &event, err);
    }
    return rc;
}
