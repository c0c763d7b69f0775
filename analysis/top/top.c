/* Collects what `top` needs of each event. The sums wait until all events are read, since only then
 * is it known which tracks belong to one thread, and whether there are kernels. */
#include "analysis/top/top.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "analysis/report/slices.h"
#include "analysis/top/aggregate.h"
#include "analysis/top/tables.h"
#include "base/file.h"
#include "base/text.h"
#include "merge/step.h"

#define ITEMS_PERCENT 2

/* Caches what an event name turns into, so that it is worked out once and not for each slice. */
struct top_label {
    uint32_t name; /* its id in the table's names; 0 until it is known */
    uint16_t rule; /* from flops_rule_for() */
    bool may_be_step;
};

struct top {
    const struct top_request *request;
    bool brief;
    struct report *report;
    struct top_extent extent;
    struct top_table own_table, *table;
    struct slices slices;
    struct spill_buffer *items;
    struct sorter *sorter;
    ARRAY(struct top_label)
    labels;                /* two for each name: for ordinary events, and for numbered steps */
    struct map categories; /* by category: the id of its name in the table, plus one */
    bool has_kernels, has_work, has_slices, has_lines, has_samples, has_flops, samples_operators;
};

static void destroy(void *state)
{
    struct top *top = state;

    if (!top)
        return;
    top_table_free(&top->own_table);
    slices_free(&top->slices);
    spill_buffer_destroy(top->items);
    sorter_destroy(top->sorter);
    free(top->labels.items);
    map_free(&top->categories);
    free(top);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    static const struct top_request defaults;
    struct top *top = calloc(1, sizeof(*top));

    if (!top || !(top->items = spill_buffer_create(context->budget, ITEMS_PERCENT)) ||
        !(top->sorter = sorter_create(context->budget, ANALYSIS_PERCENT - ITEMS_PERCENT))) {
        destroy(top);
        return error_no_memory(err);
    }
    top->request = options ? options : &defaults;
    top->brief = context->brief;
    top->report = context->report;
    top->slices.trace = &context->report->trace;
    top->table = top->request->shared ? top->request->shared : &top->own_table;
    top->table->ranks = context->report->trace.ranks.count;
    if (top->table->by == TOP_BY_AUTO)
        top->table->by = top->request->by;
    *state = top;
    return 0;
}

static struct top_label label_of(struct top *top, const struct event *event)
{
    const struct trace *trace = &top->report->trace;
    struct string_table *names = &top->table->names;

    while (top->labels.count < 2 * ((size_t)event->name + 1)) {
        const char *name = trace_name(trace, top->labels.count / 2);

        if (!ARRAY_PUSH(top->labels,
                        (struct top_label){.may_be_step = step_name_number(name) >= 0})) {
            top->table->failed = true;
            return (struct top_label){0};
        }
    }
    struct top_label *label = &top->labels.items[2 * (size_t)event->name];

    if (label->may_be_step || fields_has(&event->fields, FIELD_STEP))
        label += step_of(trace, event) >= 0;
    if (!label->name) {
        label->name = slices_label(trace, event, names);
        label->rule = (uint16_t)flops_rule_for(string_table_get(names, label->name));
    }
    return *label;
}

static uint32_t category_of(struct top *top, const struct event *event)
{
    struct map_slot *slot = map_insert(&top->categories, event->category);

    top->table->failed |= !slot;
    if (slot && !slot->number)
        slot->number =
            1 + string_table_add_string(&top->table->names,
                                        trace_category_name(&top->report->trace, event->category));
    return slot ? (uint32_t)slot->number - 1 : 0;
}

/* Returns the id of the event's call stack if grouping by line, or of its graph node if grouping by
 * scope; or 0. TensorFlow 1 names an event after its kind of operation, and puts the node in the
 * arguments. */
static uint32_t find_path(struct top *top, const struct event *event)
{
    bool by_line = top->table->by == TOP_BY_LINE;
    bool has_stack = by_line && slices_args_mention(&top->slices, event, "\"Call stack\"");
    bool has_node = top->table->by == TOP_BY_SCOPE &&
                    slices_args_mention(&top->slices, event, "\"name\"") &&
                    slices_args_mention(&top->slices, event, "\"op");

    if (!has_stack && !has_node)
        return 0;
    const struct json_value *path =
        json_member(slices_args(&top->slices, event), by_line ? "Call stack" : "name");

    return json_is(path, JSON_STRING) ? json_name(&top->table->names, path) : 0;
}

/* Returns the id of "PATH (CLASS)" for the call of a module that has a path, and else `name`. */
static uint32_t name_of_layer(struct top *top, const struct event *event, uint32_t name)
{
    struct string_table *names = &top->table->names;
    const char *path = slices_module_path(&top->slices, event);

    if (!path)
        return name;
    return string_table_add_string(
        names, path_format("%s (%s)", path, string_table_get(names, name)).text);
}

static struct top_item item_of(struct top *top, const struct event *event, enum top_item_kind kind)
{
    struct top_label label = label_of(top, event);
    struct top_item item = {event->start_ns,
                            event->end_ns,
                            .track = event->track,
                            .name = label.name,
                            .category = category_of(top, event),
                            .kind = kind};
    int rule = label.rule;

    if (kind == ITEM_CALL || kind == ITEM_PYTHON)
        return item;
    item.bytes = event_bytes(event);
    item.path = find_path(top, event);
    if (top->table->by == TOP_BY_SCOPE && kind == ITEM_RANGE)
        item.name = name_of_layer(top, event, item.name);
    if (slices_args_mention(&top->slices, event, FLOPS_RECORDED))
        item.flops = flops_recorded(slices_args(&top->slices, event));
    if (rule && !item.flops && kind != ITEM_WORK) {
        item.flops = flops_derive(rule, slices_args(&top->slices, event));
        item.flops_are_partial = flops_rule_is_partial(rule);
    }
    return item;
}

static bool is_by_kernel(const struct top *top)
{
    return top->table->by == TOP_BY_KERNEL ||
           (top->table->by == TOP_BY_AUTO && !top->request->cpu && top->has_kernels);
}

static void keep(struct top *top, const struct top_item *item)
{
    top->has_flops |= item->flops > 0;
    spill_buffer_add(top->items, item, sizeof(*item));
}

/* A shortcut for the table by kernel: adds GPU work straight to its row, and returns true. Launched
 * work arrives after all CPU slices, so it is known by then that none has FLOPs to pass on to its
 * kernels. */
static bool count_at_once(struct top *top, const struct top_item *work)
{
    if (!work->is_launched || top->has_flops || work->flops || !is_by_kernel(top) ||
        top->request->folded)
        return false;
    top_table_add(top->table, top_table_row(top->table, 0, work->name, work->category),
                  top->report->trace.tracks.items[work->track].rank,
                  &(struct top_call){work->gpu_ns, work->gpu_ns, .bytes = work->bytes});
    return true;
}

/* Keeps a piece of GPU work, with the track and times of the call that launched it, if there is
 * one. */
static void keep_work(struct top *top, const struct event *work, const struct event *call)
{
    struct top_item item = item_of(top, work, ITEM_WORK);

    item.gpu_ns = work->end_ns - work->start_ns;
    item.device = fields_get(&work->fields, FIELD_DEVICE, 0);
    if (call) {
        item.is_launched = true;
        item.track = call->track;
        item.start_ns = call->start_ns;
        item.end_ns = call->end_ns;
    }
    if (!top->request->cpu && !count_at_once(top, &item))
        keep(top, &item);
}

static void keep_slice(struct top *top, const struct event *event)
{
    bool by_line = top->table->by == TOP_BY_LINE;
    enum top_item_kind kind = event_is_cuda_call(event) ? ITEM_CALL : ITEM_OP;

    if (event->category == CATEGORY_PYTHON_FUNCTION)
        kind = ITEM_PYTHON;
    else if (event->category == CATEGORY_USER_ANNOTATION)
        kind = ITEM_RANGE;
    /* Python functions matter only by line. A built-in one has no line, so its time goes to its
     * caller. */
    if (kind == ITEM_PYTHON &&
        (!by_line || text_after(trace_name(&top->report->trace, event->name), "<built-in ")))
        return;
    top->has_slices = true;
    if (kind == ITEM_CALL && (by_line || is_by_kernel(top)))
        return;
    /* By kernel, a CPU slice matters only for its FLOPs, and most can have none. */
    if (is_by_kernel(top) && !fields_has(&event->fields, FIELD_ARGS) && !label_of(top, event).rule)
        return;
    struct top_item item = item_of(top, event, kind);
    bool is_line = by_line && (kind == ITEM_PYTHON || item.path);

    top->has_lines |= is_line;
    if (item.flops || is_line || (!by_line && !is_by_kernel(top)))
        keep(top, &item);
}

static void keep_sample(struct top *top, const struct event *event)
{
    uint32_t stack =
        string_table_add_string(&top->table->names, trace_name(&top->report->trace, event->name));

    top->has_samples = true;
    keep(top, &(struct top_item){event->start_ns, event->end_ns, .track = event->track,
                                 .path = stack, .kind = ITEM_SAMPLE});
}

/* Whether the work will come back in a match with its launch, and is counted then. */
static bool comes_as_launch(const struct event *work)
{
    return fields_get(&work->fields, FIELD_CORRELATION, 0) > 0 &&
           (work->category == CATEGORY_KERNEL || !event_communicates(work));
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct top *top = state;

    (void)err;
    if (event->shape == SHAPE_SLICE && event_is_on_gpu(event)) {
        top->has_work = true;
        top->has_kernels |= event->category == CATEGORY_KERNEL;
        if (!comes_as_launch(event))
            keep_work(top, event, NULL);
    } else if (event->category == CATEGORY_PYTHON_SAMPLE && top->table->by == TOP_BY_LINE) {
        keep_sample(top, event);
    } else if (event->category == CATEGORY_TRACER) {
        top->samples_operators |=
            !strcmp(trace_name(&top->report->trace, event->name), SAMPLED_OPERATORS);
    } else if (slices_is_on_host(&top->report->trace, event)) {
        const struct trace *trace = &top->report->trace;

        top->extent.steps += top->request->against && step_of(trace, event) >= 0;
        /* An asynchronous step, as --pytorch marks them, spans work that its threads count too. */
        if (!fields_has(&event->fields, FIELD_ASYNC) || step_of(trace, event) == STEP_NONE)
            keep_slice(top, event);
    }
    return 0;
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    const struct event *call = NULL;

    (void)err;
    for (size_t i = 0; match->kind == MATCH_LAUNCH && i < match->count; i++) {
        const struct event *event = &match->members[i].event;

        if (event_is_cuda_call(event) &&
            (!call || (event->start_ns == call->start_ns && event->end_ns > call->end_ns)))
            call = event;
    }
    for (size_t i = 0; match->kind == MATCH_LAUNCH && i < match->count; i++) {
        const struct event *event = &match->members[i].event;

        if (event_is_on_gpu(event) && comes_as_launch(event))
            keep_work(state, event, call);
    }
    return 0;
}

static void report_missing(const struct top *top, const struct top_totals *totals)
{
    struct report *report = top->report;
    enum top_by by = top->table->by;
    bool needs_launches = by != TOP_BY_KERNEL && by != TOP_BY_DEVICE;

    if (!top->has_work && (by == TOP_BY_KERNEL || top->request->gpu))
        report_add_missing(report,
                           "The trace has no GPU work. Record it with gpuagent on a GPU host, or "
                           "with ProfilerActivity.CUDA in PyTorch's profiler.");
    else if (by == TOP_BY_LINE && !top->has_lines && !top->has_samples)
        report_add_missing(report,
                           "The trace has no source lines. Record them with gpuagent --pytorch, or "
                           "with with_stack=True in PyTorch's profiler.");
    else if (top->table->uses_samples && top->has_work && !top->request->cpu)
        report_add_missing(report,
                           "Sampled stacks do not show which line launched GPU work. Record "
                           "with with_stack=True in PyTorch's profiler.");
    else if (!top->has_slices && !top->has_samples &&
             (needs_launches || !top->has_work || top->request->cpu))
        report_add_missing(report, "The trace has no operations or ranges. Mark the code with NVTX "
                                   "ranges, or record ProfilerActivity.CPU in PyTorch's profiler.");
    else if (needs_launches && totals->not_launched && totals->launched)
        report_add_missing(
            report,
            "The launches of %lld of %lld kernels and copies are not in the trace. Record "
            "CUDA calls too, and start before the work is queued.",
            (long long)totals->not_launched, (long long)totals->not_launched + totals->launched);
    if (top->samples_operators && by != TOP_BY_LINE)
        report_add_missing(
            report,
            "Operators and FLOPs are complete only in the steps that 'collector steps' marks as "
            "sampled. To compare them with other times, select such a step with --steps.");
    else if (totals->without_flops)
        report_add_missing(
            report,
            "FLOPs are missing for %lld of the matrix products and convolutions. Record "
            "with record_shapes=True in PyTorch's profiler; old versions omit strides.",
            (long long)totals->without_flops);
}

/* Records the size of the first run, or warns if the second has another number of ranks or
 * steps. */
static void compare_extents(struct top *top)
{
    const struct trace *trace = &top->report->trace;
    struct top_extent *own = &top->extent, *other = &top->table->against;

    for (size_t i = 0; i < trace->ranks.count; i++)
        own->ranks += trace->ranks.items[i].host >= 0;
    if (top->request->only_fills)
        *other = *own;
    else if (own->ranks != other->ranks || own->steps != other->steps)
        report_add_missing(
            top->report,
            "The runs differ in size, so their totals are not comparable: %lld against %lld ranks, "
            "with %lld against %lld steps in all. Select equally many with --ranks and "
            "--steps.",
            (long long)own->ranks, (long long)other->ranks, (long long)own->steps,
            (long long)other->steps);
}

static int finish(void *state, struct error *err)
{
    struct top *top = state;
    struct top_table *table = top->table;
    struct report *report = top->report;
    struct top_totals totals = {0};
    bool only_copies = top->has_work && !top->has_slices && !top->request->cpu;

    if (table->by == TOP_BY_AUTO)
        table->by =
            is_by_kernel(top) || top->request->gpu || only_copies ? TOP_BY_KERNEL : TOP_BY_OP;
    table->uses_samples = top->has_samples && !top->has_lines;
    table->is_tree = table->by == TOP_BY_SCOPE || top->request->folded;
    int rc =
        top_aggregate(top->items, top->sorter, &report->trace, top->request, table, &totals, err);

    if (rc == 0 && (table->failed || table->names.text.failed))
        rc = error_no_memory(err);
    if (top->request->against)
        compare_extents(top);
    if (rc < 0 || top->request->only_fills)
        return rc;
    top_table_finish(table);
    rc = top_tables_write(table, top->request, top->brief, &report->result, err);
    if (rc == 0 && !top->brief) {
        bool is_known = totals.flops && !totals.without_flops;

        json_writer_rate(&report->result, "flops", is_known ? (double)totals.flops : NAN);
        report_missing(top, &totals);
    }
    return rc;
}

const struct analysis top_analysis = {
    .needs_args = true,
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .on_match = on_match,
    .finish = finish,
};
