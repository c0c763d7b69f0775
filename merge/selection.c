#include "merge/selection.h"

#include <stdlib.h>

#include "base/text.h"
#include "merge/step.h"
#include "merge/trimmed.h"

#define HELD_PERCENT 10

struct step_range {
    uint32_t rank;
    int64_t number, start_ns, end_ns;
};

struct selecting {
    const struct selection *selection;
    struct trace *trace;
    const struct event_sink *sink;
    struct map categories; /* 1 if unwanted and 2 if wanted, by number */
    int64_t passed;

    /* For a choice of time or steps. */
    struct sorter *held; /* by launch, with the call first */
    ARRAY(struct step_range) steps;
    bool has_numbered_steps;
    int64_t first_ns, last_ns;
};

/* Reads one of "3", "3-5", "3:5", "3:" and ":5". */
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

static bool names_include(const char *list, const char *name)
{
    for (size_t size; *list; list += size + (list[size] == ',')) {
        size = strcspn(list, ",");
        if (size == strlen(name) && !strncmp(list, name, size))
            return true;
    }
    return false;
}

static bool wants_category(struct selecting *selecting, uint32_t category)
{
    const struct selection *selection = selecting->selection;
    struct map_slot *slot = map_insert(&selecting->categories, category);

    if (slot && !slot->number) {
        const char *name = trace_category_name(selecting->trace, category);

        slot->number =
            1 + ((!selection->categories || names_include(selection->categories, name)) &&
                 !(selection->skipped_categories &&
                   names_include(selection->skipped_categories, name)));
    }
    selecting->trace->failed |= !slot;
    return slot && slot->number == 2;
}

/* An arrow has a category of its own, and goes when one of its slices does. */
static int pass_on(struct selecting *selecting, struct event *event, struct error *err)
{
    if (!event_is_flow(event) && !wants_category(selecting, event->category))
        return 0;
    selecting->passed += !event_is_flow(event);
    return selecting->sink->take(selecting->sink->context, event, err);
}

/* GPU work belongs to the step that launched it, however late it runs. */
static struct sort_key launch_key(const struct selecting *selecting, const struct event *event)
{
    int64_t correlation = fields_get(&event->fields, FIELD_CORRELATION, 0);

    if (correlation <= 0 || !selecting->selection->steps)
        return (struct sort_key){{0}};
    return (struct sort_key){{(uint64_t)trace_rank_of(selecting->trace, event) << 32 |
                                  (uint32_t)fields_get(&event->fields, FIELD_PROCESS, 0),
                              (uint64_t)correlation, !event_is_cuda_call(event)}};
}

/* The summary of a range that trimming has dropped stands for that step. */
static int64_t step_or_summary_of(const struct trace *trace, const struct event *event)
{
    if (event->category == CATEGORY_TRACER && !fields_has(&event->fields, FIELD_CALLS) &&
        !strcmp(trace_name(trace, event->name), STEP_SUMMARY))
        return MAX(fields_get(&event->fields, FIELD_STEP, STEP_UNNUMBERED), STEP_UNNUMBERED);
    return step_of(trace, event);
}

static int take(void *context, struct event *event, struct error *err)
{
    struct selecting *selecting = context;
    uint32_t rank = trace_rank_of(selecting->trace, event);
    int64_t step =
        selecting->selection->steps ? step_or_summary_of(selecting->trace, event) : STEP_NONE;

    if (event->category != CATEGORY_SAMPLE && selecting->selection->ranks &&
        !list_has(selecting->selection->ranks, rank))
        return 0;
    if (!selecting->held)
        return pass_on(selecting, event, err);
    selecting->has_numbered_steps |= step >= 0;
    if (step != STEP_NONE &&
        !ARRAY_PUSH(selecting->steps,
                    (struct step_range){rank, step, event->start_ns, event->end_ns}))
        return error_no_memory(err);
    return sorter_add_event(selecting->held, launch_key(selecting, event), event, err);
}

static int compare_steps(const void *left, const void *right)
{
    const struct step_range *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns)
                                      : COMPARE(b->end_ns, a->end_ns);
}

/* Leaves the selected ones. Steps without numbers are counted from 0, and one inside another is
 * none. */
static int choose_steps(struct selecting *selecting, struct error *err)
{
    struct step_range *steps = selecting->steps.items, last = {.rank = UINT32_MAX};
    int64_t lowest = INT64_MAX, highest = -1;
    size_t kept = 0;

    ARRAY_SORT(selecting->steps, compare_steps);
    for (size_t i = 0; i < selecting->steps.count; i++) {
        struct step_range step = steps[i];

        if ((step.number < 0 && selecting->has_numbered_steps) ||
            (step.rank == last.rank && step.end_ns <= last.end_ns))
            continue;
        if (step.number < 0)
            step.number = step.rank == last.rank ? last.number + 1 : 0;
        lowest = MIN(lowest, step.number);
        highest = MAX(highest, step.number);
        last = step;
        if (list_has(selecting->selection->steps, step.number))
            steps[kept++] = step;
    }
    selecting->steps.count = kept;
    if (highest < 0)
        return error_set(
            err, -ENOENT,
            "the trace marks no steps; record them with torch.profiler's step(), or as "
            "ranges named 'step', or select by --from and --to");
    if (!kept)
        return error_set(err, -ENOENT, "the trace has no step %s; its steps are %lld to %lld",
                         selecting->selection->steps, (long long)lowest, (long long)highest);
    return 0;
}

static bool starts_in_a_step(const struct selecting *selecting, const struct event *event)
{
    struct step_range wanted = {trace_rank_of(selecting->trace, event), 0, event->start_ns,
                                INT64_MIN};
    const struct step_range *steps = selecting->steps.items;
    size_t low =
        array_count_up_to(steps, selecting->steps.count, sizeof(*steps), &wanted, compare_steps);

    return low && steps[low - 1].rank == wanted.rank && event->start_ns < steps[low - 1].end_ns;
}

/* `launch` is the key of the last call, with the verdict on it in its last part. */
static bool is_in_time(const struct selecting *selecting, const struct event *event,
                       struct sort_key key, struct sort_key *launch)
{
    const struct selection *selection = selecting->selection;
    bool in_step = !selection->steps || event->category == CATEGORY_SAMPLE;

    if (!in_step && key.part[1] && key.part[0] == launch->part[0] && key.part[1] == launch->part[1])
        in_step = launch->part[2];
    else if (!in_step)
        in_step = starts_in_a_step(selecting, event);
    if (event_is_cuda_call(event))
        *launch = (struct sort_key){{key.part[0], key.part[1], in_step}};
    return in_step &&
           (event->end_ns > selection->from_ns || event->start_ns >= selection->from_ns) &&
           (!selection->to_ns || event->start_ns < selection->to_ns);
}

static bool is_gap(const struct trace *trace, const struct event *event)
{
    return trimmed_is_gap(trace, event) ||
           (event->category == CATEGORY_TRACER && event->shape == SHAPE_SLICE &&
            fields_has(&event->fields, FIELD_CAUSE));
}

/* The first pass finds the span, and the second delivers what lies in it. A gap is cut to the span
 * wherever it began, or its time would look idle. */
static int replay(struct selecting *selecting, bool delivers, struct error *err)
{
    struct sort_key launch = {{0}};
    struct sorted_record record;
    struct event event;
    int rc = sorter_rewind(selecting->held, err);

    while (rc >= 0 && (rc = sorter_next(selecting->held, &record, err)) > 0) {
        event_unpack(&event, record.data);
        if (is_gap(selecting->trace, &event)) {
            event.start_ns = MAX(event.start_ns, selecting->first_ns);
            event.end_ns = MIN(event.end_ns, selecting->last_ns);
            if (!delivers || event.start_ns > event.end_ns)
                continue;
        } else if (!is_in_time(selecting, &event, record.key, &launch)) {
            continue;
        }
        if (!delivers && event.category != CATEGORY_SAMPLE) {
            selecting->first_ns = MIN(selecting->first_ns, event.start_ns);
            selecting->last_ns = MAX(selecting->last_ns, event.end_ns);
        } else if (delivers && event.start_ns >= selecting->first_ns &&
                   event.end_ns <= selecting->last_ns) {
            event.start_ns -= selecting->first_ns;
            event.end_ns -= selecting->first_ns;
            rc = pass_on(selecting, &event, err);
        }
    }
    return rc;
}

static int deliver_held(struct selecting *selecting, struct error *err)
{
    struct trace *trace = selecting->trace;
    int rc = selecting->selection->steps ? choose_steps(selecting, err) : 0;

    if (rc == 0)
        rc = replay(selecting, false, err);
    if (rc == 0 && selecting->first_ns > selecting->last_ns)
        return error_set(err, -ENOENT,
                         "no event lies between --from and --to, which count from the trace's "
                         "start; it lasts %s",
                         text_duration((double)trace->duration_ns).text);
    if (rc < 0)
        return rc;
    trace->base_unix_ns += selecting->first_ns;
    trace->duration_ns = selecting->last_ns - selecting->first_ns;
    return replay(selecting, true, err);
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

static int refuse_categories(const struct selecting *selecting, struct error *err)
{
    struct buffer names = {0};

    MAP_EACH (slot, &selecting->categories)
        buffer_printf(&names, "%s%s", names.size ? ", " : "",
                      trace_category_name(selecting->trace, (uint32_t)slot->key));
    error_format(err, "no event is of the selected categories; the trace has %s",
                 buffer_string(&names));
    buffer_free(&names);
    return -ENOENT;
}

int selection_apply(const struct selection *selection, struct trace *trace,
                    const struct sort_budget *budget, const struct event_source *source,
                    const struct event_sink *sink, struct error *err)
{
    struct selecting selecting = {selection, trace, sink, .first_ns = INT64_MAX,
                                  .last_ns = INT64_MIN};
    bool by_time = selection->steps || selection->from_ns || selection->to_ns;
    bool by_category = selection->categories || selection->skipped_categories;

    if (!selection_is_partial(selection))
        return source->read(source->context, sink, err);
    if (by_time && !(selecting.held = sorter_create(budget, HELD_PERCENT)))
        return error_no_memory(err);
    int rc = source->read(source->context, &(struct event_sink){take, &selecting}, err);

    if (rc == 0 && selection->ranks)
        rc = leave_out_ranks(selection->ranks, trace, err);
    if (rc == 0 && by_time)
        rc = deliver_held(&selecting, err);
    if (rc == 0 && by_category && !selecting.passed)
        rc = refuse_categories(&selecting, err);
    sorter_destroy(selecting.held);
    map_free(&selecting.categories);
    free(selecting.steps.items);
    return rc;
}
