/* Horovod's timeline, which rank 0 writes for the whole job. Each pid is a tensor, and a slice
 * whose name is a number marks when that rank had the tensor ready.
 *
 * From those marks, each rank gets one slice for the collective. It lasts until the operation ends,
 * or until the negotiation does if the operation was not recorded. */
#include <stdlib.h>

#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

struct readiness {
    int64_t rank, time_ns;
};

struct horovod {
    int64_t ranks, collectives;

    /* Of the tensor that is being read. */
    ARRAY(struct readiness) ready;
    struct event negotiation;
    bool is_negotiated;
};

static bool detect_event(const struct chrome_entry *entry, const char *name)
{
    (void)entry;
    return text_after(name, "NEGOTIATE_");
}

static int64_t rank_named(const char *name)
{
    int64_t rank = text_take_number(&name);
    return !*name && rank < JOB_MAX_RANKS ? rank : -1;
}

static bool take_event(struct chrome *chrome, struct chrome_event *event)
{
    struct horovod *horovod = chrome->state;
    const struct json_value *args = event->entry->args, *shape = json_member(args, "shape");
    int64_t rank = rank_named(chrome_text(chrome, event->entry->name));

    if (event->event.shape == SHAPE_SLICE && rank >= 0) {
        horovod->ranks = MAX(horovod->ranks, rank + 1);
        event->event.shape = SHAPE_MARK;
        event->in_order = true;
    }
    int element_bytes = comm_type_bytes(chrome_text(chrome, json_member(args, "dtype")));
    int64_t bytes = shape ? comm_shape_bytes(shape->text, shape->size, element_bytes) : -1;

    if (bytes >= 0)
        fields_set(&event->event.fields, FIELD_BYTES, bytes);
    return true;
}

/* Imports a copy of the event for each rank that has reported ready, starting at that time. */
static void add_for_each_rank(struct chrome *chrome, struct event *event)
{
    struct horovod *horovod = chrome->state;
    struct import *import = chrome->import;
    int64_t end_ns = event->end_ns;

    for (size_t i = 0; i < horovod->ready.count; i++) {
        size_t process = import_process(import, (uint64_t)horovod->ready.items[i].rank);

        import->processes.items[process].rank = horovod->ready.items[i].rank;
        event->track = import_thread(import, process, 0, import_name(import, "Horovod"));
        event->start_ns = MIN(horovod->ready.items[i].time_ns, end_ns);
        event->end_ns = event->shape == SHAPE_MARK ? event->start_ns : end_ns;
        import_event(import, event, NULL, 0);
    }
    horovod->ready.count = 0;
}

static uint32_t tensor_at(struct chrome *chrome, uint32_t thread)
{
    return import_namef(chrome->import, "%s",
                        chrome_process_name(chrome, chrome->import->threads.items[thread].pid));
}

/* Imports the remaining ready times as plain marks. Their negotiation began before the timeline
 * did. */
static void add_rank_marks(struct chrome *chrome)
{
    const struct horovod *horovod = chrome->state;

    add_for_each_rank(chrome, &(struct event){.end_ns = EVENT_MAX_NS,
                                              .name = tensor_at(chrome, horovod->negotiation.track),
                                              .category = CATEGORY_HOROVOD,
                                              .shape = SHAPE_MARK});
}

static void add_rank_slices(struct chrome *chrome, const struct event *last)
{
    struct horovod *horovod = chrome->state;
    struct import *import = chrome->import;
    enum op op = comm_op_in(trace_name(import->trace, last->name));
    struct event slice = {
        .end_ns = last->end_ns, .category = CATEGORY_HOROVOD, .shape = SHAPE_SLICE};

    slice.name = tensor_at(chrome, last->track);
    slice.name = slice.name ? slice.name : last->name;
    fields_set(&slice.fields, FIELD_OP, op_family(op) == FAMILY_COLLECTIVE ? op : OP_COLLECTIVE);
    fields_set(&slice.fields, FIELD_GROUP, (int64_t)comm_world(LIBRARY_HOROVOD));
    fields_set(&slice.fields, FIELD_GROUP_SIZE, horovod->ranks);
    fields_set(&slice.fields, FIELD_SEQ,
               (int64_t)import->sources.count << 32 | horovod->collectives++);
    fields_set(&slice.fields, FIELD_ASYNC, 1);
    if (fields_has(&last->fields, FIELD_BYTES))
        fields_set(&slice.fields, FIELD_BYTES, event_bytes(last));
    if (fields_has(&last->fields, FIELD_UNFINISHED))
        fields_set(&slice.fields, FIELD_UNFINISHED, 1);
    add_for_each_rank(chrome, &slice);
    horovod->is_negotiated = false;
}

static void take_ordered(struct chrome *chrome, const struct event *event)
{
    struct horovod *horovod = chrome->state;
    const struct trace *trace = chrome->trace;
    const char *name = trace_name(trace, event->name);
    int64_t rank = event->shape == SHAPE_MARK ? rank_named(name) : -1;
    bool negotiates = text_after(name, "NEGOTIATE_");

    if (horovod->is_negotiated && event->track == horovod->negotiation.track &&
        !strcmp(name, trace_name(trace, horovod->negotiation.name) + strlen("NEGOTIATE_")))
        add_rank_slices(chrome, event);
    else if (horovod->is_negotiated &&
             (event->track != horovod->negotiation.track || rank >= 0 || negotiates))
        add_rank_slices(chrome, &horovod->negotiation);
    if (event->track != horovod->negotiation.track)
        add_rank_marks(chrome);
    horovod->negotiation.track = event->track;
    if (rank >= 0)
        chrome->trace->failed |=
            !ARRAY_PUSH(horovod->ready, (struct readiness){rank, event->start_ns});
    if (negotiates) {
        horovod->negotiation = *event;
        horovod->is_negotiated = true;
    }
}

static void finish(struct chrome *chrome)
{
    struct horovod *horovod = chrome->state;
    struct import_source *source = chrome->import->source;

    if (horovod->is_negotiated)
        add_rank_slices(chrome, &horovod->negotiation);
    add_rank_marks(chrome);
    import_main_process(chrome->import)->rank = 0;
    source->world_size = horovod->ranks;
    source->one_clock = source->partial = true;
    free(horovod->ready.items);
}

static const struct chrome_dialect dialect = {
    .state_bytes = sizeof(struct horovod),
    .categories = (const struct chrome_category[]){{"", CATEGORY_HOROVOD}, {0}},
    .on_event = take_event,
    .on_ordered = take_ordered,
    .on_end = finish,
};

const struct trace_format horovod_format = {
    .name = "Horovod",
    .detect_event = detect_event,
    .dialect = &dialect,
};
