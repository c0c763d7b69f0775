#include "store/trim/range_summary.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/model/step_name.h"
#include "store/batch.h"

/* A period lasts at least this long for each process that has steps, so the number of summaries
 * depends neither on the length of a step nor on the ranks of a node. */
#define PERIOD_PER_PROCESS_NS (30 * NS_PER_MS)

#define MAX_PER_PERIOD 24

/* A sum keeps its arguments from 4% of its period on, and is kept at all from 0.5% on. */
#define ARGS_DIVISOR 25
#define KEPT_DIVISOR 200

void range_summary_free(struct range_summary *summary)
{
    free(summary->sums.items);
    free(summary->cuts.items);
    map_free(&summary->places);
    map_free(&summary->stepping);
}

bool range_summary_covers(const struct event *event, const char *name)
{
    if (event->category != CATEGORY_USER_ANNOTATION || event->shape != SHAPE_SLICE ||
        event_is_summary(event, name))
        return false;
    if (event_op(event) == OP_NONE)
        return event->name;
    /* Only a blocking call or a wait holds the rank up. */
    return event_is_hooked(event) && !fields_has(&event->fields, FIELD_ASYNC);
}

struct range_sum range_summary_of(uint32_t process, const struct event *event)
{
    struct range_sum sum = {
        .process = process,
        .start_ns = event->start_ns,
        .end_ns = event->end_ns,
        .busy_ns = MAX(event->end_ns - event->start_ns, 0),
        .calls = 1,
    };

    if (event_op(event) == OP_NONE) {
        sum.name = event->name;
        sum.args = (uint32_t)fields_get(&event->fields, FIELD_ARGS, 0);
    }
    return sum;
}

bool range_summary_add(struct range_summary *summary, Ct__Process *const *processes,
                       uint32_t process, const struct event *event, const char *name)
{
    if (op_family(event_op(event)) == FAMILY_COLLECTIVE)
        return map_insert(&summary->stepping, processes[process]->id);
    if (event->category != CATEGORY_USER_ANNOTATION)
        return true;
    if (range_summary_covers(event, name))
        return ARRAY_PUSH(summary->sums, range_summary_of(process, event));
    if (step_name_number(name) == STEP_NONE && !fields_has(&event->fields, FIELD_STEP))
        return true;
    return map_insert(&summary->stepping, processes[process]->id) &&
           ARRAY_PUSH(summary->cuts, (struct period_cut){process, event->start_ns}) &&
           ARRAY_PUSH(summary->cuts, (struct period_cut){process, event->end_ns});
}

static int compare_cuts(const void *left, const void *right)
{
    const struct period_cut *a = left, *b = right;

    if (a->process != b->process)
        return COMPARE(a->process, b->process);
    return COMPARE(a->time_ns, b->time_ns);
}

/* Removes the cuts that would make a period too short, and finds each range's period. */
static void assign_periods(struct range_summary *summary)
{
    struct period_cut *cuts = summary->cuts.items;
    int64_t shortest_ns = 0;
    size_t kept = 0;

    ARRAY_SORT(summary->cuts, compare_cuts);
    for (size_t i = 0; i < summary->cuts.count; i++) {
        if (!i || cuts[i].process != cuts[i - 1].process)
            shortest_ns += PERIOD_PER_PROCESS_NS;
    }
    for (size_t i = 0; i < summary->cuts.count; i++) {
        if (!kept || cuts[i].process != cuts[kept - 1].process ||
            cuts[i].time_ns - cuts[kept - 1].time_ns >= shortest_ns)
            cuts[kept++] = cuts[i];
    }
    for (struct range_sum *sum = summary->sums.items; sum < ARRAY_END(summary->sums); sum++) {
        struct period_cut start = {sum->process, sum->start_ns};

        sum->period = (uint32_t)array_count_up_to(cuts, kept, sizeof(start), &start, compare_cuts);
    }
}

/* Joins the sums that have the same process, period, name and arguments. */
static bool join_sums(struct range_summary *summary)
{
    struct range_sum *sums = summary->sums.items;
    size_t kept = 0;

    map_free(&summary->places);
    for (size_t i = 0; i < summary->sums.count; i++) {
        const struct range_sum *sum = &sums[i];
        uint64_t key = hash_pair((uint64_t)sum->process << 32 | sum->period,
                                 (uint64_t)sum->name << 32 | sum->args);
        struct map_slot *place = map_insert(&summary->places, key);

        if (!place)
            return false;
        if (!place->number) {
            sums[kept++] = *sum;
            place->number = kept;
            continue;
        }
        struct range_sum *total = &sums[place->number - 1];

        total->start_ns = MIN(total->start_ns, sum->start_ns);
        total->end_ns = MAX(total->end_ns, sum->end_ns);
        total->busy_ns = MIN(total->busy_ns + sum->busy_ns, EVENT_MAX_NS);
        total->calls += sum->calls;
    }
    summary->sums.count = kept;
    return true;
}

static int compare_sums(const void *left, const void *right)
{
    const struct range_sum *a = left, *b = right;

    if (a->process != b->process)
        return COMPARE(a->process, b->process);
    if (a->period != b->period)
        return COMPARE(a->period, b->period);
    return COMPARE(b->busy_ns, a->busy_ns);
}

/* The sums of one period, longest first. */
struct summed_period {
    struct range_sum *first, *end;
    int64_t length_ns;
};

static struct summed_period period_from(const struct range_summary *summary,
                                        struct range_sum *first)
{
    int64_t start_ns = first->start_ns, end_ns = first->end_ns;
    struct range_sum *sum = first;

    for (; sum < ARRAY_END(summary->sums) && sum->process == first->process &&
           sum->period == first->period;
         sum++) {
        start_ns = MIN(start_ns, sum->start_ns);
        end_ns = MAX(end_ns, sum->end_ns);
    }
    return (struct summed_period){first, sum, end_ns - start_ns};
}

/* Lets the short sums be joined by name. That keeps each name's total exact, which matters when
 * ranks are compared. */
static void forget_minor_args(struct range_summary *summary)
{
    ARRAY_SORT(summary->sums, compare_sums);
    for (struct range_sum *sum = summary->sums.items; sum < ARRAY_END(summary->sums);) {
        struct summed_period period = period_from(summary, sum);

        for (; sum < period.end; sum++) {
            if (sum->busy_ns < period.length_ns / ARGS_DIVISOR ||
                sum - period.first >= MAX_PER_PERIOD / 2)
                sum->args = 0;
        }
    }
}

struct event range_summary_event(const struct range_sum *sum, uint32_t summary_name)
{
    struct event event = {sum->start_ns, sum->end_ns, .name = summary_name,
                          .category = CATEGORY_TRACER, .shape = SHAPE_SLICE};

    if (sum->name)
        fields_set(&event.fields, FIELD_FUNCTION, sum->name);
    if (sum->args)
        fields_set(&event.fields, FIELD_ARGS, sum->args);
    if (sum->calls > 1) {
        fields_set(&event.fields, FIELD_CALLS, sum->calls);
        fields_set(&event.fields, FIELD_BUSY_NS, sum->busy_ns);
    }
    return event;
}

/* Clears the low bits of the times, so that they compress better. Each moves by at most 0.1% of the
 * busy time, and the summary stays within its ranges. */
static struct range_sum rounded(struct range_sum sum)
{
    int64_t unit_ns = 1;

    while (unit_ns < sum.busy_ns / 2048)
        unit_ns *= 2;
    if (sum.end_ns - sum.start_ns < 2 * unit_ns)
        return sum;
    sum.start_ns = (sum.start_ns + unit_ns - 1) / unit_ns * unit_ns;
    sum.end_ns -= sum.end_ns % unit_ns;
    sum.busy_ns -= sum.busy_ns % unit_ns;
    return sum;
}

static bool write_period(struct summed_period period, struct string_table *names,
                         struct columns_writer *out, Ct__Process *counted)
{
    uint32_t name = string_table_add_string(names, RANGE_SUMMARY);

    for (const struct range_sum *sum = period.first; sum < period.end; sum++) {
        if (sum->busy_ns < period.length_ns / KEPT_DIVISOR || sum - period.first >= MAX_PER_PERIOD)
            break;
        struct range_sum kept = rounded(*sum);
        struct event event = range_summary_event(&kept, name);

        if (!name || !columns_writer_copy(out, sum->process, 0, &event, names))
            return false;
        if (counted)
            batch_count_row(counted, sum->start_ns, sum->end_ns);
    }
    return true;
}

bool range_summary_write(struct range_summary *summary, Ct__Process *const *processes,
                         bool counts_rows, struct string_table *names, struct columns_writer *out)
{
    assign_periods(summary);
    bool done = join_sums(summary);

    forget_minor_args(summary);
    done = done && join_sums(summary);
    ARRAY_SORT(summary->sums, compare_sums);
    for (struct range_sum *sum = summary->sums.items; done && sum < ARRAY_END(summary->sums);) {
        struct summed_period period = period_from(summary, sum);
        Ct__Process *process = processes[sum->process];

        if (map_find(&summary->stepping, process->id))
            done = write_period(period, names, out, counts_rows ? process : NULL);
        sum = period.end;
    }
    summary->sums.count = summary->cuts.count = 0;
    return done;
}
