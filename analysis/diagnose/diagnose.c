#include "analysis/diagnose/diagnose.h"

#include <stdlib.h>

#include "analysis/bandwidth/baseline.h"
#include "analysis/diagnose/findings/findings.h"
#include "analysis/diagnose/predict.h"
#include "analysis/diagnose/tables.h"
#include "analysis/steps/activity.h"
#include "analysis/steps/breakdown.h"
#include "analysis/steps/power.h"
#include "analysis/steps/trimmed.h"
#include "base/text.h"
#include "merge/step.h"

/* Flags that are cached for each name, so that it is parsed once and not for every slice. */
enum {
    NAME_IS_READ = 1,
    NAME_MAY_BE_STEP = 2,
    NAME_LOADS_DATA = 4,
};

struct diagnosis {
    const struct diagnose_request *request;
    struct step_model model;
    ARRAY(uint8_t) names; /* NAME_* flags, by the name's id */
    struct sorter *spans;
    struct power_samples samples;
    struct stragglers stragglers;
    struct replay *replay;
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
    stragglers_free(&diag->stragglers);
    free(diag->names.items);
    sorter_destroy(diag->samples.sorter);
    sorter_destroy(diag->spans);
    model_free(&diag->model);
    free(diag);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    static const struct diagnose_request defaults;
    struct diagnosis *diag = calloc(1, sizeof(*diag));

    if (!diag)
        return error_no_memory(err);
    diag->request = options ? options : &defaults;
    diag->spans = sorter_create(context->budget, MODEL_SPANS_PERCENT);
    diag->samples.sorter = sorter_create(context->budget, MODEL_SMALL_PERCENT);
    if (!model_init(&diag->model, context->report, context->budget) || !diag->spans ||
        !diag->samples.sorter) {
        destroy(diag);
        return error_no_memory(err);
    }
    *state = diag;
    return 0;
}

static int create_predictor(const void *options, const struct analysis_context *context,
                            void **state, struct error *err)
{
    const struct diagnose_request *request = options;
    struct baseline baseline = {0};
    int rc = request && request->baseline ? baseline_read(request->baseline, &baseline, err) : 0;

    context->report->baseline_bytes_per_s = baseline.peak_bytes_per_s;
    baseline_free(&baseline);
    return rc < 0 ? rc : create(options, context, state, err);
}

/* Returns a name's NAME_* flags, or 0 when out of memory. */
static unsigned read_name(struct diagnosis *diag, uint32_t id)
{
    while (id >= diag->names.count) {
        const char *name = trace_name(&diag->model.report->trace, diag->names.count);
        bool may_be_step = diag->request->step ? text_after(name, diag->request->step) != NULL
                                               : step_name_number(name) != STEP_NONE;

        if (!ARRAY_PUSH(diag->names, NAME_IS_READ | (may_be_step ? NAME_MAY_BE_STEP : 0) |
                                         (activity_loads_data(name) ? NAME_LOADS_DATA : 0)))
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
    const struct trace *trace = &diag->model.report->trace;
    unsigned name = read_name(diag, event->name);
    int64_t step = name & NAME_MAY_BE_STEP || fields_has(&event->fields, FIELD_STEP)
                       ? step_number(diag, event)
                       : STEP_NONE;

    if (!name)
        return error_no_memory(err);
    if (step != STEP_NONE) {
        struct rank_model *rank = &diag->model.ranks[trace_rank_of(trace, event)];

        rank->first_ns = MIN(rank->first_ns, event->start_ns);
        rank->last_ns = MAX(rank->last_ns, event->end_ns);
        return model_add_range(&diag->model, trace_rank_of(trace, event), step, event->start_ns,
                               event->end_ns, err);
    }
    int64_t sign = diag->model.own_calls ? event_collective_sign(event) : EVENT_NO_SIGN;
    int rc = sign == EVENT_NO_SIGN ? 0 : infer_steps_add_call(&diag->model, event, sign, err);

    if (rc < 0)
        return rc;
    if ((event->category == CATEGORY_USER_ANNOTATION || event->category == CATEGORY_CPU_OP) &&
        !event_communicates(event) && !stragglers_add_range(&diag->stragglers, trace, event))
        return error_no_memory(err);
    return activity_add_event(diag->spans, &diag->model, event, name & NAME_LOADS_DATA, err);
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

    if (!is_step && strcmp(name, COLLECTIVE_SUMMARY) != 0)
        return activity_add_gap(diag->spans, model, event, err);
    if (is_step && fields_has(fields, FIELD_CALLS))
        rc = infer_steps_add_summary(model, event, fields->value[FIELD_CALLS], err);
    else if (is_step && !diag->request->step)
        rc = model_add_range(model, trace_rank_of(trace, event),
                             MAX(fields_get(fields, FIELD_STEP, STEP_UNNUMBERED), STEP_UNNUMBERED),
                             event->start_ns, event->end_ns, err);
    else if (fields_has(fields, FIELD_TAG))
        rc = infer_steps_add_call(model, event, fields->value[FIELD_TAG], err);
    return rc < 0 ? rc : activity_add_summary(diag->spans, model, event, err);
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct diagnosis *diag = state;
    int rc = power_add(&diag->samples, &diag->model, event, err);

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

    if (match->kind == MATCH_LAUNCH)
        return activity_add_launch(diag->spans, &diag->model, match, err);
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
    if (rc == 0 && diag->request->step &&
        (!model->step_source || strcmp(model->step_source, "ranges") != 0))
        return error_set(
            err, -EINVAL,
            "the trace has no range named '%s'; 'collector top --by scope' lists its ranges",
            diag->request->step);
    if (rc == 0)
        rc = breakdown_run(diag->spans, model, err);
    sorter_destroy(diag->spans);
    diag->spans = NULL;
    if (rc == 0)
        rc = checked(diag, trimmed_mark_steps(model), err);
    if (rc == 0)
        rc = steps_sum_up(model, err);
    if (rc == 0)
        rc = checked(diag, stages_find(model), err);
    if (rc == 0)
        rc = power_apply(&diag->samples, model, err);
    if (!model->step_source)
        report_lack(model->report,
                    "No steps were found, so the whole trace is treated as one. Put a range named "
                    "'step' around each step, or name yours with --step.");
    if (rc == 0)
        trimmed_explain(model);
    if (model->has_gpu_gaps)
        report_lack(model->report, "Where the timeline says 'no GPU events', the trace cannot show "
                                   "whether a GPU was idle, so all time outside communication "
                                   "counts as compute. Leave those steps out with --steps.");
    if (!model->transfers->count)
        report_lack(model->report, "No transfer was matched, so the trace cannot show which rank "
                                   "waits for which. Record all ranks over the same steps.");
    return rc;
}

/* Completes the model, prepares its replay, and finds its stragglers. */
static int search(struct diagnosis *diag, struct error *err)
{
    int rc = build(diag, err);

    if (rc == 0)
        rc = checked(diag, (diag->replay = replay_create(&diag->model)), err);
    if (rc < 0)
        return rc;
    return checked(diag, stragglers_find(&diag->stragglers, &diag->model, diag->replay), err);
}

static int add_steps(struct diagnosis *diag, bool brief, struct error *err)
{
    bool ok = path_find(&diag->model);

    diagnose_add_step_tables(&diag->model, brief);
    return checked(diag, ok, err);
}

static int add_stragglers(struct diagnosis *diag, struct error *err)
{
    diagnose_add_straggler_tables(&diag->model, &diag->stragglers);
    return pager_check(&diag->model.pager, err);
}

static int finish_steps(void *state, struct error *err)
{
    struct diagnosis *diag = state;
    int rc = build(diag, err);

    if (rc == 0)
        rc = add_steps(diag, false, err);
    if (rc == 0 && !diag->samples.count && diag->model.rank_count &&
        diag->model.ranks[0].has_kernels)
        report_lack(diag->model.report,
                    "Energy and power need the GPUs' samples, which gpuagent records.");
    return rc;
}

static int finish_stragglers(void *state, struct error *err)
{
    int rc = search(state, err);

    return rc < 0 ? rc : add_stragglers(state, err);
}

static int finish_advice(void *state, struct error *err)
{
    struct diagnosis *diag = state;
    int rc = search(diag, err);

    if (rc < 0)
        return rc;
    return checked(diag, findings_add_to_report(&diag->model, diag->replay, &diag->stragglers),
                   err);
}

static int finish_prediction(void *state, struct error *err)
{
    struct diagnosis *diag = state;
    int rc = search(diag, err);

    if (rc == 0)
        rc = predict_add_to_report(diag->request, &diag->model, diag->replay, &diag->stragglers,
                                   err);
    return rc < 0 ? rc : checked(diag, true, err);
}

static int finish_all(void *state, struct error *err)
{
    int rc = finish_advice(state, err);

    if (rc == 0)
        rc = add_steps(state, true, err);
    return rc < 0 ? rc : add_stragglers(state, err);
}

#define ANALYSIS(creation, function)                                                          \
    {                                                                                         \
        .create = (creation), .destroy = destroy, .on_event = on_event, .on_match = on_match, \
        .on_transfer = on_transfer, .finish = (function)                                      \
    }

const struct analysis steps_analysis = ANALYSIS(create, finish_steps);
const struct analysis stragglers_analysis = ANALYSIS(create, finish_stragglers);
const struct analysis advise_analysis = ANALYSIS(create, finish_advice);
const struct analysis predict_analysis = ANALYSIS(create_predictor, finish_prediction);
const struct analysis diagnose_analysis = ANALYSIS(create, finish_all);
