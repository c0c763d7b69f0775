#include "analysis/pace/sweep.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"

/* A longer gap between kernels has another cause than the cost of launching them. */
#define MAX_LAUNCH_GAP_NS 500000

enum span {
    SPAN_LAUNCHED, /* at a kernel's start, with the end of its call in the place of an end */
    SPAN_KERNEL,
    SPAN_HOST_OPERATION,
    SPAN_COMMUNICATION,
    SPAN_INPUT,
    SPAN_COPY,
    SPAN_PAGEABLE,
    SPAN_FETCH,
    SPAN_IN_FLIGHT, /* these two come from the points */
    SPAN_AWAITING,
    SPAN_COUNT,
};

_Static_assert(SPAN_IN_FLIGHT <= 8, "a key has three bits for those before it");

/* Of one rank, up to now_ns. */
struct sweep {
    struct model *model;
    struct rank_model *rank;
    size_t point;
    struct rank_step *step; /* NULL between steps */
    int64_t now_ns, work_ns, compute_ns;
    int64_t until_ns[SPAN_COUNT];
    bool failed;
};

static bool loads_data(const char *name)
{
    static const char *const starts[] = {
        "enumerate(DataLoader)",
        "DataLoader",
        "data_load",
        "data load",
        "load_data",
        "load data",
        "load_batch",
        "load batch",
        "get_batch",
        "next_batch",
        "batch-generator",
        "IteratorGetNext",
    };

    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        if ((*name | 0x20) == (*starts[i] | 0x20) &&
            !strncasecmp(name, starts[i], strlen(starts[i])))
            return true;
    }
    return !strcasecmp(name, "data") || !strcasecmp(name, "input");
}

static int add_span(struct sorter *spans, uint32_t rank, enum span span, int64_t start_ns,
                    int64_t end_ns, struct error *err)
{
    uint64_t end = (uint64_t)CLAMP(end_ns, 0, EVENT_MAX_NS - 1);

    return sorter_add(spans,
                      (struct sort_key){{rank, (uint64_t)start_ns, (uint64_t)span << 61 | end}}, "",
                      0, err);
}

/* SPAN_COUNT if it is none. */
static enum span span_of(struct trace *trace, const struct event *event)
{
    const char *name = trace_name(trace, event->name);
    uint64_t memory = (uint64_t)fields_get(&event->fields, FIELD_HOST_MEMORY, 0);

    if (event->category == CATEGORY_MPI || event_communicates(event))
        return SPAN_COMMUNICATION;
    if (event->category == CATEGORY_KERNEL)
        return trace_is_nccl_kernel(trace, event->name) ? SPAN_COMMUNICATION : SPAN_KERNEL;
    if (event_is_on_gpu(event))
        return strcmp(trace_name(trace, memory), "pageable") ? SPAN_COPY : SPAN_PAGEABLE;
    if (event->category != CATEGORY_CPU_OP && event->category != CATEGORY_USER_ANNOTATION &&
        event->category < CATEGORY_COUNT)
        return SPAN_COUNT;
    if (loads_data(name))
        return SPAN_INPUT;
    return event->category == CATEGORY_CPU_OP ? SPAN_HOST_OPERATION : SPAN_COUNT;
}

int sweep_add_event(struct sorter *spans, struct model *model, const struct event *event,
                    struct error *err)
{
    struct trace *trace = &model->report->trace;
    const char *name = trace_name(trace, event->name);
    uint32_t number = trace_rank_of(trace, event);
    struct rank_model *rank = &model->ranks[number];
    int64_t end_ns = event->end_ns;

    if (event->category == CATEGORY_MPI &&
        (text_after(name, "MPI_Init") || text_after(name, "MPI_Finalize")))
        return 0;
    enum span span = span_of(trace, event);

    if (span == SPAN_COUNT && event->category != CATEGORY_USER_ANNOTATION)
        return 0;
    rank->first_ns = MIN(rank->first_ns, event->start_ns);
    rank->last_ns = MAX(rank->last_ns, end_ns);
    rank->has_kernels |= span == SPAN_KERNEL;
    rank->has_host_operations |= span == SPAN_HOST_OPERATION;
    int rc = event_op(event) == OP_GET
                 ? add_span(spans, number, SPAN_FETCH, event->start_ns, end_ns, err)
                 : 0;

    /* MPI holds a rank up only during a call. */
    if (fields_has(&event->fields, FIELD_CALL_NS) && !event_is_nccl(event))
        end_ns = event->start_ns +
                 CLAMP(event->fields.value[FIELD_CALL_NS], 0, end_ns - event->start_ns);
    return rc < 0 || span == SPAN_COUNT
               ? rc
               : add_span(spans, number, span, event->start_ns, end_ns, err);
}

int sweep_add_launch(struct sorter *spans, struct model *model, const struct match *match,
                     struct error *err)
{
    const struct event *call = NULL;

    for (size_t i = 0; i < match->count; i++) {
        const struct event *event = &match->members[i].event;

        if (call && event->category == CATEGORY_KERNEL)
            return add_span(spans, trace_rank_of(&model->report->trace, event), SPAN_LAUNCHED,
                            event->start_ns, call->end_ns, err);
        if (!call && event_is_cuda_call(event))
            call = event;
    }
    return 0;
}

static bool is_in(const struct sweep *sweep, enum span span)
{
    return sweep->until_ns[span] > sweep->now_ns;
}

/* Kernels are a rank's compute; failing those a framework's operations; and failing those too, all
 * that it does between its calls. */
static bool is_computing(const struct sweep *sweep)
{
    if (sweep->rank->has_kernels)
        return is_in(sweep, SPAN_KERNEL);
    if (is_in(sweep, SPAN_INPUT))
        return false;
    return sweep->rank->has_host_operations ? is_in(sweep, SPAN_HOST_OPERATION)
                                            : !is_in(sweep, SPAN_COMMUNICATION);
}

static void count(struct sweep *sweep, int64_t ns)
{
    bool computes = is_computing(sweep), communicates = is_in(sweep, SPAN_COMMUNICATION);
    bool works = computes || !communicates || !is_in(sweep, SPAN_IN_FLIGHT);
    enum part part = computes ? PART_COMPUTE : PART_IDLE;

    if (communicates)
        part = computes ? PART_OVERLAP : is_in(sweep, SPAN_AWAITING) ? PART_WAIT : PART_EXPOSED;
    sweep->work_ns += works ? ns : 0;
    sweep->compute_ns += computes ? ns : 0;
    if (!sweep->step)
        return;
    sweep->step->parts[part] += ns;
    sweep->step->parts[PART_WORK] += computes || !communicates ? ns : 0;
    if (part == PART_EXPOSED && is_in(sweep, SPAN_FETCH))
        sweep->step->parts[PART_FETCH] += ns;
    else if (part == PART_IDLE && is_in(sweep, SPAN_PAGEABLE))
        sweep->step->parts[PART_PAGEABLE] += ns;
    else if (part == PART_IDLE && is_in(sweep, SPAN_INPUT))
        sweep->step->parts[PART_INPUT] += ns;
    else if (part == PART_IDLE && is_in(sweep, SPAN_COPY))
        sweep->step->parts[PART_COPY] += ns;
}

/* No span begins before to_ns that has not been seen. */
static void advance(struct sweep *sweep, int64_t to_ns)
{
    while (sweep->now_ns < to_ns) {
        int64_t next_ns = to_ns;

        for (int span = 0; span < SPAN_COUNT; span++)
            next_ns = is_in(sweep, span) ? MIN(next_ns, sweep->until_ns[span]) : next_ns;
        if (sweep->point)
            count(sweep, next_ns - sweep->now_ns);
        sweep->now_ns = next_ns;
    }
}

static void extend(struct sweep *sweep, enum span span, int64_t until_ns)
{
    sweep->until_ns[span] = MAX(sweep->until_ns[span], until_ns);
}

static void pass_point(struct sweep *sweep, struct point *point)
{
    struct operation *operations = sweep->model->operations.items;

    point->work_ns = sweep->work_ns;
    point->compute_ns = sweep->compute_ns;
    if (point->kind == POINT_BEGIN) {
        extend(sweep, SPAN_IN_FLIGHT, operations[point->index].end_ns);
        extend(sweep, SPAN_AWAITING, operations[point->index].ready_ns);
        sweep->failed |= !ARRAY_PUSH(sweep->rank->begins, sweep->work_ns);
    } else if (point->kind == POINT_END) {
        operations[point->index].hidden =
            is_in(sweep, sweep->rank->has_kernels ? SPAN_KERNEL : SPAN_HOST_OPERATION);
    } else {
        sweep->step =
            point->kind == POINT_STEP_BEGIN ? &sweep->rank->steps.items[point->index] : NULL;
    }
}

static void sweep_to(struct sweep *sweep, int64_t to_ns)
{
    struct point *points = sweep->rank->points.items;

    for (; sweep->point < sweep->rank->points.count && points[sweep->point].time_ns <= to_ns;
         sweep->point++) {
        advance(sweep, points[sweep->point].time_ns);
        pass_point(sweep, &points[sweep->point]);
    }
    if (sweep->point < sweep->rank->points.count)
        advance(sweep, to_ns);
}

static void take(struct sweep *sweep, struct sort_key key)
{
    enum span span = key.part[2] >> 61;
    int64_t end_ns = (int64_t)key.part[2] & (EVENT_MAX_NS - 1);
    const int64_t *until = sweep->until_ns;

    sweep_to(sweep, (int64_t)key.part[1]);
    int64_t busy_ns = MAX(MAX(until[SPAN_KERNEL], until[SPAN_COMMUNICATION]),
                          MAX(MAX(until[SPAN_COPY], until[SPAN_PAGEABLE]), until[SPAN_INPUT]));
    int64_t gap_ns = sweep->now_ns - busy_ns;

    if (span != SPAN_LAUNCHED)
        extend(sweep, span, end_ns);
    else if (sweep->step && end_ns > busy_ns && gap_ns > 0 && gap_ns <= MAX_LAUNCH_GAP_NS)
        sweep->step->parts[PART_STARVED] += MIN(gap_ns, sweep->now_ns - sweep->step->start_ns);
}

int sweep_run(struct sorter *spans, struct model *model, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_rewind(spans, err);

    rc = rc < 0 ? rc : sorter_next(spans, &record, err);
    for (size_t rank = 0; rank < model->rank_count && rc >= 0; rank++) {
        struct sweep sweep = {.model = model, .rank = &model->ranks[rank]};

        for (; rc > 0 && record.key.part[0] == rank; rc = sorter_next(spans, &record, err))
            take(&sweep, record.key);
        sweep_to(&sweep, INT64_MAX);
        if (sweep.failed)
            rc = error_no_memory(err);
    }
    return MIN(rc, 0);
}
