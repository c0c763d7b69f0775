#include "analysis/diagnose/diagnose.h"

#include <stdlib.h>

#include "analysis/bandwidth/baseline.h"
#include "analysis/diagnose/findings.h"
#include "analysis/diagnose/predict.h"
#include "analysis/diagnose/tables.h"
#include "analysis/steps/activity.h"
#include "analysis/steps/breakdown.h"
#include "analysis/steps/power.h"
#include "analysis/steps/trimmed.h"
#include "base/text.h"
#include "merge/step.h"

/* What a name says of a slice, so that it is read once and not for each. */
enum {
    NAME_IS_READ = 1,
    NAME_MAY_BE_STEP = 2,
    NAME_LOADS_DATA = 4,
};

struct pace {
    const struct diagnose_request *request;
    struct model model;
    ARRAY(uint8_t) names; /* by id */
    struct sorter *spans;
    struct power_samples samples;
    struct stragglers stragglers;
    struct replay *replay;
};

static int checked(const struct pace *pace, bool ok, struct error *err)
{
    return ok ? pager_check(&pace->model.pager, err) : error_no_memory(err);
}

static void destroy(void *state)
{
    struct pace *pace = state;

    replay_destroy(pace->replay);
    stragglers_free(&pace->stragglers);
    free(pace->names.items);
    sorter_destroy(pace->samples.sorter);
    sorter_destroy(pace->spans);
    model_free(&pace->model);
    free(pace);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    static const struct diagnose_request defaults;
    struct pace *pace = calloc(1, sizeof(*pace));

    if (!pace)
        return error_no_memory(err);
    pace->request = options ? options : &defaults;
    pace->spans = sorter_create(context->budget, PACE_SPANS_PERCENT);
    pace->samples.sorter = sorter_create(context->budget, PACE_SMALL_PERCENT);
    if (!model_init(&pace->model, context->report, context->budget) || !pace->spans ||
        !pace->samples.sorter) {
        destroy(pace);
        return error_no_memory(err);
    }
    *state = pace;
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

/* 0 when out of memory. */
static unsigned read_name(struct pace *pace, uint32_t id)
{
    while (id >= pace->names.count) {
        const char *name = trace_name(&pace->model.report->trace, pace->names.count);
        bool may_be_step = pace->request->step ? text_after(name, pace->request->step) != NULL
                                               : step_name_number(name) != STEP_NONE;

        if (!ARRAY_PUSH(pace->names, NAME_IS_READ | (may_be_step ? NAME_MAY_BE_STEP : 0) |
                                         (activity_load_data(name) ? NAME_LOADS_DATA : 0)))
            return 0;
    }
    return pace->names.items[id];
}

/* As step_of(), but by the name that the user gave, if any. */
static int64_t step_number(const struct pace *pace, const struct event *event)
{
    const struct trace *trace = &pace->model.report->trace;

    if (!pace->request->step)
        return step_of(trace, event);
    const char *rest = text_after(trace_name(trace, event->name), pace->request->step);

    if (!rest || event->category == CATEGORY_GPU_USER_ANNOTATION)
        return STEP_NONE;
    if (!*rest)
        return STEP_UNNUMBERED;
    rest += strspn(rest, " #_:=-");
    int64_t number = text_take_number(&rest);

    return number >= 0 && !*rest ? number : STEP_NONE;
}

static int take_slice(struct pace *pace, const struct event *event, struct error *err)
{
    const struct trace *trace = &pace->model.report->trace;
    unsigned name = read_name(pace, event->name);
    int64_t step = name & NAME_MAY_BE_STEP || fields_has(&event->fields, FIELD_STEP)
                       ? step_number(pace, event)
                       : STEP_NONE;

    if (!name)
        return error_no_memory(err);
    if (step != STEP_NONE) {
        struct rank_model *rank = &pace->model.ranks[trace_rank_of(trace, event)];

        rank->first_ns = MIN(rank->first_ns, event->start_ns);
        rank->last_ns = MAX(rank->last_ns, event->end_ns);
        return steps_add_range(&pace->model, trace_rank_of(trace, event), step, event->start_ns,
                               event->end_ns, err);
    }
    int64_t sign = pace->model.beats ? event_collective_sign(event) : EVENT_NO_SIGN;
    int rc = sign == EVENT_NO_SIGN ? 0 : rounds_add_beat(&pace->model, event, sign, err);

    if (rc < 0)
        return rc;
    if ((event->category == CATEGORY_USER_ANNOTATION || event->category == CATEGORY_CPU_OP) &&
        !event_communicates(event) && !stragglers_add_range(&pace->stragglers, trace, event))
        return error_no_memory(err);
    return activity_add_event(pace->spans, &pace->model, event, name & NAME_LOADS_DATA, err);
}

static int take_tracer_event(struct pace *pace, const struct event *event, struct error *err)
{
    struct model *model = &pace->model;
    const struct trace *trace = &model->report->trace;
    const struct fields *fields = &event->fields;
    const char *name = trace_name(trace, event->name);
    bool is_step = !strcmp(name, STEP_SUMMARY);
    int rc = 0;

    if (!is_step && strcmp(name, COLLECTIVE_SUMMARY) != 0)
        return activity_add_gap(pace->spans, model, event, err);
    if (is_step && fields_has(fields, FIELD_CALLS))
        rc = rounds_add_summary(model, event, fields->value[FIELD_CALLS], err);
    else if (is_step && !pace->request->step)
        rc = steps_add_range(model, trace_rank_of(trace, event),
                             MAX(fields_get(fields, FIELD_STEP, STEP_UNNUMBERED), STEP_UNNUMBERED),
                             event->start_ns, event->end_ns, err);
    else if (fields_has(fields, FIELD_TAG))
        rc = rounds_add_beat(model, event, fields->value[FIELD_TAG], err);
    return rc < 0 ? rc : activity_add_summary(pace->spans, model, event, err);
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct pace *pace = state;
    int rc = power_add(&pace->samples, &pace->model, event, err);

    if (rc == 0 && event->category == CATEGORY_TRACER)
        return take_tracer_event(pace, event, err);
    if (rc < 0 || event->shape != SHAPE_SLICE || !event_is_counted(event) ||
        fields_has(&event->fields, FIELD_DERIVED))
        return rc;
    return take_slice(pace, event, err);
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    struct pace *pace = state;

    if (match->kind == MATCH_LAUNCH)
        return activity_add_launch(pace->spans, &pace->model, match, err);
    return graph_add_match(&pace->model, match, err);
}

static int on_transfer(void *state, const struct transfer *transfer, struct error *err)
{
    struct pace *pace = state;

    return transfer->op == OP_SEND ? 0 : graph_add_access(&pace->model, transfer, err);
}

static int build(struct pace *pace, struct error *err)
{
    struct model *model = &pace->model;
    int rc = steps_find(model, err);

    map_free(&model->kind_by_key);
    sorter_destroy(model->beats);
    model->beats = NULL;
    if (rc == 0 && pace->request->step &&
        (!model->step_source || strcmp(model->step_source, "ranges") != 0))
        return error_set(
            err, -EINVAL,
            "the trace has no range named '%s'; 'collector top --by scope' lists its ranges",
            pace->request->step);
    if (rc == 0)
        rc = breakdown_run(pace->spans, model, err);
    sorter_destroy(pace->spans);
    pace->spans = NULL;
    if (rc == 0)
        rc = checked(pace, trimmed_mark_steps(model), err);
    if (rc == 0)
        rc = steps_sum_up(model, err);
    if (rc == 0)
        rc = checked(pace, stages_find(model), err);
    if (rc == 0)
        rc = power_apply(&pace->samples, model, err);
    if (!model->step_source)
        report_lack(model->report,
                    "No steps were found, so the whole trace stands for one. Put a range "
                    "named 'step' around each, or name yours with --step.");
    if (rc == 0)
        trimmed_explain(model);
    if (model->has_gpu_gaps)
        report_lack(
            model->report,
            "Where the timeline says 'no GPU events', nothing tells whether a GPU was idle, "
            "so all that is not communication counts as compute. Leave those steps out "
            "with --steps.");
    if (!model->joints->count)
        report_lack(model->report,
                    "No transfer was matched, so nothing tells who waits for whom. Record "
                    "all ranks over the same steps.");
    return rc;
}

/* Builds the model, and finds its stragglers. */
static int search(struct pace *pace, struct error *err)
{
    int rc = build(pace, err);

    if (rc == 0)
        rc = checked(pace, (pace->replay = replay_create(&pace->model)), err);
    return rc < 0
               ? rc
               : checked(pace, stragglers_find(&pace->stragglers, &pace->model, pace->replay), err);
}

static int add_steps(struct pace *pace, bool brief, struct error *err)
{
    bool ok = path_find(&pace->model);

    tables_add_steps(&pace->model, brief);
    return checked(pace, ok, err);
}

static int add_stragglers(struct pace *pace, struct error *err)
{
    return checked(pace, tables_add_stragglers(&pace->model, pace->replay, &pace->stragglers), err);
}

static int finish_steps(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = build(pace, err);

    if (rc == 0)
        rc = add_steps(pace, false, err);
    if (rc == 0 && !pace->samples.count && pace->model.rank_count &&
        pace->model.ranks[0].has_kernels)
        report_lack(pace->model.report,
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
    struct pace *pace = state;
    int rc = search(pace, err);

    return rc < 0
               ? rc
               : checked(pace, findings_answer(&pace->model, pace->replay, &pace->stragglers), err);
}

static int finish_prediction(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = search(pace, err);

    if (rc == 0)
        rc = predict_answer(pace->request, &pace->model, pace->replay, &pace->stragglers, err);
    return rc < 0 ? rc : checked(pace, true, err);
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
