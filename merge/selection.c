#include "merge/selection.h"

#include <stdlib.h>

#include "base/text.h"
#include "merge/step.h"
#include "merge/trimmed.h"

/* The share of the memory budget for holding events. */
#define SORTER_PERCENT 10

struct marked_step {
    uint32_t rank;
    int64_t number, start_ns, end_ns;
    bool is_forward_only;
};

struct event_filter {
    const struct selection *selection;
    struct trace *trace;
    const struct event_sink *sink;
    struct map categories; /* by category: 1 if unwanted, 2 if wanted */
    int64_t passed;

    /* Only for a selection of time or steps. */
    struct sorter *sorter; /* all events, by launch_key() */
    ARRAY(struct marked_step) steps;
    bool has_numbered_steps, has_training_steps;
    int64_t first_ns, last_ns;
};

/* Parses one range of a list ("3", "3-5", "3:5", "3:" or ":5") and moves past its comma. */
static bool take_range(const char **text, int64_t *low, int64_t *high)
{
    const char *start = *text;

    *high = *low = text_take_number(text);
    if (*low < 0 && (*text != start || **text != ':'))
        return false;
    if (**text == '-' || **text == ':') {
        start = ++*text;
        *high = text_take_number(text);
        *high = *text == start ? INT64_MAX : *high;
    }
    return *low <= *high && *high >= 0 && (!**text || (*(*text)++ == ',' && **text));
}

static bool list_is_valid(const char *list)
{
    for (int64_t low, high; list && *list;) {
        if (!take_range(&list, &low, &high))
            return false;
    }
    return true;
}

static bool list_has(const char *list, int64_t number)
{
    for (int64_t low, high; *list && take_range(&list, &low, &high);) {
        if (number >= low && number <= high)
            return true;
    }
    return false;
}

int selection_check(const struct selection *selection, struct error *err)
{
    if (!list_is_valid(selection->ranks))
        return error_set(err, -EINVAL, "--ranks takes numbers such as 0-3,8, not '%s'",
                         selection->ranks);
    if (!list_is_valid(selection->steps))
        return error_set(err, -EINVAL, "--steps takes numbers such as 9 or 9-11, not '%s'",
                         selection->steps);
    if (selection->to_ns && selection->to_ns <= selection->from_ns)
        return error_set(err, -EINVAL, "--to must be later than --from");
    return 0;
}

/* Whether a comma-separated list contains the name. */
static bool names_include(const char *list, const char *name)
{
    for (size_t size; *list; list += size + (list[size] == ',')) {
        size = strcspn(list, ",");
        if (size == strlen(name) && !strncmp(list, name, size))
            return true;
    }
    return false;
}

static bool wants_category(struct event_filter *filter, uint32_t category)
{
    const struct selection *selection = filter->selection;
    struct map_slot *slot = map_insert(&filter->categories, category);

    if (slot && !slot->number) {
        const char *name = trace_category_name(filter->trace, category);
        const char *only = selection->categories, *skipped = selection->skipped_categories;
        bool is_listed = !only || names_include(only, name);

        slot->number = is_listed && !(skipped && names_include(skipped, name)) ? 2 : 1;
    }
    filter->trace->failed |= !slot;
    return slot && slot->number == 2;
}

/* Passes an event to the sink if its category is wanted. Flow arrows always pass: they have a
 * category of their own, and are dropped later if one of their slices is missing. */
static int pass_on(struct event_filter *filter, struct event *event, struct error *err)
{
    if (!event_is_flow(event) && !wants_category(filter, event->category))
        return 0;
    filter->passed += !event_is_flow(event);
    return filter->sink->take(filter->sink->context, event, err);
}

/* Sorts each CUDA call directly before the GPU work that it launched. That work belongs to the step
 * that launched it, however late it runs. */
static struct sort_key launch_key(const struct event_filter *filter, const struct event *event)
{
    int64_t correlation = fields_get(&event->fields, FIELD_CORRELATION, 0);

    if (correlation <= 0 || !filter->selection->steps)
        return (struct sort_key){{0}};
    return (struct sort_key){{(uint64_t)trace_rank_of(filter->trace, event) << 32 |
                                  (uint32_t)fields_get(&event->fields, FIELD_PROCESS, 0),
                              (uint64_t)correlation, !event_is_cuda_call(event)}};
}

/* Like step_of(), but also accepts the summary that replaces a step's range in a trimmed trace. */
static int64_t step_or_summary_of(const struct trace *trace, const struct event *event)
{
    if (event->category == CATEGORY_TRACER && !fields_has(&event->fields, FIELD_CALLS) &&
        !strcmp(trace_name(trace, event->name), STEP_SUMMARY))
        return MAX(fields_get(&event->fields, FIELD_STEP, STEP_UNNUMBERED), STEP_UNNUMBERED);
    return step_of(trace, event);
}

static int take_event(void *context, struct event *event, struct error *err)
{
    struct event_filter *filter = context;
    uint32_t rank = trace_rank_of(filter->trace, event);
    int64_t step = filter->selection->steps ? step_or_summary_of(filter->trace, event) : STEP_NONE;

    if (event->category != CATEGORY_SAMPLE && !selection_has_rank(filter->selection, rank))
        return 0;
    if (!filter->sorter)
        return pass_on(filter, event, err);
    bool is_forward_only = fields_has(&event->fields, FIELD_FORWARD_ONLY);

    filter->has_numbered_steps |= step >= 0 && !is_forward_only;
    filter->has_training_steps |= step != STEP_NONE && !is_forward_only;
    if (step != STEP_NONE &&
        !ARRAY_PUSH(filter->steps, (struct marked_step){rank, step, event->start_ns, event->end_ns,
                                                        is_forward_only}))
        return error_no_memory(err);
    return sorter_add_event(filter->sorter, launch_key(filter, event), event, err);
}

static int compare_steps(const void *left, const void *right)
{
    const struct marked_step *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns)
                                      : COMPARE(b->end_ns, a->end_ns);
}

/* Reduces filter->steps to the selected steps. If no step has a number, each rank's are counted
 * from 0. A step nested inside another is ignored, and so are forward passes beside other steps. */
static int keep_selected_steps(struct event_filter *filter, struct error *err)
{
    struct marked_step *steps = filter->steps.items, last = {.rank = UINT32_MAX};
    int64_t lowest = INT64_MAX, highest = -1;
    size_t kept = 0;

    ARRAY_SORT(filter->steps, compare_steps);
    for (size_t i = 0; i < filter->steps.count; i++) {
        struct marked_step step = steps[i];

        if ((step.number < 0 && filter->has_numbered_steps) ||
            (step.is_forward_only && filter->has_training_steps) ||
            (step.rank == last.rank && step.end_ns <= last.end_ns))
            continue;
        if (step.number < 0)
            step.number = step.rank == last.rank ? last.number + 1 : 0;
        lowest = MIN(lowest, step.number);
        highest = MAX(highest, step.number);
        last = step;
        if (!list_has(filter->selection->steps, step.number))
            continue;
        struct marked_step *before = kept ? &steps[kept - 1] : NULL;

        /* Reports count the time between two steps towards the first, so its events must stay. */
        if (before && before->rank == step.rank && before->number + 1 == step.number)
            before->end_ns = MAX(before->end_ns, step.start_ns);
        steps[kept++] = step;
    }
    filter->steps.count = kept;
    if (highest < 0)
        return error_set(
            err, -ENOENT,
            "the trace marks no steps; record them with torch.profiler's step(), or as "
            "ranges named 'step', or select by --from and --to");
    if (!kept)
        return error_set(err, -ENOENT, "the trace has no step %s; its steps are %lld to %lld",
                         filter->selection->steps, (long long)lowest, (long long)highest);
    return 0;
}

static bool starts_in_a_step(const struct event_filter *filter, const struct event *event)
{
    struct marked_step wanted = {trace_rank_of(filter->trace, event), 0, event->start_ns, INT64_MIN,
                                 false};
    const struct marked_step *steps = filter->steps.items;
    size_t low =
        array_count_up_to(steps, filter->steps.count, sizeof(*steps), &wanted, compare_steps);

    return low && steps[low - 1].rank == wanted.rank && event->start_ns < steps[low - 1].end_ns;
}

/* Whether the event lies in the selected steps and time. `launch` remembers the latest CUDA call:
 * its key, with the last part replaced by whether that call was in a selected step. */
static bool is_in_time(const struct event_filter *filter, const struct event *event,
                       struct sort_key key, struct sort_key *launch)
{
    const struct selection *selection = filter->selection;
    bool in_step = !selection->steps || event->category == CATEGORY_SAMPLE;

    if (!in_step && key.part[1] && key.part[0] == launch->part[0] && key.part[1] == launch->part[1])
        in_step = launch->part[2];
    else if (!in_step)
        in_step = starts_in_a_step(filter, event);
    if (event_is_cuda_call(event))
        *launch = (struct sort_key){{key.part[0], key.part[1], in_step}};
    return in_step &&
           (event->end_ns > selection->from_ns || event->start_ns >= selection->from_ns) &&
           (!selection->to_ns || event->start_ns < selection->to_ns);
}

/* Whether the event marks a time whose events were lost or trimmed. */
static bool is_gap(const struct trace *trace, const struct event *event)
{
    return trimmed_is_gap(trace, event) ||
           (event->category == CATEGORY_TRACER && event->shape == SHAPE_SLICE &&
            fields_has(&event->fields, FIELD_CAUSE));
}

/* Goes through the sorted events. The first pass finds the time span of the selected ones, and the
 * second (`delivers`) passes on what lies in that span. A gap is clipped to the span even if it
 * began earlier, since its time would otherwise look idle. */
static int replay(struct event_filter *filter, bool delivers, struct error *err)
{
    struct sort_key launch = {{0}};
    struct sorted_record record;
    struct event event;
    int rc = sorter_rewind(filter->sorter, err);

    while (rc >= 0 && (rc = sorter_next(filter->sorter, &record, err)) > 0) {
        event_unpack(&event, record.data);
        if (is_gap(filter->trace, &event)) {
            event.start_ns = MAX(event.start_ns, filter->first_ns);
            event.end_ns = MIN(event.end_ns, filter->last_ns);
            if (!delivers || event.start_ns > event.end_ns)
                continue;
        } else if (!is_in_time(filter, &event, record.key, &launch)) {
            continue;
        }
        if (!delivers && event.category != CATEGORY_SAMPLE && !event_is_python_stack(&event)) {
            filter->first_ns = MIN(filter->first_ns, event.start_ns);
            filter->last_ns = MAX(filter->last_ns, event.end_ns);
        } else if (delivers && event.start_ns >= filter->first_ns &&
                   event.end_ns <= filter->last_ns) {
            event.start_ns -= filter->first_ns;
            event.end_ns -= filter->first_ns;
            rc = pass_on(filter, &event, err);
        }
    }
    return rc;
}

static int deliver_sorted(struct event_filter *filter, struct error *err)
{
    struct trace *trace = filter->trace;
    int rc = filter->selection->steps ? keep_selected_steps(filter, err) : 0;

    if (rc == 0)
        rc = replay(filter, false, err);
    if (rc == 0 && filter->first_ns > filter->last_ns)
        return error_set(err, -ENOENT,
                         "no event lies between --from and --to, which count from the trace's "
                         "start; it lasts %s",
                         text_duration((double)trace->duration_ns).text);
    if (rc < 0)
        return rc;
    trace->base_unix_ns += filter->first_ns;
    trace->duration_ns = filter->last_ns - filter->first_ns;
    return replay(filter, true, err);
}

bool selection_has_rank(const struct selection *selection, size_t rank)
{
    return !selection->ranks || list_has(selection->ranks, (int64_t)rank);
}

static int leave_out_ranks(const char *list, struct trace *trace, struct error *err)
{
    bool has_any = false;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (list_has(list, (int64_t)i)) {
            has_any |= !trace->ranks.items[i].left_out;
            continue;
        }
        trace->ranks.items[i] = (struct rank){.host = -1, .code = UNKNOWN, .left_out = true};
        trace->partial = true;
    }
    if (!has_any)
        return error_set(err, -ENOENT,
                         "the trace has no rank %s; 'collector report' lists its ranks", list);
    return 0;
}

/* Sets an error that lists the categories which the trace does have. */
static int fail_no_category(const struct event_filter *filter, struct error *err)
{
    struct buffer names = {0};

    MAP_EACH (slot, &filter->categories)
        buffer_printf(&names, "%s%s", names.size ? ", " : "",
                      trace_category_name(filter->trace, (uint32_t)slot->key));
    error_format(err, "no event is of the selected categories; the trace has %s",
                 buffer_string(&names));
    buffer_free(&names);
    return -ENOENT;
}

int selection_apply(const struct selection *selection, struct trace *trace,
                    const struct sort_budget *budget, const struct event_source *source,
                    const struct event_sink *sink, struct error *err)
{
    struct event_filter filter = {selection, trace, sink, .first_ns = INT64_MAX,
                                  .last_ns = INT64_MIN};
    bool by_time = selection->steps || selection->from_ns || selection->to_ns;
    bool by_category = selection->categories || selection->skipped_categories;

    if (!selection_is_partial(selection))
        return source->read(source->context, sink, err);
    if (by_time && !(filter.sorter = sorter_create(budget, SORTER_PERCENT)))
        return error_no_memory(err);
    int rc = source->read(source->context, &(struct event_sink){take_event, &filter}, err);

    if (rc == 0 && selection->ranks)
        rc = leave_out_ranks(selection->ranks, trace, err);
    if (rc == 0 && by_time)
        rc = deliver_sorted(&filter, err);
    if (rc == 0 && by_category && !filter.passed)
        rc = fail_no_category(&filter, err);
    sorter_destroy(filter.sorter);
    map_free(&filter.categories);
    free(filter.steps.items);
    return rc;
}
