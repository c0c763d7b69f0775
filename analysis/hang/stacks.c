#include "analysis/hang/stacks.h"

#include <stdlib.h>

#include "analysis/hang/model.h"
#include "analysis/report/json_writer.h"
#include "base/clock.h"

/* A thread runs on for a while after a timeout or a signal has released it. */
#define KEPT_STACKS 256

/* The ranks of a hang are not all released at the same instant. */
#define RELEASE_MARGIN_NS (250 * NS_PER_MS)

struct timed_stack {
    int64_t start_ns, end_ns;
    uint32_t name;
    bool is_unfinished;
};

/* The latest stacks of one kind on one thread, in no order. */
typedef ARRAY(struct timed_stack) stack_list;

enum stack_kind {
    OTHER_STANDING, /* by track */
    MAIN_STANDING,  /* by rank */
    MAIN_SAMPLES,   /* by rank */
};

static uint64_t key_of(enum stack_kind kind, uint64_t number)
{
    return (uint64_t)kind << 32 | number;
}

static int compare_latest_first(const void *left, const void *right)
{
    const struct timed_stack *a = left, *b = right;

    if (a->is_unfinished != b->is_unfinished)
        return COMPARE(b->is_unfinished, a->is_unfinished);
    return a->start_ns != b->start_ns ? COMPARE(b->start_ns, a->start_ns)
                                      : COMPARE(b->end_ns, a->end_ns);
}

void hang_stacks_take(struct hang_model *model, const struct event *event)
{
    bool is_sample = event->category == CATEGORY_PYTHON_SAMPLE;
    uint64_t key = key_of(OTHER_STANDING, event->track);
    struct timed_stack seen = {event->start_ns, event->end_ns, event->name,
                               fields_has(&event->fields, FIELD_UNFINISHED)};

    if (fields_has(&event->fields, FIELD_MAIN_THREAD))
        key = key_of(is_sample ? MAIN_SAMPLES : MAIN_STANDING, trace_rank_of(model->trace, event));
    else if (is_sample)
        return;
    stack_list *list = map_find_or_add(&model->stacks.lists, key, sizeof(*list));

    if (!list || !ARRAY_PUSH(*list, seen)) {
        model->trace->failed = true;
    } else if (list->count == 2 * (size_t)KEPT_STACKS) {
        ARRAY_SORT(*list, compare_latest_first);
        list->count = KEPT_STACKS;
    }
}

void hang_stacks_free(struct hang_stacks *stacks)
{
    MAP_EACH (slot, &stacks->lists) {
        if (slot->pointer)
            free(((stack_list *)slot->pointer)->items);
    }
    hang_free_objects(&stacks->lists);
}

/* Whether the thread was here during the oldest stuck operation or, without one, at its end. */
static bool is_of_hang(const struct hang_model *model, const struct timed_stack *stack)
{
    if (!model->stuck.count)
        return stack->is_unfinished;
    const struct stuck_op *stuck = model->stuck.items;
    int64_t margin_ns = MIN(RELEASE_MARGIN_NS, stuck->waited_ns / 4);

    return stack->start_ns < stuck->since_ns + stuck->waited_ns - margin_ns &&
           stack->end_ns > stuck->since_ns + margin_ns;
}

/* Returns the name of the latest such stack, or 0. */
static uint32_t stack_of(const struct hang_model *model, enum stack_kind kind, uint64_t number)
{
    stack_list *list = map_pointer(&model->stacks.lists, key_of(kind, number));

    if (!list)
        return 0;
    ARRAY_SORT(*list, compare_latest_first);
    for (size_t i = 0; i < MIN(list->count, KEPT_STACKS); i++) {
        if (is_of_hang(model, &list->items[i]))
            return list->items[i].name;
    }
    return 0;
}

static bool innermost_frame_has_line(const char *stack)
{
    return stack[strcspn(stack, ":;")] == ':';
}

/* Writes a line for each frame. */
static void add_stack(const struct trace *trace, uint32_t name, struct buffer *out)
{
    char *text = strdup(trace_name(trace, name));

    out->failed |= !text;
    for (char *at = text; at && (at = strchr(at, ';'));)
        *at = '\n';
    json_writer_text(out, "stack", text);
    free(text);
}

void hang_stacks_add_main(const struct hang_model *model, size_t rank, struct buffer *out)
{
    uint32_t standing = stack_of(model, MAIN_STANDING, rank), sampled = 0;

    /* A sample says more about a thread that kept moving, or whose wait was short. */
    if (!innermost_frame_has_line(trace_name(model->trace, standing)))
        sampled = stack_of(model, MAIN_SAMPLES, rank);
    add_stack(model->trace, sampled ? sampled : standing, out);
}

void hang_stacks_add_others(const struct hang_model *model, struct buffer *out)
{
    const struct trace *trace = model->trace;
    bool *is_culprit = calloc(trace->ranks.count + 1, sizeof(*is_culprit));

    out->failed |= !is_culprit;
    for (size_t i = 0; is_culprit && i < model->stuck.count; i++) {
        const struct rank_list *culprits = &model->stuck.items[i].culprits;

        for (size_t j = 0; j < culprits->count; j++)
            is_culprit[culprits->items[j]] = true;
    }
    json_writer_table(out, "other_threads");
    for (size_t i = 0; is_culprit && i < trace->tracks.count; i++) {
        const struct track *track = &trace->tracks.items[i];
        uint32_t name = stack_of(model, OTHER_STANDING, i);

        if (!name || !is_culprit[track->rank])
            continue;
        json_writer_row(out);
        json_writer_number(out, "rank", track->rank);
        json_writer_text(out, "track", trace_name(trace, track->name));
        add_stack(trace, name, out);
    }
    json_writer_end_table(out);
    free(is_culprit);
}
