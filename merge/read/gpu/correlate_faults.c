/* The fault correlator of correlate.h. It sorts kernels and faults together, by GPU and time, and
 * then sweeps over them with a list of the kernels that are running. */
#include <stdlib.h>

#include "merge/read/gpu/correlate.h"

struct running_kernel {
    int64_t end_ns, correlation;
};

typedef ARRAY(struct running_kernel) kernel_list;

static bool has_text(const struct trace *trace, const struct event *event, enum field field,
                     const char *text)
{
    return !strcmp(trace_name(trace, (uint64_t)field_or_0(event, field)), text);
}

/* Whether the event stalls a kernel. A prefetch or an eviction does not, and neither does a
 * migration to the host. */
static bool is_stall(const struct trace *trace, const struct event *event)
{
    if (event_op(event) == OP_MIGRATE)
        return has_text(trace, event, FIELD_CAUSE, "coherence") &&
               !has_text(trace, event, FIELD_DST_DEVICE, DEVICE_HOST);
    return event_op(event) == OP_FAULT && has_field(event, FIELD_DEVICE);
}

int fault_correlator_take(struct fault_correlator *faults, const struct event *event,
                          struct error *err)
{
    bool stall = event->category == CATEGORY_REMOTE_FETCH && is_stall(faults->trace, event);

    if (!stall && event->category != CATEGORY_KERNEL)
        return 0;
    struct sort_key key = {{correlate_process(faults->trace, event),
                            (uint64_t)field_or_0(event, FIELD_DEVICE),
                            (uint64_t)event->start_ns << 1 | stall}};
    struct running_kernel kernel = {event->end_ns, field_or_0(event, FIELD_CORRELATION)};

    if (!stall)
        return sorter_add(faults->sorter, key, &kernel, sizeof(kernel), err);
    faults->has_stalls = true;
    int rc = sorter_add_event(faults->sorter, key, event, err);
    return rc < 0 ? rc : 1;
}

static void forget_ended(kernel_list *running, int64_t now_ns)
{
    size_t kept = 0;

    for (size_t i = 0; i < running->count; i++) {
        if (running->items[i].end_ns > now_ns)
            running->items[kept++] = running->items[i];
    }
    running->count = kept;
}

int fault_correlator_finish(struct fault_correlator *faults, const struct event_sink *sink,
                            struct error *err)
{
    struct sort_key last = {{0}};
    struct sorted_record record;
    kernel_list running = {0};

    if (!faults->has_stalls)
        return 0;
    int rc = sorter_rewind(faults->sorter, err);

    while (rc == 0 && (rc = sorter_next(faults->sorter, &record, err)) > 0) {
        bool same_device = record.key.part[0] == last.part[0] && record.key.part[1] == last.part[1];
        struct event event;

        last = record.key;
        forget_ended(&running, same_device ? (int64_t)(last.part[2] >> 1) : INT64_MAX);
        if (!(last.part[2] & 1)) {
            rc = ARRAY_PUSH(running, *(const struct running_kernel *)record.data)
                     ? 0
                     : error_no_memory(err);
            continue;
        }
        event_unpack(&event, record.data);
        if (running.count == 1)
            fields_set(&event.fields, FIELD_STALLED, running.items[0].correlation);
        rc = sink->take(sink->context, &event, err);
    }
    free(running.items);
    return rc;
}
