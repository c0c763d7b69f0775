#include "merge/write/flows.h"

#include <stdlib.h>

#include "merge/write/layout.h"
#include "merge/write/sort_record.h"

int flows_add(struct flows *flows, const struct event *point, struct error *err)
{
    struct sort_key key = {{(uint64_t)fields_get(&point->fields, FIELD_SEQ, 0),
                            (uint64_t)point->start_ns, point->shape}};

    return sorter_add_event(flows->sorter, key, point, err);
}

static int draw(struct flows *flows, const struct trace *trace, struct event from, struct event to,
                const struct event_sink *sink, struct error *err)
{
    int64_t id = (int64_t)(flows->first_id + flows->count++);

    flows->joins_ranks |= trace_rank_of(trace, &from) != trace_rank_of(trace, &to);
    from.shape = SHAPE_FLOW_START;
    to.shape = SHAPE_FLOW_END;
    /* Viewers match the ends of a flow by name and category too. */
    to.name = from.name;
    to.category = from.category;
    fields_set(&from.fields, FIELD_SEQ, id);
    fields_set(&to.fields, FIELD_SEQ, id);
    int rc = sink->take(sink->context, &from, err);

    return rc < 0 ? rc : sink->take(sink->context, &to, err);
}

int flows_pair(struct flows *flows, const struct trace *trace, uint64_t last_id,
               const struct event_sink *sink, struct error *err)
{
    struct event before = {.shape = SHAPE_FLOW_END}, point;
    struct sorted_record record;
    int rc = sorter_rewind(flows->sorter, err);

    flows->first_id = last_id + 1;
    for (uint64_t id = 0; rc == 0 && (rc = sorter_next(flows->sorter, &record, err)) > 0;) {
        event_unpack(&point, record.data);
        rc = record.key.part[0] == id && before.shape != SHAPE_FLOW_END &&
                     point.shape != SHAPE_FLOW_START
                 ? draw(flows, trace, before, point, sink, err)
                 : 0;
        id = record.key.part[0];
        before = point;
    }
    return rc;
}

static uint64_t number_of(const struct flows *flows, const struct event *point)
{
    return (uint64_t)point->fields.value[FIELD_SEQ] - flows->first_id;
}

int flows_bind(struct flows *flows, const struct trace *trace, struct sorter *ordered,
               struct error *err)
{
    struct track_layout layout = {0};
    struct sorted_record record;
    struct event event;

    if (!flows->count)
        return 0;
    flows->bound = calloc(flows->count / 4 + 1, 1);
    int rc = flows->bound ? sorter_rewind(ordered, err) : error_no_memory(err);

    while (rc >= 0 && (rc = sorter_next(ordered, &record, err)) > 0) {
        sort_record_unpack(&record, &event);
        if (!event_is_counted(&event) && !event_is_flow(&event))
            continue;
        if (!layout_take(&layout, trace, &event))
            rc = error_no_memory(err);
        for (size_t i = 0; i < layout.bound_count; i++) {
            const struct event *point = &layout.points.items[i];
            uint64_t number = number_of(flows, point);

            flows->bound[number / 4] |= 1 << (number % 4 * 2 + (point->shape == SHAPE_FLOW_END));
        }
    }
    layout_free(&layout);
    return rc;
}

int flows_share(struct flows *flows, struct distributed *team, struct error *err)
{
    size_t size_bytes = flows->count / 4 + 1;

    if (!flows->joins_ranks)
        return 0;
    uint8_t *theirs = calloc(size_bytes, 1);
    int rc = theirs ? distributed_publish(team, "arrows", flows->bound, size_bytes, err)
                    : error_no_memory(err);

    for (int index = 0; rc == 0 && index < distributed_size(team); index++) {
        rc = distributed_await(team, index, "arrows", theirs, size_bytes, err);
        for (size_t i = 0; i < size_bytes; i++)
            flows->bound[i] |= theirs[i];
    }
    free(theirs);
    return rc;
}

bool flows_is_drawn(const struct flows *flows, const struct event *point)
{
    uint64_t number = number_of(flows, point);
    return (flows->bound[number / 4] >> (number % 4 * 2) & 3) == 3;
}
