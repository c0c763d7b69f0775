#include "analysis/steps/activity.h"

#include <strings.h>

#include "analysis/steps/idle_places.h"
#include "base/model/step_name.h"
#include "base/text.h"
#include "merge/trimmed.h"

/* A span fits in its sort key. The key's last word has the kind in its top bits, and the end
 * below. */
#define END_BITS 59
#define MAX_END_NS ((INT64_C(1) << END_BITS) - 1)

_Static_assert(SPAN_COUNT <= 1 << (64 - END_BITS), "the sorted kinds must fit in a key");

bool activity_loads_data(const char *name)
{
    static const char *const starts[] = {"enumerate(DataLoader)",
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
                                         "IteratorGetNext"};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        /* Comparing the first letters, in lower case, saves most of the calls. */
        if ((*name | 0x20) == (*starts[i] | 0x20) &&
            !strncasecmp(name, starts[i], strlen(starts[i])))
            return true;
    }
    return !strcasecmp(name, "data") || !strcasecmp(name, "input");
}

static int add_span(const struct step_model *model, uint32_t rank, enum span_kind span,
                    int64_t start_ns, int64_t end_ns, struct error *err)
{
    uint64_t kind_and_end = (uint64_t)span << END_BITS | (uint64_t)CLAMP(end_ns, 0, MAX_END_NS);

    return sorter_add(model->spans, (struct sort_key){{rank, (uint64_t)start_ns, kind_and_end}}, "",
                      0, err);
}

/* Returns the kind of span that an event makes, or SPAN_COUNT if it makes none. */
static enum span_kind span_of(struct trace *trace, const struct event *event, bool loads_data)
{
    uint64_t memory = (uint64_t)fields_get(&event->fields, FIELD_HOST_MEMORY, 0);

    if (event->category == CATEGORY_MPI || event_communicates(event) || event_op(event) == OP_WAIT)
        return SPAN_COMMUNICATION;
    if (event->category == CATEGORY_KERNEL)
        return trace_is_nccl_kernel(trace, event->name) ? SPAN_COMMUNICATION : SPAN_KERNEL;
    if (event_is_on_gpu(event))
        return strcmp(trace_name(trace, memory), "pageable") ? SPAN_COPY : SPAN_PAGEABLE;
    if (event->category != CATEGORY_CPU_OP && event->category != CATEGORY_USER_ANNOTATION &&
        event->category < CATEGORY_COUNT)
        return SPAN_COUNT;
    if (loads_data)
        return SPAN_INPUT;
    return event->category == CATEGORY_CPU_OP ? SPAN_HOST_OPERATION : SPAN_COUNT;
}

enum host_work activity_host_work(struct step_model *model, uint32_t name)
{
    struct trace *trace = &model->report->trace;
    uint32_t *work = id_cache_at(&model->host_works, name);

    trace->failed |= !work;
    if (work && !*work)
        *work = host_work_of(trace_name(trace, name));
    return work ? *work : HOST_OTHER;
}

/* Adds a span for a slice on the host that changes what an idle GPU means. */
static int add_host_work(struct step_model *model, uint32_t number, const struct event *event,
                         struct error *err)
{
    struct rank_model *rank = &model->ranks[number];
    bool is_range = event->category == CATEGORY_USER_ANNOTATION;

    idle_places_add_event(model, event);
    rank->has_forward_passes |= is_range && fields_has(&event->fields, FIELD_MICROBATCH);
    if (event->end_ns - event->start_ns < IDLE_PLACES_MIN_NS || event_is_on_gpu(event) ||
        event->category == CATEGORY_GPU_USER_ANNOTATION || event_op(event) != OP_NONE)
        return 0;
    enum host_work work = activity_host_work(model, event->name);
    enum span_kind span = SPAN_COUNT;

    if (work == HOST_PROFILER)
        span = SPAN_UNRECORDED;
    else if (work == HOST_SYNC)
        span = SPAN_SYNC;
    else if (work == HOST_COPY)
        span = SPAN_COPY_CALL;
    else if (work == HOST_GARBAGE || work == HOST_CHECKPOINT)
        span = SPAN_PAUSE;
    else if (work == HOST_MODEL && is_range && !rank->has_kernels)
        span = SPAN_MODEL;
    return span == SPAN_COUNT ? 0
                              : add_span(model, number, span, event->start_ns, event->end_ns, err);
}

/* Notes when the trace shows what a rank's GPU does, or what keeps it idle. */
static void widen_shown(struct rank_model *rank, enum span_kind span, const struct event *event)
{
    if (span == SPAN_COUNT || span == SPAN_HOST_OPERATION)
        return;
    rank->shown_from_ns = MIN(rank->shown_from_ns, event->start_ns);
    rank->shown_to_ns = MAX(rank->shown_to_ns, event->end_ns);
}

static void vote_for_gpu(struct gpu_vote *vote, const struct event *kernel)
{
    int64_t device = fields_get(&kernel->fields, FIELD_DEVICE, 0);
    double ns = (double)(kernel->end_ns - kernel->start_ns);

    vote->total_ns += ns;
    vote->lead_ns += device == vote->device ? ns : -ns;
    if (vote->lead_ns < 0) {
        vote->lead_ns = -vote->lead_ns;
        vote->device = device;
    }
}

int activity_add_event(struct step_model *model, const struct event *event, bool loads_data,
                       struct error *err)
{
    struct trace *trace = &model->report->trace;
    uint32_t number = trace_rank_of(trace, event);
    struct rank_model *rank = &model->ranks[number];
    int64_t end_ns = event->end_ns;
    const char *call = event->category == CATEGORY_MPI ? trace_name(trace, event->name) : "";

    if (text_after(call, "MPI_Init") || text_after(call, "MPI_Finalize") ||
        fields_has(&event->fields, FIELD_BACKGROUND))
        return 0;
    enum span_kind span = span_of(trace, event, loads_data);

    rank->uses_gpu |= event_is_cuda_call(event) || event_is_on_gpu(event) || event_is_nccl(event);
    model->is_horovod |= event->category == CATEGORY_HOROVOD;
    int rc = add_host_work(model, number, event, err);

    if (rc < 0 || (span == SPAN_COUNT && event->category != CATEGORY_USER_ANNOTATION))
        return rc;
    widen_shown(rank, span, event);
    rank->first_ns = MIN(rank->first_ns, event->start_ns);
    rank->last_ns = MAX(rank->last_ns, end_ns);
    rank->has_kernels |= span == SPAN_KERNEL;
    if (event->category == CATEGORY_KERNEL)
        vote_for_gpu(&rank->gpus, event);
    rank->has_host_operations |= span == SPAN_HOST_OPERATION;
    if (event_op(event) == OP_GET)
        rc = add_span(model, number, SPAN_FETCH, event->start_ns, end_ns, err);
    if (event_is_hooked(event) && !fields_has(&event->fields, FIELD_ASYNC))
        rc = add_span(model, number, SPAN_BLOCKED, event->start_ns, end_ns, err);
    if (trace_waits_unpaired(trace, event))
        rc = add_span(model, number, SPAN_AWAITING, event->start_ns, end_ns, err);

    /* CPU operators are most of a trace, and matter only for a rank that has no kernels. */
    if (rc < 0 || span == SPAN_COUNT || (span == SPAN_HOST_OPERATION && rank->has_kernels))
        return rc;
    /* An MPI request holds its rank up only during the call, not until it completes. */
    if (fields_has(&event->fields, FIELD_CALL_NS) && !event_is_nccl(event))
        end_ns = event->start_ns +
                 CLAMP(event->fields.value[FIELD_CALL_NS], 0, end_ns - event->start_ns);
    bool survives_trimming = event_is_nccl(event) ||
                             op_family(event_op(event)) == FAMILY_COLLECTIVE ||
                             event_awaits_collective(event);

    if (span == SPAN_COMMUNICATION && survives_trimming) {
        model->has_nccl |= event_is_nccl(event);
        span = SPAN_COLLECTIVE;
    }
    return add_span(model, number, span, event->start_ns, end_ns, err);
}

int activity_add_gap(struct step_model *model, const struct event *event, struct error *err)
{
    const struct trace *trace = &model->report->trace;
    uint32_t rank = trace_rank_of(trace, event);

    if (trimmed_is_gap(trace, event)) {
        model->has_trimmed_time = true;
        model->is_capped |= trimmed_is_by_cap(trace, event);
        return add_span(model, rank, SPAN_TRIMMED, event->start_ns, event->end_ns, err);
    }
    if (!strcmp(trace_name(trace, event->name), SAMPLED_OPERATORS)) {
        model->ranks[rank].has_sampled_operators = true;
        return add_span(model, rank, SPAN_SAMPLED, event->start_ns, event->end_ns, err);
    }
    if (strcmp(trace_name(trace, event->name), "no GPU events") != 0)
        return 0;
    model->has_gpu_gaps = true;
    return add_span(model, rank, SPAN_UNRECORDED, event->start_ns, event->end_ns, err);
}

/* A summary does not say when its collectives ran, so their time is placed at its start. */
int activity_add_summary(struct step_model *model, const struct event *event, struct error *err)
{
    uint32_t rank = trace_rank_of(&model->report->trace, event);
    int64_t busy_ns = CLAMP(fields_get(&event->fields, FIELD_BUSY_NS, 0), 0, EVENT_MAX_NS);
    int rc = add_span(model, rank, SPAN_TRIMMED, event->start_ns, event->end_ns, err);

    model->has_summaries = model->has_trimmed_time = true;
    if (rc < 0 || !busy_ns)
        return rc;
    return add_span(model, rank, SPAN_SUMMARISED, event->start_ns, event->start_ns + busy_ns, err);
}

int activity_add_launch(struct step_model *model, const struct match *match, struct error *err)
{
    const struct trace *trace = &model->report->trace;
    const struct event *call = NULL;
    bool has_work = false;

    for (size_t i = 0; i < match->count; i++) {
        const struct event *event = &match->members[i].event;

        if (call && event->category == CATEGORY_KERNEL)
            return add_span(model, trace_rank_of(&model->report->trace, event), SPAN_LAUNCHED,
                            event->start_ns, call->end_ns, err);
        if (!call && event_is_cuda_call(event))
            call = event;
        has_work |= event_is_on_gpu(event);
    }
    if (!call || has_work || !strstr(trace_name(trace, call->name), "GraphLaunch"))
        return 0;
    return add_span(model, trace_rank_of(trace, call), SPAN_GRAPH, call->start_ns, MAX_END_NS, err);
}

int activity_next(const struct step_model *model, struct span *span, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_next(model->spans, &record, err);
    const uint64_t *key = record.key.part;

    if (rc > 0)
        *span = (struct span){(uint32_t)key[0], key[2] >> END_BITS, (int64_t)key[1],
                              (int64_t)key[2] & MAX_END_NS};
    return rc;
}
