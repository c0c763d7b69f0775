#include "analysis/stragglers/places.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/steps/activity.h"
#include "base/cover.h"
#include "base/heap.h"
#include "base/text.h"

/* Ranges are fewer than other slices, and a short one can launch long kernels. */
#define MIN_SORTED_RANGE_NS 20000
#define MIN_LAUNCHED_NS 20000

/* The record of a slice in the sorter, whose key is its rank, start and inverted end. A launch
 * "ends" when its first kernel starts, and comes after the ranges that start with it. */
struct place_record {
    struct place place;
    uint32_t track;
    int64_t busy_ns; /* of a summary, or of a launch's kernels; otherwise UNKNOWN */
};

void places_free(struct places *places)
{
    sorter_destroy(places->slices);
    rank_sums_free(&places->brief);
    slices_free(&places->args);
}

static enum work_kind kind_of(struct step_model *model, uint32_t name, bool loads_data)
{
    enum host_work work = activity_host_work(model, name);

    if (work == HOST_GARBAGE)
        return WORK_GARBAGE;
    if (work == HOST_CHECKPOINT)
        return WORK_CHECKPOINT;
    return loads_data ? WORK_INPUT : WORK_HOST;
}

static int add_record(struct places *places, const struct step_model *model,
                      const struct event *event, struct place_record record, struct error *err)
{
    struct trace *trace = &model->report->trace;
    uint64_t start = 2 * (uint64_t)event->start_ns + (record.place.type == PLACE_LAUNCH);
    struct sort_key key = {{trace_rank_of(trace, event), start, ~(uint64_t)event->end_ns}};

    if (!places->slices &&
        !(places->slices = sorter_create(model->pager.budget, MODEL_SMALL_PERCENT)))
        return error_no_memory(err);
    places->args.trace = trace;
    if (record.place.type == PLACE_RANGE)
        record.place.module = slices_module_name(&places->args, event);
    places->has_pauses |= record.place.work >= WORK_GARBAGE;
    record.track = event->track;
    return sorter_add(places->slices, key, &record, sizeof(record), err);
}

/* Sets a place's type from its event. Returns false if the event is neither a place nor a wait. */
static bool read_type(struct step_model *model, const struct event *event, struct place *place)
{
    struct trace *trace = &model->report->trace;
    const struct fields *fields = &event->fields;

    place->type = PLACE_WAIT;
    if (event->category == CATEGORY_KERNEL) {
        if (!event_communicates(event) && !trace_is_nccl_kernel(trace, event->name))
            *place = (struct place){event->name, 0, PLACE_OPERATION, WORK_KERNELS};
        return true;
    }
    if (event->category == CATEGORY_MPI || event_communicates(event) || event_op(event) == OP_WAIT)
        return !fields_has(fields, FIELD_ASYNC) && !fields_has(fields, FIELD_BACKGROUND);
    if (event_is_cuda_call(event)) {
        /* A long allocation is the host's own time. Any other long call may be waiting for the
         * GPU, as cudaFree does, or a launch whose queue is full. */
        bool allocates = event->end_ns - event->start_ns >= MIN_SORTED_NS &&
                         activity_host_work(model, event->name) == HOST_ALLOCATION &&
                         !strstr(trace_name(trace, event->name), "Free");

        place->type = allocates ? PLACE_OPERATION : PLACE_CUDA_CALL;
        return true;
    }
    if (event->category == CATEGORY_GPU_MEMCPY) {
        place->type = PLACE_COPY;
        return true;
    }
    if (event->category == CATEGORY_PYTHON_SAMPLE) {
        place->type = PLACE_STACK;
        return fields_has(fields, FIELD_MAIN_THREAD);
    }
    if (event->category == CATEGORY_PYTHON_FUNCTION) {
        const char *name = trace_name(trace, event->name);

        /* A built-in function counts for its caller. */
        place->type = text_after(name, "nn.Module: ") ? PLACE_RANGE : PLACE_STACK;
        return *name != '<' && event->end_ns - event->start_ns >= MIN_SORTED_RANGE_NS;
    }
    place->type = event->category == CATEGORY_CPU_OP ? PLACE_OPERATION : PLACE_RANGE;
    return event->category == CATEGORY_CPU_OP || event->category == CATEGORY_USER_ANNOTATION;
}

int places_add(struct places *places, struct step_model *model, const struct event *event,
               bool loads_data, struct error *err)
{
    struct trace *trace = &model->report->trace;
    struct place place = {event->name, .work = WORK_HOST};
    int64_t ns = event->end_ns - event->start_ns;

    if (!read_type(model, event, &place))
        return 0;
    if (place.type <= PLACE_STACK && place.work == WORK_HOST &&
        event->category != CATEGORY_PYTHON_SAMPLE)
        place.work = kind_of(model, place.name, loads_data);
    if (place.type == PLACE_STACK && place.work >= WORK_GARBAGE)
        place.type = PLACE_OPERATION;
    if (ns >= (place.type == PLACE_RANGE ? MIN_SORTED_RANGE_NS : MIN_SORTED_NS))
        return add_record(places, model, event, (struct place_record){place, 0, UNKNOWN}, err);
    if (place.type <= PLACE_COPY &&
        !rank_sums_add(&places->brief, model->rank_count, trace_rank_of(trace, event),
                       places_key(place), ns))
        return error_no_memory(err);
    return 0;
}

int places_add_launch(struct places *places, struct step_model *model, const struct match *match,
                      struct error *err)
{
    struct place_record record = {.place.type = PLACE_LAUNCH};
    const struct event *call = NULL;
    int64_t start_ns = EVENT_MAX_NS;

    for (size_t i = 0; i < match->count; i++) {
        const struct event *event = &match->members[i].event;
        struct place place = {0};

        if (!call && event_is_cuda_call(event))
            call = event;
        if (event->category != CATEGORY_KERNEL || !read_type(model, event, &place) ||
            place.type == PLACE_WAIT)
            continue;
        start_ns = MIN(start_ns, event->start_ns);
        record.busy_ns = MIN(record.busy_ns + event->end_ns - event->start_ns, EVENT_MAX_NS);
    }
    if (!call || record.busy_ns < MIN_LAUNCHED_NS)
        return 0;
    return add_record(places, model,
                      &(struct event){call->start_ns, start_ns, .track = call->track}, record, err);
}

int places_add_summary(struct places *places, struct step_model *model, const struct event *event,
                       uint32_t name, bool loads_data, int64_t busy_ns, struct error *err)
{
    struct place place = {name, .type = PLACE_RANGE, .work = kind_of(model, name, loads_data)};

    return add_record(places, model, event, (struct place_record){place, 0, busy_ns}, err);
}

struct open_slice {
    struct place_record record;
    int64_t start_ns, end_ns;
    int64_t covered_ns; /* at its start */
    int64_t blocked_ns; /* likewise */
    double launched_ns; /* likewise */
    bool is_in_input;
};

struct place_sweep {
    const struct step_model *model;
    bool (*visit)(void *context, const struct place_time *time);
    void *context;
    ARRAY(struct open_slice) open; /* a heap, by their ends */

    /* Of the current rank. */
    size_t rank;
    struct cover waits;   /* and kernels */
    struct cover named;   /* the same, with pauses and the loading of data */
    struct cover blocked; /* long CUDA calls */
    int64_t pause_until_ns, input_until_ns;
    double launched_ns;     /* the time of all kernels so far */
    int64_t last_kernel_ns; /* when the last of those started */
};

static bool ends_first(const void *left, const void *right)
{
    return ((const struct open_slice *)left)->end_ns < ((const struct open_slice *)right)->end_ns;
}

/* Returns the time that does not count for a place. */
static const struct cover *cover_for(const struct place_sweep *sweep, struct place place)
{
    return place.work == WORK_HOST ? &sweep->named : &sweep->waits;
}

/* Divides a slice's time among the steps that it overlaps. */
static bool close_slice(const struct place_sweep *sweep, const struct open_slice *slice)
{
    const struct rank_model *rank = &sweep->model->ranks[sweep->rank];
    struct place_time time = {slice->record.place, sweep->rank, .is_in_input = slice->is_in_input};
    int64_t length_ns = slice->end_ns - slice->start_ns, ns = length_ns;
    int64_t start_ns = slice->start_ns;

    if (slice->record.busy_ns != UNKNOWN) {
        ns = length_ns = MIN(slice->record.busy_ns, length_ns);
    } else if (time.place.work != WORK_KERNELS) {
        ns -= cover_before(cover_for(sweep, time.place), slice->end_ns) - slice->covered_ns;
        if (time.place.type != PLACE_COPY)
            length_ns -= cover_before(&sweep->blocked, slice->end_ns) - slice->blocked_ns;
        /* The GPU idles only once it has run out of the work that was queued before. */
        if (rank->has_kernels && ns > 0)
            start_ns = slice->end_ns - ns;
    }
    size_t begun = steps_begun_by(sweep->model, sweep->rank, start_ns);

    for (time.at = begun ? begun - 1 : 0; time.at < rank->steps.count; time.at++) {
        struct rank_step step = model_rank_step(sweep->model, rank, time.at);
        int64_t overlap_ns = MIN(step.end_ns, slice->end_ns) - MAX(step.start_ns, start_ns);
        double share = (double)overlap_ns / (double)(slice->end_ns - start_ns);

        time.share = share;
        time.ns = llround(share * (double)ns);
        time.length_ns = llround(share * (double)length_ns);
        if (overlap_ns > 0 && !sweep->visit(sweep->context, &time))
            return false;
        if (step.end_ns >= slice->end_ns)
            break;
    }
    return true;
}

/* Gives a range the kernels that it launched. They count in the step in which the last one ran. */
static bool close_on_gpu(const struct place_sweep *sweep, const struct open_slice *slice)
{
    int64_t ns = llround(fmin(sweep->launched_ns - slice->launched_ns, (double)EVENT_MAX_NS));
    struct place_time time = {slice->record.place, sweep->rank, .ns = ns, .length_ns = ns};

    if (!ns || time.place.type != PLACE_RANGE || slice->record.busy_ns != UNKNOWN)
        return true;
    size_t begun = steps_begun_by(sweep->model, sweep->rank, sweep->last_kernel_ns);

    /* Of two ranges with the same kernels, this makes the inner one the shorter. */
    time.length_ns += (slice->end_ns - slice->start_ns) / 1000;
    time.place.work = WORK_KERNELS;
    time.at = begun - 1;
    return !begun || sweep->visit(sweep->context, &time);
}

static bool close_until(struct place_sweep *sweep, int64_t time_ns)
{
    while (sweep->open.count && sweep->open.items[0].end_ns <= time_ns) {
        if (!close_slice(sweep, sweep->open.items) || !close_on_gpu(sweep, sweep->open.items))
            return false;
        HEAP_POP(sweep->open, ends_first);
    }
    return true;
}

static bool open_slice(struct place_sweep *sweep, struct open_slice slice)
{
    const struct trace *trace = &sweep->model->report->trace;
    const struct place place = slice.record.place;
    bool is_pause = place.work >= WORK_GARBAGE;

    /* A pause inside another is part of that one. A loader worker holds no step up by itself. */
    if ((is_pause && slice.end_ns <= sweep->pause_until_ns) ||
        text_after(trace_name(trace, trace->tracks.items[slice.record.track].name),
                   "loader worker"))
        return true;
    slice.covered_ns = cover_before(cover_for(sweep, place), slice.start_ns);
    slice.blocked_ns = cover_before(&sweep->blocked, slice.start_ns);
    slice.launched_ns = sweep->launched_ns;
    slice.is_in_input = slice.end_ns <= sweep->input_until_ns;
    if (slice.record.busy_ns == UNKNOWN) {
        if (place.type == PLACE_WAIT || place.work == WORK_KERNELS)
            cover_add(&sweep->waits, slice.start_ns, slice.end_ns);
        if (place.type == PLACE_WAIT || place.work != WORK_HOST)
            cover_add(&sweep->named, slice.start_ns, slice.end_ns);
        if (is_pause)
            sweep->pause_until_ns = slice.end_ns;
        if (place.work == WORK_INPUT)
            sweep->input_until_ns = MAX(sweep->input_until_ns, slice.end_ns);
    }
    return place.type == PLACE_WAIT || HEAP_PUSH(sweep->open, &slice, ends_first);
}

static bool take_record(struct place_sweep *sweep, const struct sorted_record *record)
{
    const uint64_t *key = record->key.part;
    struct open_slice slice = {*(const struct place_record *)record->data, (int64_t)(key[1] / 2),
                               .end_ns = (int64_t)~key[2]};

    if (!close_until(sweep, key[0] == sweep->rank ? slice.start_ns : INT64_MAX))
        return false;
    if (key[0] != sweep->rank)
        *sweep = (struct place_sweep){sweep->model, sweep->visit, sweep->context, sweep->open,
                                      .rank = key[0]};
    if (slice.record.place.type == PLACE_CUDA_CALL) {
        cover_add(&sweep->blocked, slice.start_ns, slice.end_ns);
    } else if (slice.record.place.type == PLACE_LAUNCH) {
        sweep->launched_ns += (double)slice.record.busy_ns;
        sweep->last_kernel_ns = slice.end_ns;
    } else {
        return open_slice(sweep, slice);
    }
    return true;
}

int places_visit(struct places *places, const struct step_model *model,
                 bool (*visit)(void *context, const struct place_time *time), void *context,
                 struct error *err)
{
    struct place_sweep sweep = {model, visit, .context = context};
    struct sorted_record record;

    if (!places->slices)
        return 0;
    int rc = sorter_rewind(places->slices, err);

    while (rc >= 0 && (rc = sorter_next(places->slices, &record, err)) > 0)
        rc = take_record(&sweep, &record) ? 0 : error_no_memory(err);
    if (rc == 0 && !close_until(&sweep, INT64_MAX))
        rc = error_no_memory(err);
    free(sweep.open.items);
    return rc;
}

static bool count_pause(void *context, const struct place_time *time)
{
    struct work_table *table = context;

    if (time->place.work < WORK_GARBAGE)
        return true;
    struct step_pauses *pauses =
        paged_array_change(table->pauses, table->model->ranks[time->rank].steps.first + time->at);
    int64_t *sum_ns =
        time->place.work == WORK_GARBAGE ? &pauses->garbage_ns : &pauses->checkpoint_ns;

    *sum_ns = MIN(*sum_ns + time->ns, EVENT_MAX_NS);
    if (time->is_in_input)
        pauses->in_input_ns = MIN(pauses->in_input_ns + time->ns, EVENT_MAX_NS);
    return true;
}

int places_count_pauses(struct places *places, struct work_table *table, struct error *err)
{
    return places->has_pauses ? places_visit(places, table->model, count_pause, table, err) : 0;
}
