#include "analysis/steps/breakdown.h"

#include <stdlib.h>

#include "analysis/steps/activity.h"
#include "analysis/steps/idle_places.h"
#include "analysis/steps/strips.h"
#include "base/heap.h"

/* A gap between kernels that is longer than this is not put down to the overhead of launching. */
#define MAX_LAUNCH_GAP_NS 500000

/* A kernel that starts this soon after its launch had nothing else to wait for. */
#define MAX_LAUNCH_DELAY_NS 50000

/* See judge_first_wait(). */
#define BACKLOG_DIVISOR 10

#define NO_POINT INT64_MAX

_Static_assert(SPAN_COUNT <= 32, "each kind of span needs a bit");

/* The record of an operation in the sorter, whose key is its rank, start and index. */
struct op_start {
    int64_t ready_ns, end_ns;
    uint32_t position, members, needs, kind;
};

/* The sweep merges three sorted sources into a rank's points: its steps, the starts of its
 * operations, and the ends of the operations that have begun. Between points, it counts time by the
 * spans that are open. */
struct breakdown_sweep {
    struct step_model *model;
    struct sorter *starts;
    struct sorted_record start;    /* the next operation to begin */
    int more_starts;               /* 1 if `start` is valid; else 0 or an error */
    ARRAY(struct rank_point) ends; /* a heap of the open operations' ends */
    struct error *err;

    /* The rest describes the current rank, up to now_ns. */
    struct rank_model *rank;
    int64_t next_ns;     /* of its next point, or NO_POINT */
    uint64_t next_order; /* that point's point_order() */
    size_t step_points;  /* how many begins and ends of steps have been passed */
    struct rank_step step;
    struct strip_writer strip;
    int64_t now_ns, until_ns[SPAN_COUNT]; /* each kind of span is open until then */
    uint32_t may_be_open;        /* a bit for each kind, so that advance() can skip the others */
    int64_t work_ns, compute_ns; /* since the last point */
    int64_t since_begin_ns;      /* work from the last operation's begin to the last point */
    int64_t kernel_ns;           /* the sum of its kernels so far */
    int64_t first_wait_until_ns; /* the end of its first long wait for the GPU, or 0 */
    int64_t exposed_ns;       /* time only communicating, since the last kernel began or computed */
    int64_t still_running_ns; /* the part of that under operations that are still running */
    int64_t graph_ns;         /* when a graph whose kernels are missing was last launched */

    /* The stretch of one kind of idle time that ends now, or PART_COUNT. */
    enum step_part gap_part;
    int64_t gap_start_ns;
};

static bool is_in_step(const struct breakdown_sweep *sweep)
{
    return sweep->step_points % 2;
}

static bool is_in(const struct breakdown_sweep *sweep, enum span_kind span)
{
    return sweep->until_ns[span] > sweep->now_ns;
}

/* Whether the GPU may be running kernels that the trace lacks. */
static bool is_unrecorded(const struct breakdown_sweep *sweep)
{
    if (is_in(sweep, SPAN_COPY) || is_in(sweep, SPAN_PAGEABLE))
        return false;
    return sweep->rank->has_kernels && (is_in(sweep, SPAN_UNRECORDED) || is_in(sweep, SPAN_GRAPH));
}

/* A rank computes while one of its kernels runs. For a rank without kernels, the framework's
 * operators count instead, and without those too, all time between its communication calls. That
 * last rule also applies where kernels were trimmed or not recorded. */
static bool is_computing(const struct breakdown_sweep *sweep)
{
    if (is_in(sweep, SPAN_TRIMMED) || is_unrecorded(sweep))
        return is_in(sweep, SPAN_KERNEL) || !is_in(sweep, SPAN_COMMUNICATION);
    if (sweep->rank->has_kernels)
        return is_in(sweep, SPAN_KERNEL);
    if (is_in(sweep, SPAN_INPUT) || is_in(sweep, SPAN_BLOCKED))
        return false;
    return model_uses_operators(sweep->rank) ? is_in(sweep, SPAN_HOST_OPERATION)
                                             : !is_in(sweep, SPAN_COMMUNICATION);
}

/* Returns what keeps the rank from working, or PART_COUNT. A rank with neither kernels nor
 * operators is never idle, so there it is the time outside the ranges of the model. */
static enum step_part find_gap_part(const struct breakdown_sweep *sweep, enum step_part part)
{
    const struct rank_model *rank = sweep->rank;
    bool shows_work = rank->has_kernels || model_uses_operators(rank);

    if (part != PART_IDLE && (part != PART_COMPUTE || shows_work || is_in(sweep, SPAN_TRIMMED)))
        return PART_COUNT;
    if (part == PART_IDLE && is_in(sweep, SPAN_PAGEABLE))
        return PART_PAGEABLE;
    if (part == PART_IDLE && is_in(sweep, SPAN_INPUT))
        return PART_INPUT;
    if (part == PART_IDLE && is_in(sweep, SPAN_COPY))
        return PART_COPY;
    if (rank->has_kernels && sweep->now_ns < sweep->first_wait_until_ns)
        return PART_UNRECORDED;
    if (is_in(sweep, SPAN_PAUSE))
        return PART_PAUSED;
    if (is_in(sweep, SPAN_SYNC) || is_in(sweep, SPAN_UNRECORDED) ||
        (!rank->has_kernels && is_in(sweep, SPAN_MODEL)))
        return PART_COUNT;
    return PART_HOST;
}

static void add_gap(struct breakdown_sweep *sweep, enum step_part part, int64_t start_ns,
                    int64_t end_ns)
{
    sweep->step.parts[part] += end_ns - start_ns;
    sweep->rank->host_gaps += part == PART_HOST;
    idle_places_add_gap(sweep->model, (size_t)(sweep->rank - sweep->model->ranks), sweep->step.step,
                        part, start_ns, end_ns);
}

/* Judges a gap in which the host made its first long wait for the GPU. If the trace has had hardly
 * any kernels so far, the GPU was busy with those from before the trace. */
static void judge_first_wait(struct breakdown_sweep *sweep, int64_t gap_ns)
{
    if (gap_ns <= MAX_LAUNCH_GAP_NS || sweep->kernel_ns > gap_ns / BACKLOG_DIVISOR)
        return;
    sweep->step.parts[PART_IDLE] -= gap_ns;
    sweep->step.parts[PART_COMPUTE] += gap_ns;
    sweep->step.parts[PART_UNRECORDED] += gap_ns;
}

/* Counts the current gap up to end_ns. The host's short gaps are left to take_launch(). */
static void close_gap(struct breakdown_sweep *sweep, int64_t end_ns)
{
    const struct rank_model *rank = sweep->rank;
    enum step_part part = sweep->gap_part;
    int64_t gap_ns = end_ns - sweep->gap_start_ns;

    sweep->gap_part = PART_COUNT;
    if (part == PART_UNRECORDED)
        judge_first_wait(sweep, gap_ns);
    if (part == PART_COUNT || part == PART_UNRECORDED ||
        (part == PART_HOST && gap_ns <= MAX_LAUNCH_GAP_NS))
        return;
    add_gap(sweep, part, sweep->gap_start_ns, end_ns);
    if (part == PART_HOST && rank->has_kernels &&
        (end_ns <= rank->shown_from_ns || sweep->gap_start_ns >= rank->shown_to_ns))
        sweep->step.parts[PART_EDGE] += gap_ns;
}

/* Whether the host has a reason not to launch kernels, other than being slow. */
static bool is_host_held_up(const struct breakdown_sweep *sweep)
{
    return is_in(sweep, SPAN_SYNC) || is_in(sweep, SPAN_COPY_CALL) || is_in(sweep, SPAN_BLOCKED) ||
           is_in(sweep, SPAN_INPUT) || is_in(sweep, SPAN_PAUSE);
}

/* Counts the next `ns`, in which no span opens or closes, towards the parts that apply. */
static void count(struct breakdown_sweep *sweep, int64_t ns)
{
    bool computes = is_computing(sweep), communicates = is_in(sweep, SPAN_COMMUNICATION);
    bool works = computes || !communicates || !is_in(sweep, SPAN_IN_FLIGHT);
    enum step_part part = computes ? PART_COMPUTE : PART_IDLE;

    if (communicates && computes)
        part = PART_OVERLAP;
    else if (communicates)
        part = is_in(sweep, SPAN_AWAITING) ? PART_WAIT : PART_EXPOSED;
    sweep->work_ns += works ? ns : 0;
    sweep->compute_ns += computes ? ns : 0;
    if (!is_in_step(sweep))
        return;
    sweep->step.parts[part] += ns;
    sweep->step.parts[PART_WORK] += computes || !communicates ? ns : 0;
    /* Once the host has gone on to the next step, it is that one's detail which is trimmed. */
    if (is_in(sweep, SPAN_TRIMMED))
        sweep->step.parts[PART_TRIMMED] +=
            CLAMP(sweep->step.end_ns - sweep->step.end_lag_ns - sweep->now_ns, 0, ns);
    if (is_in(sweep, SPAN_COLLECTIVE))
        sweep->step.parts[PART_COLLECTIVE] += ns;
    if (is_unrecorded(sweep) && !is_in(sweep, SPAN_KERNEL) && !communicates)
        sweep->step.parts[PART_UNRECORDED] += ns;
    if (part == PART_EXPOSED && !is_in(sweep, SPAN_IN_FLIGHT) && !is_in(sweep, SPAN_TRIMMED))
        sweep->step.parts[PART_UNMATCHED] += ns;
    if (part == PART_EXPOSED && is_in(sweep, SPAN_SUMMARISED))
        sweep->step.parts[PART_SUMMARISED] += ns;
    else if (part == PART_EXPOSED && is_in(sweep, SPAN_FETCH))
        sweep->step.parts[PART_FETCH] += ns;
    if (computes || is_host_held_up(sweep))
        sweep->exposed_ns = 0;
    else if (communicates)
        sweep->exposed_ns += ns;
    if (sweep->exposed_ns && communicates && is_in(sweep, SPAN_IN_FLIGHT))
        sweep->still_running_ns += ns;
    else
        sweep->still_running_ns = 0;
    enum step_part gap_part = find_gap_part(sweep, part);

    if (sweep->model->strips)
        strip_add(&sweep->strip, &sweep->step, sweep->now_ns, sweep->now_ns + ns,
                  gap_part == PART_INPUT || gap_part == PART_PAUSED ? gap_part : part);
    if (gap_part != sweep->gap_part) {
        close_gap(sweep, sweep->now_ns);
        sweep->gap_part = gap_part;
        sweep->gap_start_ns = sweep->now_ns;
    }
}

/* Moves now_ns forward. Every span that begins before to_ns must have been taken. */
static void advance(struct breakdown_sweep *sweep, int64_t to_ns)
{
    while (sweep->now_ns < to_ns) {
        int64_t next_ns = to_ns;

        for (uint32_t left = sweep->may_be_open; left; left &= left - 1) {
            int span = __builtin_ctz(left);

            if (is_in(sweep, span))
                next_ns = MIN(next_ns, sweep->until_ns[span]);
            else
                sweep->may_be_open &= ~(1U << span);
        }
        if (sweep->rank->points.count)
            count(sweep, next_ns - sweep->now_ns);
        sweep->now_ns = next_ns;
    }
}

static void extend(struct breakdown_sweep *sweep, enum span_kind span, int64_t until_ns)
{
    sweep->until_ns[span] = MAX(sweep->until_ns[span], until_ns);
    sweep->may_be_open |= 1U << span;
}

/* Makes this the next point if it comes before the best so far. */
static void consider(struct breakdown_sweep *sweep, int64_t time_ns, uint64_t order)
{
    if (time_ns < sweep->next_ns || (time_ns == sweep->next_ns && order < sweep->next_order)) {
        sweep->next_ns = time_ns;
        sweep->next_order = order;
    }
}

/* Sets next_ns and next_order from the earliest of the three sources. */
static void find_next(struct breakdown_sweep *sweep)
{
    const struct sort_key *key = &sweep->start.key;
    const struct rank_point *end = sweep->ends.items;
    uint32_t step = (uint32_t)(sweep->step_points / 2);

    sweep->next_ns = NO_POINT;
    if (sweep->ends.count)
        consider(sweep, end->time_ns, point_order(end->kind, end->index));
    if (sweep->more_starts > 0 && sweep->model->ranks + key->part[0] == sweep->rank)
        consider(sweep, (int64_t)key->part[1], point_order(POINT_BEGIN, (uint32_t)key->part[2]));
    if (is_in_step(sweep))
        consider(sweep, sweep->step.end_ns, point_order(POINT_STEP_END, step));
    else if (step < sweep->rank->steps.count)
        consider(sweep, sweep->step.start_ns, point_order(POINT_STEP_BEGIN, step));
}

/* Appends the work since the last operation began to model->works. */
static void save_work(struct breakdown_sweep *sweep)
{
    PAGED_ARRAY_PUSH(sweep->model->works, int64_t, sweep->since_begin_ns);
    sweep->since_begin_ns = 0;
}

static void begin_operation(struct breakdown_sweep *sweep, struct rank_point *point)
{
    const struct op_start *start = sweep->start.data;
    struct rank_point end = {MAX(start->end_ns, point->time_ns),
                             .index = point->index,
                             .position = start->position,
                             .operation_kind = start->kind,
                             .members = start->needs,
                             .kind =
                                 start->end_ns > point->time_ns ? POINT_END : POINT_INSTANT_END};

    point->position = start->position;
    point->members = start->members;
    extend(sweep, SPAN_IN_FLIGHT, start->end_ns);
    extend(sweep, SPAN_AWAITING, start->ready_ns);
    save_work(sweep);
    sweep->rank->operations++;
    sweep->more_starts = HEAP_PUSH(sweep->ends, &end, point_precedes)
                             ? sorter_next(sweep->starts, &sweep->start, sweep->err)
                             : error_no_memory(sweep->err);
}

static void load_step(struct breakdown_sweep *sweep)
{
    if (sweep->step_points / 2 < sweep->rank->steps.count)
        sweep->step = model_rank_step(sweep->model, sweep->rank, sweep->step_points / 2);
}

static void end_operation(struct breakdown_sweep *sweep, struct rank_point *point)
{
    *point = sweep->ends.items[0];
    if (sweep->rank->has_kernels)
        point->hidden = is_in(sweep, SPAN_KERNEL);
    else
        point->hidden = model_uses_operators(sweep->rank) && is_in(sweep, SPAN_HOST_OPERATION);
    HEAP_POP(sweep->ends, point_precedes);
    sweep->still_running_ns = 0;
}

static void end_step(struct breakdown_sweep *sweep, size_t step)
{
    close_gap(sweep, sweep->now_ns);
    *(struct rank_step *)paged_array_change(sweep->model->rank_steps,
                                            sweep->rank->steps.first + step) = sweep->step;
    if (sweep->model->strips)
        strip_save(&sweep->strip, sweep->model, sweep->rank->steps.first + step);
    load_step(sweep);
}

/* Appends the next point to model->points, and begins or ends its operation or step. */
static void pass_point(struct breakdown_sweep *sweep)
{
    struct rank_point *point =
        paged_array_change(sweep->model->points, sweep->model->points->count++);
    enum point_kind kind = sweep->next_order >> 32;

    *point =
        (struct rank_point){sweep->next_ns, .index = (uint32_t)sweep->next_order, .kind = kind};
    sweep->since_begin_ns += sweep->work_ns;
    if (kind == POINT_BEGIN)
        begin_operation(sweep, point);
    else if (point_is_end(point))
        end_operation(sweep, point);
    else if (sweep->step_points++ % 2)
        end_step(sweep, point->index);
    point->work_ns = sweep->work_ns;
    point->compute_ns = sweep->compute_ns;
    sweep->work_ns = sweep->compute_ns = 0;
    sweep->rank->points.count++;
    find_next(sweep);
}

/* Passes all points up to to_ns. Time after a rank's last point is not counted. */
static void sweep_to(struct breakdown_sweep *sweep, int64_t to_ns)
{
    while (sweep->next_ns <= to_ns) {
        advance(sweep, sweep->next_ns);
        pass_point(sweep);
    }
    if (sweep->next_ns != NO_POINT)
        advance(sweep, to_ns);
}

/* Counts the time in which the rank only communicated, before a kernel that starts as soon as it is
 * launched. The host may have waited for a transfer in a way that the trace does not show. But it
 * has not waited for those that are still running, so they merely hide a gap of the host's. */
static void add_starved(struct breakdown_sweep *sweep)
{
    int64_t gap_ns = MIN(sweep->still_running_ns, sweep->now_ns - sweep->step.start_ns);

    sweep->step.parts[PART_STARVED] += sweep->exposed_ns - gap_ns;
    if (gap_ns > MAX_LAUNCH_GAP_NS) {
        add_gap(sweep, PART_HOST, sweep->now_ns - gap_ns, sweep->now_ns);
    } else if (gap_ns > 0) {
        add_gap(sweep, PART_LAUNCH_GAP, sweep->now_ns - gap_ns, sweep->now_ns);
        sweep->step.parts[PART_HIDDEN_GAP] += gap_ns;
    }
}

/* Judges the gap before a kernel that starts now, and whose launch call returned at launched_ns. It
 * is the host's doing only until then, and a launch gap if it is short. */
static void take_launch(struct breakdown_sweep *sweep, int64_t launched_ns)
{
    const int64_t *until = sweep->until_ns;
    int64_t busy_ns = MAX(MAX(until[SPAN_KERNEL], until[SPAN_COMMUNICATION]),
                          MAX(MAX(until[SPAN_COPY], until[SPAN_PAGEABLE]), until[SPAN_INPUT]));
    int64_t from_ns = MAX(busy_ns, MAX(until[SPAN_UNRECORDED], until[SPAN_GRAPH]));

    sweep->model->has_launches = true;
    if (is_in_step(sweep) && launched_ns > busy_ns && from_ns < sweep->now_ns &&
        sweep->now_ns - busy_ns <= MAX_LAUNCH_GAP_NS)
        add_gap(sweep, PART_LAUNCH_GAP, MAX(from_ns, sweep->step.start_ns), sweep->now_ns);
    if (sweep->gap_part == PART_HOST && sweep->now_ns - launched_ns > MAX_LAUNCH_GAP_NS)
        close_gap(sweep, launched_ns);
    if (is_in_step(sweep) && sweep->now_ns - launched_ns <= MAX_LAUNCH_DELAY_NS)
        add_starved(sweep);
    sweep->exposed_ns = sweep->still_running_ns = 0;
    if (launched_ns > sweep->graph_ns)
        sweep->until_ns[SPAN_GRAPH] = MIN(until[SPAN_GRAPH], sweep->now_ns);
}

/* Counts a time of sampling towards the steps that the host was in, which the GPU may reach only
 * later. */
static void take_sampling(struct breakdown_sweep *sweep, const struct span *span)
{
    struct extent steps = sweep->rank->steps;

    for (size_t current = sweep->step_points / 2, i = current; i < steps.count; i++) {
        struct rank_step *step = &sweep->step;

        if (i > current)
            step = paged_array_change(sweep->model->rank_steps, steps.first + i);
        int64_t from_ns = MAX(span->start_ns, step->start_ns - step->start_lag_ns);

        if (from_ns >= span->end_ns)
            return;
        step->parts[PART_SAMPLED] +=
            MAX(MIN(span->end_ns, step->end_ns - step->end_lag_ns) - from_ns, 0);
    }
}

/* Opens a span. An unrecorded graph may run until a wait for the GPU ends, or until a kernel starts
 * that was launched after it. */
static void take_span(struct breakdown_sweep *sweep, const struct span *span)
{
    sweep_to(sweep, span->start_ns);
    if (span->kind == SPAN_SUMMARISED)
        extend(sweep, SPAN_COLLECTIVE, span->end_ns);
    if (span->kind == SPAN_SUMMARISED || span->kind == SPAN_COLLECTIVE)
        extend(sweep, SPAN_COMMUNICATION, span->end_ns);
    if (span->kind == SPAN_KERNEL || span->kind == SPAN_COLLECTIVE) {
        if (sweep->gap_part == PART_UNRECORDED)
            close_gap(sweep, sweep->now_ns);
        sweep->kernel_ns = MIN(sweep->kernel_ns + span->end_ns - span->start_ns, EVENT_MAX_NS);
    }
    if ((span->kind == SPAN_SYNC || span->kind == SPAN_COPY_CALL) && !sweep->first_wait_until_ns)
        sweep->first_wait_until_ns = span->end_ns;
    if (span->kind == SPAN_SAMPLED)
        take_sampling(sweep, span);
    if (span->kind == SPAN_GRAPH)
        sweep->graph_ns = span->start_ns;
    if (span->kind == SPAN_SYNC)
        sweep->until_ns[SPAN_GRAPH] = MIN(sweep->until_ns[SPAN_GRAPH], span->end_ns);
    if (span->kind == SPAN_LAUNCHED)
        take_launch(sweep, span->end_ns);
    else
        extend(sweep, span->kind, span->end_ns);
}

static void begin_rank(struct breakdown_sweep *sweep, struct rank_model *rank)
{
    sweep->rank = rank;
    sweep->step_points = 0;
    sweep->now_ns = sweep->kernel_ns = sweep->first_wait_until_ns = 0;
    sweep->gap_part = PART_COUNT;
    sweep->exposed_ns = sweep->still_running_ns = 0;
    memset(sweep->until_ns, 0, sizeof(sweep->until_ns));
    rank->points.first = sweep->model->points->count;
    rank->first_work = sweep->model->works->count;
    load_step(sweep);
    find_next(sweep);
}

/* Sorts the operations by rank and start, and reads the first. Returns as sorter_next() does. */
static int sort_starts(struct breakdown_sweep *sweep, struct error *err)
{
    struct graph_transfer transfer;
    int rc = 0;

    for (size_t at = 0; rc == 0 && model_has_transfer(sweep->model, at, &transfer); at++) {
        for (uint32_t i = 0; i < transfer.count && rc == 0; i++) {
            struct rank_op each = model_op(sweep->model, transfer.first + i);
            struct sort_key key = {{each.rank, (uint64_t)each.start_ns, transfer.first + i}};
            struct op_start start = {each.ready_ns,  each.end_ns, i,
                                     transfer.count, each.needs,  each.kind};

            rc = sorter_add(sweep->starts, key, &start, sizeof(start), err);
        }
    }
    if (rc == 0)
        rc = sorter_rewind(sweep->starts, err);
    return rc < 0 ? rc : sorter_next(sweep->starts, &sweep->start, err);
}

static int sweep_ranks(struct breakdown_sweep *sweep, struct error *err)
{
    struct step_model *model = sweep->model;
    struct span span;
    int rc = sorter_rewind(model->spans, err);

    rc = rc < 0 ? rc : activity_next(model, &span, err);
    for (size_t i = 0; i < model->rank_count && rc >= 0 && sweep->more_starts >= 0; i++) {
        begin_rank(sweep, &model->ranks[i]);
        for (; rc > 0 && span.rank == i; rc = activity_next(model, &span, err))
            take_span(sweep, &span);
        sweep_to(sweep, NO_POINT - 1);
        save_work(sweep);
    }
    return MIN(rc, sweep->more_starts);
}

int breakdown_run(struct step_model *model, struct error *err)
{
    struct breakdown_sweep sweep = {model, sorter_create(model->pager.budget, MODEL_SORT_PERCENT),
                                    .err = err};
    int rc = sweep.more_starts = sweep.starts ? sort_starts(&sweep, err) : error_no_memory(err);

    if (rc >= 0)
        rc = sweep_ranks(&sweep, err);
    sorter_destroy(sweep.starts);
    sorter_destroy(model->spans);
    model->spans = NULL;
    free(sweep.ends.items);
    return rc < 0 ? rc : pager_check(&model->pager, err);
}
