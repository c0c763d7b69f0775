/* Tracks what each rank was last doing and until when anything is known of it, and decides whether
 * it has died or its node has fallen silent. */
#include "analysis/hang/model.h"
#include "base/clock.h"
#include "base/text.h"

/* A rank must be this far behind the others to count as gone. A node reports four times a second,
 * and a launcher takes about two seconds to kill a job. */
#define MIN_ABSENCE_NS (3 * NS_PER_S)

/* Whether `a` is later than `b`, by end or by start. Ties go by name, so that the order of the
 * events does not matter. */
static bool is_later(const struct trace *trace, struct rank_event a, struct rank_event b,
                     bool by_end)
{
    if (!b.name)
        return true;
    if (by_end && a.end_ns != b.end_ns)
        return a.end_ns > b.end_ns;
    if (a.start_ns != b.start_ns)
        return a.start_ns > b.start_ns;
    return strcmp(trace_name(trace, a.name), trace_name(trace, b.name)) < 0;
}

static void keep_later(const struct trace *trace, struct rank_event *kept,
                       const struct event *event, bool by_end)
{
    struct rank_event seen = {(uint32_t)fields_get(&event->fields, FIELD_FUNCTION, event->name),
                              event->start_ns, event->end_ns};

    if (seen.name && is_later(trace, seen, *kept, by_end))
        *kept = seen;
}

static void take_tracer_event(const struct trace *trace, struct hang_rank *rank,
                              const struct event *event)
{
    if (text_after(trace_name(trace, event->name), "capture"))
        keep_later(trace, &rank->window, event, false);
    else if (!strcmp(trace_name(trace, event->name), "lost events"))
        rank->gap_ns = MAX(rank->gap_ns, event->end_ns);
    else if (!strcmp(trace_name(trace, event->name), "no GPU events"))
        rank->gpu_gap_ns = MAX(rank->gpu_gap_ns, event->end_ns);
    else if (!strcmp(trace_name(trace, event->name), UNFINISHED_GPU_WORK))
        rank->gpu_busy_ns = MAX(rank->gpu_busy_ns, event->end_ns);
}

static void take_finished(const struct trace *trace, struct hang_rank *rank,
                          const struct event *event)
{
    bool is_mpi = event->category == CATEGORY_MPI;

    /* CUPTI reports its own flushes, which go on in a job that hangs. */
    if (event->category == CATEGORY_OVERHEAD)
        return;
    /* NCCL's network sends and marks are not the job's own calls, so they are never `last`. */
    if (event_op(event) == OP_NETWORK)
        rank->sent_ns = MAX(rank->sent_ns, event->end_ns);
    else if (event->category != CATEGORY_NCCL || event->shape != SHAPE_MARK)
        keep_later(trace, &rank->last, event, true);
    if (is_mpi && text_after(trace_name(trace, event->name), "MPI_Test"))
        rank->polled_ns = MAX(rank->polled_ns, event->end_ns);
    else
        rank->worked_ns = MAX(rank->worked_ns, event->end_ns);
    /* A hooked operation that failed or was abandoned has SLACK_UNKNOWN. */
    bool has_succeeded =
        event_is_hooked(event) && fields_get(&event->fields, FIELD_SLACK_NS, 0) != SLACK_UNKNOWN;

    if ((is_mpi || has_succeeded) && event_communicates(event))
        rank->transferred_ns = MAX(rank->transferred_ns, event->end_ns);
    rank->has_gpu_work |= event_is_on_gpu(event);
    if (event_is_on_gpu(event) || (event->category == CATEGORY_NCCL && event_communicates(event) &&
                                   nccl_run_is_confirmed(event)))
        rank->gpu_ns = MAX(rank->gpu_ns, event->end_ns);
}

void ranks_take(struct hang_model *model, const struct event *event)
{
    struct hang_rank *rank = &model->ranks[trace_rank_of(model->trace, event)];

    rank->until_ns = MAX(rank->until_ns, event->end_ns);
    if (event->category == CATEGORY_TRACER)
        take_tracer_event(model->trace, rank, event);
    else if (!fields_has(&event->fields, FIELD_UNFINISHED))
        take_finished(model->trace, rank, event);
    else if (event->category == CATEGORY_USER_ANNOTATION && !event_is_hooked(event))
        keep_later(model->trace, &rank->range, event, false);
    else if (!fields_has(&event->fields, FIELD_ASYNC))
        keep_later(model->trace, &rank->inside, event, false);
}

/* A rank is known until it was last heard from, but a selection may have cut the trace before
 * that. */
void ranks_find_ends(struct hang_model *model)
{
    const struct trace *trace = model->trace;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        int64_t heard_ns = trace_time_of(trace, trace->ranks.items[i].heard_unix_ns);
        struct hang_rank *rank = &model->ranks[i];

        rank->until_ns = MAX(rank->until_ns, MIN(heard_ns, trace->duration_ns));
        model->end_ns = MAX(model->end_ns, rank->until_ns);
    }
}

bool ranks_has_stuck_gpu(const struct hang_model *model, size_t number)
{
    const struct hang_rank *rank = &model->ranks[number];

    return ranks_may_wait(model->trace, (int)number) && rank->has_flushed_work &&
           rank->gpu_busy_ns > rank->gpu_ns && rank->until_ns - rank->worked_ns >= model->after_ns;
}

bool ranks_may_wait(const struct trace *trace, int rank)
{
    const struct rank *info = &trace->ranks.items[rank];
    return info->end != RANK_EXIT || info->code > 0 || info->was_stopped;
}

/* `hung_ns` is when the first wait became a hang. A rank that ended after that was probably killed
 * because of the hang, so it is not the cause. A rank that exited cleanly has left the others
 * waiting, unless they had all aborted their operations. */
static enum rank_presence presence_of(const struct hang_model *model, int number, int64_t hung_ns,
                                      bool all_gave_up)
{
    const struct rank *rank = &model->trace->ranks.items[number];
    int64_t until_ns = model->ranks[number].until_ns;
    bool is_behind = model->end_ns - until_ns >= MIN_ABSENCE_NS;

    if (rank->left_out)
        return PRESENT;
    if (rank->host < 0)
        return SILENT;
    if (rank->end == RANK_RUNNING || rank->end == RANK_LOST)
        return is_behind && rank->heard_unix_ns ? SILENT : PRESENT;
    /* Other tools do not record how a rank ended. */
    if (rank->was_stopped || (rank->end == RANK_UNKNOWN && !rank->heard_unix_ns))
        return PRESENT;
    bool left_others = !ranks_may_wait(model->trace, number) && !all_gave_up;
    bool ended_long_ago = is_behind && model->end_ns - until_ns >= model->after_ns;

    return left_others || until_ns < hung_ns || ended_long_ago ? DEAD : PRESENT;
}

void ranks_find_presence(struct hang_model *model)
{
    int64_t first_ns = EVENT_MAX_NS;
    bool any_waits = false;

    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->state != CALL_INSIDE)
            continue;
        first_ns = MIN(first_ns, call->since_ns);
        any_waits |= !call->was_aborted;
    }
    bool has_hang = first_ns < EVENT_MAX_NS;

    for (size_t i = 0; i < model->trace->ranks.count; i++)
        model->ranks[i].presence = presence_of(
            model, (int)i, has_hang ? first_ns + model->after_ns : 0, has_hang && !any_waits);
}

bool ranks_is_blind(const struct hang_model *model, int number, int64_t after_ns)
{
    const struct rank *info = &model->trace->ranks.items[number];
    const struct hang_rank *rank = &model->ranks[number];

    if (info->left_out || rank->gap_ns >= after_ns || (info->lost && rank->gap_ns == NONE))
        return true;
    return rank->window.name && (rank->window.start_ns > after_ns ||
                                 rank->until_ns - rank->window.end_ns >= model->after_ns);
}
