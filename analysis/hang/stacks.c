#include "analysis/hang/stacks.h"

#include <stdlib.h>

#include "analysis/hang/model.h"
#include "analysis/report/json_writer.h"
#include "base/clock.h"
#include "base/map_numbers.h"

/* A thread that a timeout or a signal releases may stand in a few more places before it ends. */
#define KEPT_STACKS 8

/* The ranks of a hang are not all released at the same instant. */
#define RELEASE_MARGIN_NS (250 * NS_PER_MS)

/* A thread's latest stacks, in no order. An unused one has no name. */
struct thread_stacks {
    struct standing_stack {
        int64_t start_ns, end_ns;
        uint32_t name;
        bool is_unfinished;
    } kept[KEPT_STACKS];
};

/* Whether `a` is the later one. Any stack is later than none. */
static bool is_later(const struct standing_stack *a, const struct standing_stack *b)
{
    if (!a->name || !b->name)
        return a->name;
    if (a->is_unfinished != b->is_unfinished)
        return a->is_unfinished;
    return a->start_ns != b->start_ns ? a->start_ns > b->start_ns : a->end_ns > b->end_ns;
}

void hang_stacks_take(struct hang_model *model, const struct event *event)
{
    struct hang_stacks *stacks = &model->stacks;
    struct thread_stacks *thread =
        map_find_or_add(&stacks->by_track, event->track, sizeof(*thread));
    struct standing_stack seen = {event->start_ns, event->end_ns, event->name,
                                  fields_has(&event->fields, FIELD_UNFINISHED)};

    if (!thread ||
        (fields_has(&event->fields, FIELD_MAIN_THREAD) &&
         !map_set(&stacks->main_tracks, trace_rank_of(model->trace, event), event->track + 1))) {
        model->trace->failed = true;
        return;
    }
    struct standing_stack *earliest = thread->kept;

    for (size_t i = 1; i < KEPT_STACKS; i++) {
        if (is_later(earliest, &thread->kept[i]))
            earliest = &thread->kept[i];
    }
    if (is_later(&seen, earliest))
        *earliest = seen;
}

void hang_stacks_free(struct hang_stacks *stacks)
{
    hang_free_objects(&stacks->by_track);
    map_free(&stacks->main_tracks);
}

/* Whether the thread stood here during the oldest stuck operation or, without one, at its end. */
static bool is_of_hang(const struct hang_model *model, const struct standing_stack *stack)
{
    if (!model->stuck.count)
        return stack->is_unfinished;
    const struct stuck_op *stuck = model->stuck.items;

    return stack->start_ns < stuck->since_ns + stuck->waited_ns - RELEASE_MARGIN_NS &&
           (stack->is_unfinished || stack->end_ns > stuck->since_ns + RELEASE_MARGIN_NS);
}

/* Returns the name of the track's stack, or 0. */
static uint32_t stack_of(const struct hang_model *model, uint64_t track)
{
    const struct thread_stacks *thread = map_pointer(&model->stacks.by_track, track);
    struct standing_stack chosen = {0};

    for (size_t i = 0; thread && i < KEPT_STACKS; i++) {
        if (is_of_hang(model, &thread->kept[i]) && is_later(&thread->kept[i], &chosen))
            chosen = thread->kept[i];
    }
    return chosen.name;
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
    uint64_t track = map_get(&model->stacks.main_tracks, rank);

    add_stack(model->trace, track ? stack_of(model, track - 1) : 0, out);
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
        uint32_t name = stack_of(model, i);

        if (!name || !is_culprit[track->rank] ||
            map_get(&model->stacks.main_tracks, track->rank) == i + 1)
            continue;
        json_writer_row(out);
        json_writer_number(out, "rank", track->rank);
        json_writer_text(out, "track", trace_name(trace, track->name));
        add_stack(trace, name, out);
    }
    json_writer_end_table(out);
    free(is_culprit);
}
