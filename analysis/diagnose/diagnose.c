#include "analysis/diagnose/diagnose.h"

#include <stdlib.h>

#include "analysis/bandwidth/baseline.h"
#include "analysis/diagnose/findings/findings.h"
#include "analysis/diagnose/predict.h"
#include "analysis/diagnose/tables.h"
#include "analysis/steps/activity.h"
#include "analysis/steps/breakdown.h"
#include "analysis/steps/edges.h"
#include "analysis/steps/idle_places.h"
#include "analysis/steps/power.h"
#include "analysis/steps/strips.h"
#include "analysis/steps/trimmed.h"
#include "analysis/utilization/waterfall.h"
#include "base/text.h"
#include "merge/step.h"

/* Flags that are cached for each name, so that it is parsed once and not for every slice. */
enum {
    NAME_IS_READ = 1,
    NAME_MAY_BE_STEP = 2,
    NAME_LOADS_DATA = 4,
};

/* What an analysis adds to the report. */
enum {
    ADD_FINDINGS = 1,
    ADD_STEPS = 2,
    ADD_STRAGGLERS = 4,
    ADD_PREDICTIONS = 8,
    ADD_MOMENTS = 16,

    NEEDS_UTILIZATION = ADD_FINDINGS | ADD_PREDICTIONS,
};

struct diagnosis {
    const struct diagnose_request *request;
    struct step_model model;
    ARRAY(uint8_t) names; /* NAME_* flags, by the name's id */
    struct stragglers stragglers;
    struct replay *replay;
    struct utilization_meter *meter; /* NULL unless it is needed */
};

/* Turns a stage's result into an error code. `ok` is false if it ran out of memory. */
static int checked(const struct diagnosis *diag, bool ok, struct error *err)
{
    return ok ? pager_check(&diag->model.pager, err) : error_no_memory(err);
}

static void destroy(void *state)
{
    struct diagnosis *diag = state;

    replay_destroy(diag->replay);
    utilization_destroy(diag->meter);
    stragglers_free(&diag->stragglers);
    free(diag->names.items);
    model_free(&diag->model);
    free(diag);
}

/* Creates what only some of the analyses need. Returns false when out of memory. */
static bool create_optional(struct diagnosis *diag, unsigned tables)
{
    struct step_model *model = &diag->model;

    if (tables & NEEDS_UTILIZATION && !(diag->meter = utilization_create(model)))
        return false;
    if (tables & ADD_MOMENTS)
        model->strips =
            paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct strip), 1);
    return model->strips || !(tables & ADD_MOMENTS);
}

static int create(const void *options, unsigned tables, const struct analysis_context *context,
                  void **state, struct error *err)
{
    static const struct diagnose_request defaults;
    const struct diagnose_request *request = options ? options : &defaults;

    if (request->baseline) {
        struct baseline baseline = {0};
        int rc = baseline_read(request->baseline, &baseline, err);

        context->report->baseline_bytes_per_s = baseline.peak_bytes_per_s;
        baseline_free(&baseline);
        if (rc < 0)
            return rc;
    }
    struct diagnosis *diag = calloc(1, sizeof(*diag));

    if (!diag)
        return error_no_memory(err);
    diag->request = request;
    if (!model_init(&diag->model, context->report, context->budget) ||
        !create_optional(diag, tables)) {
        destroy(diag);
        return error_no_memory(err);
    }
    *state = diag;
    return 0;
}

/* Returns a name's NAME_* flags, or 0 when out of memory. */
static unsigned read_name(struct diagnosis *diag, uint32_t id)
{
    while (id >= diag->names.count) {
        const char *name = trace_name(&diag->model.report->trace, diag->names.count);
        bool may_be_step = diag->request->step ? text_after(name, diag->request->step) != NULL
                                               : step_name_number(name) != STEP_NONE;

        unsigned flags = NAME_IS_READ | (may_be_step ? NAME_MAY_BE_STEP : 0);

        if (!ARRAY_PUSH(diag->names, activity_loads_data(name) ? flags | NAME_LOADS_DATA : flags))
            return 0;
    }
    return diag->names.items[id];
}

/* Like step_of(), but with --step it accepts only that name, perhaps followed by a number. */
static int64_t step_number(const struct diagnosis *diag, const struct event *event)
{
    const struct trace *trace = &diag->model.report->trace;

    if (!diag->request->step)
        return step_of(trace, event);
    const char *rest = text_after(trace_name(trace, event->name), diag->request->step);

    if (!rest || event->category == CATEGORY_GPU_USER_ANNOTATION)
        return STEP_NONE;
    if (!*rest)
        return STEP_UNNUMBERED;
    rest += strspn(rest, " #_:=-");
    int64_t number = text_take_number(&rest);

    return number >= 0 && !*rest ? number : STEP_NONE;
}

/* Adds one of the job's slices to the model, as a step or as activity. */
static int take_slice(struct diagnosis *diag, const struct event *event, struct error *err)
{
    struct step_model *model = &diag->model;
    uint32_t rank = trace_rank_of(&model->report->trace, event);
    unsigned name = read_name(diag, event->name);
    bool may_be_step = name & NAME_MAY_BE_STEP || fields_has(&event->fields, FIELD_STEP);
    int64_t step = may_be_step ? step_number(diag, event) : STEP_NONE;

    if (!name)
        return error_no_memory(err);
    if (step != STEP_NONE) {
        model->ranks[rank].first_ns = MIN(model->ranks[rank].first_ns, event->start_ns);
        model->ranks[rank].last_ns = MAX(model->ranks[rank].last_ns, event->end_ns);
        return model_add_step(model, step, event, err);
    }
    int64_t sign = model->own_calls ? event_signature(event) : EVENT_NO_SIGNATURE;
    int rc = sign == EVENT_NO_SIGNATURE ? 0 : infer_steps_add_call(model, event, sign, 0, err);

    if (rc < 0)
        return rc;
    rc = places_add(&diag->stragglers.faults.places, model, event, name & NAME_LOADS_DATA, err);
    if (rc == 0 && name & NAME_LOADS_DATA && event->category == CATEGORY_USER_ANNOTATION)
        rc = trimmed_add_time(model, event, PART_INPUT, event->end_ns - event->start_ns, err);
    return rc < 0 ? rc : activity_add_event(model, event, name & NAME_LOADS_DATA, err);
}

static int take_range_summary(struct diagnosis *diag, const struct event *event, struct error *err)
{
    struct step_model *model = &diag->model;
    uint32_t range = (uint32_t)fields_get(&event->fields, FIELD_FUNCTION, 0);
    int64_t busy_ns = fields_get(&event->fields, FIELD_BUSY_NS, event->end_ns - event->start_ns);
    unsigned name = read_name(diag, range);

    busy_ns = CLAMP(busy_ns, 0, EVENT_MAX_NS);
    if (!range)
        return trimmed_add_time(model, event, PART_WAIT, busy_ns, err);
    if (name & NAME_MAY_BE_STEP)
        return 0;
    if (!name)
        return error_no_memory(err);
    int rc = places_add_summary(&diag->stragglers.faults.places, model, event, range,
                                name & NAME_LOADS_DATA, busy_ns, err);

    return rc == 0 && name & NAME_LOADS_DATA
               ? trimmed_add_time(model, event, PART_INPUT, busy_ns, err)
               : rc;
}

/* Takes an event that clustertrace itself made: a gap, or the summary of trimmed events. A step's
 * summary with FIELD_CALLS stands for an inferred round, and a collective's has its signature in
 * FIELD_TAG. */
static int take_tracer_event(struct diagnosis *diag, const struct event *event, struct error *err)
{
    struct step_model *model = &diag->model;
    const struct trace *trace = &model->report->trace;
    const struct fields *fields = &event->fields;
    const char *name = trace_name(trace, event->name);
    bool is_step = !strcmp(name, STEP_SUMMARY);
    int rc = 0;

    if (!strcmp(name, RANGE_SUMMARY))
        return take_range_summary(diag, event, err);
    if (!is_step && strcmp(name, COLLECTIVE_SUMMARY) != 0)
        return activity_add_gap(model, event, err);
    if (is_step && fields_has(fields, FIELD_CALLS))
        rc = infer_steps_add_call(model, event, 0, (size_t)MAX(fields->value[FIELD_CALLS], 1), err);
    else if (is_step && !diag->request->step)
        rc = model_add_step(model,
                            MAX(fields_get(fields, FIELD_STEP, STEP_UNNUMBERED), STEP_UNNUMBERED),
                            event, err);
    else if (fields_has(fields, FIELD_TAG))
        rc = infer_steps_add_call(model, event, fields->value[FIELD_TAG], 0, err);
    return rc < 0 ? rc : activity_add_summary(model, event, err);
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct diagnosis *diag = state;
    int rc = power_add(&diag->model, event, err);

    if (diag->meter)
        utilization_add_event(diag->meter, event);
    if (event->category == CATEGORY_PYTHON_SAMPLE)
        idle_places_add_event(&diag->model, event);
    if (rc == 0 && event->category == CATEGORY_PYTHON_SAMPLE)
        return places_add(&diag->stragglers.faults.places, &diag->model, event, false, err);
    if (rc == 0 && event->category == CATEGORY_TRACER)
        return take_tracer_event(diag, event, err);
    if (rc < 0 || event->shape != SHAPE_SLICE || !event_is_counted(event) ||
        fields_has(&event->fields, FIELD_DERIVED))
        return rc;
    return take_slice(diag, event, err);
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    struct diagnosis *diag = state;
    int rc = diag->meter ? utilization_add_match(diag->meter, match, err) : 0;

    if (rc == 0 && match->kind == MATCH_LAUNCH)
        rc = places_add_launch(&diag->stragglers.faults.places, &diag->model, match, err);
    if (rc == 0 && match->kind == MATCH_LAUNCH)
        rc = gpu_steps_add_launch(&diag->model, match, err);
    if (rc < 0)
        return rc;
    if (match->kind == MATCH_LAUNCH)
        return activity_add_launch(&diag->model, match, err);
    return graph_add_match(&diag->model, match, err);
}

static int on_transfer(void *state, const struct transfer *transfer, struct error *err)
{
    struct diagnosis *diag = state;

    return transfer->op == OP_SEND ? 0 : graph_add_access(&diag->model, transfer, err);
}

/* Completes the model once all events and matches are in, and notes what the trace cannot show. */
static int build(struct diagnosis *diag, struct error *err)
{
    struct step_model *model = &diag->model;
    int rc = steps_find(model, err);

    map_free(&model->kind_by_key);
    sorter_destroy(model->own_calls);
    model->own_calls = NULL;
    bool from_ranges = model->step_source && !strcmp(model->step_source, "ranges");

    if (rc == 0 && diag->request->step && !from_ranges)
        return error_set(
            err, -EINVAL,
            "the trace has no range named '%s'; 'collector top --by scope' lists its ranges",
            diag->request->step);
    if (rc == 0)
        edges_trim(model);
    if (rc == 0)
        rc = breakdown_run(model, err);
    if (rc == 0)
        rc = trimmed_count_times(model, err);
    if (rc == 0)
        rc = checked(diag, trimmed_mark_steps(model), err);
    if (rc == 0)
        rc = steps_sum_up(model, err);
    if (rc == 0)
        rc = checked(diag, stages_find(model), err);
    if (rc == 0)
        rc = power_apply(model, err);
    if (!model->step_source)
        report_add_missing(
            model->report,
            "No steps were found, so all of a rank's activity is treated as one. Put a range "
            "named 'step' around each step, or name yours with --step.");
    if (rc == 0)
        trimmed_explain(model);
    if (model->has_gpu_gaps)
        report_add_missing(model->report,
                           "Where the timeline says 'no GPU events', the trace cannot show "
                           "whether a GPU was idle, so all time outside communication "
                           "counts as compute. Leave those steps out with --steps.");
    /* Another tool's single file may be one rank of many. */
    bool is_alone = model->rank_count == 1 && model->report->trace.ranks.items[0].heard_unix_ns;

    if (!model->transfers->count && !is_alone)
        report_add_missing(model->report,
                           "No transfer was matched, so the trace cannot show which rank "
                           "waits for which. Record all ranks over the same steps.");
    return rc;
}

static int finish(struct diagnosis *diag, unsigned tables, struct error *err)
{
    struct step_model *model = &diag->model;
    bool only_steps = tables == ADD_STEPS; /* those need no replay, and get more detail */
    int rc = build(diag, err);

    if (rc == 0 && diag->meter)
        rc = utilization_finish(diag->meter, err);
    if (rc == 0 && !only_steps)
        rc = checked(diag, (diag->replay = replay_create(model)), err);
    if (rc == 0 && !only_steps)
        rc = stragglers_find(&diag->stragglers, model, diag->replay, err);
    if (rc == 0 && tables & ADD_FINDINGS)
        rc = checked(diag, findings_add_to_report(model, diag->replay, &diag->stragglers), err);
    if (rc == 0 && tables & ADD_FINDINGS)
        waterfall_add_to_report(model);
    if (rc == 0 && tables & ADD_STEPS)
        rc = checked(diag, path_find(model), err);
    if (rc == 0 && tables & ADD_STEPS)
        diagnose_add_step_tables(model, !only_steps);
    if (rc == 0 && tables & ADD_STRAGGLERS)
        diagnose_add_straggler_tables(model, &diag->stragglers);
    if (rc == 0 && tables & ADD_PREDICTIONS)
        rc = predict_add_to_report(diag->request, model, diag->replay, &diag->stragglers, err);
    if (only_steps && !model->has_samples && model->rank_count && model->ranks[0].has_kernels)
        report_add_missing(model->report,
                           "Energy and power need the GPUs' samples, which gpuagent records.");
    return rc < 0 ? rc : pager_check(&model->pager, err);
}

/* Defines an analysis. They differ only in the tables that they add. */
#define ANALYSIS(name, tables)                                                            \
    static int create_##name(const void *options, const struct analysis_context *context, \
                             void **state, struct error *err)                             \
    {                                                                                     \
        return create(options, tables, context, state, err);                              \
    }                                                                                     \
    static int finish_##name(void *state, struct error *err)                              \
    {                                                                                     \
        return finish(state, tables, err);                                                \
    }                                                                                     \
    const struct analysis name = {.needs_args = (tables) != ADD_STEPS,                    \
                                  .create = create_##name,                                \
                                  .destroy = destroy,                                     \
                                  .on_event = on_event,                                   \
                                  .on_match = on_match,                                   \
                                  .on_transfer = on_transfer,                             \
                                  .finish = finish_##name}

ANALYSIS(steps_analysis, ADD_STEPS);
ANALYSIS(stragglers_analysis, ADD_STRAGGLERS);
ANALYSIS(advise_analysis, ADD_FINDINGS);
ANALYSIS(predict_analysis, ADD_PREDICTIONS);
ANALYSIS(diagnose_analysis, ADD_FINDINGS | ADD_STEPS | ADD_STRAGGLERS | ADD_MOMENTS);
