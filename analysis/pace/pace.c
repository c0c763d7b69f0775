#include "analysis/pace/pace.h"

#include <stdlib.h>

#include "analysis/analyse.h"
#include "analysis/pace/advice.h"
#include "analysis/pace/power.h"
#include "analysis/pace/predict.h"
#include "analysis/pace/sweep.h"
#include "analysis/pace/tables.h"
#include "base/text.h"
#include "merge/step.h"

struct pace {
    const struct pace_request *request;
    struct model model;
    struct sorter *spans;
    struct power_samples samples;
    struct stragglers stragglers;
    struct replay *replay;
};

static int checked(bool ok, struct error *err)
{
    return ok ? 0 : error_no_memory(err);
}

static void destroy(void *state)
{
    struct pace *pace = state;

    replay_destroy(pace->replay);
    stragglers_free(&pace->stragglers);
    free(pace->samples.items);
    sorter_destroy(pace->spans);
    model_free(&pace->model);
    free(pace);
}

static int create(const struct analysis_request *request, struct report *report,
                  const struct sort_budget *budget, void **state, struct error *err)
{
    struct pace *pace = calloc(1, sizeof(*pace));

    if (!pace)
        return error_no_memory(err);
    pace->request = &request->pace;
    pace->model = (struct model){.report = report, .rank_count = report->trace.ranks.count};
    pace->model.ranks = calloc(pace->model.rank_count + 1, sizeof(*pace->model.ranks));
    pace->spans = sorter_create(budget, QUESTION_PERCENT);
    if (!pace->model.ranks || !pace->spans) {
        destroy(pace);
        return error_no_memory(err);
    }
    for (size_t i = 0; i < pace->model.rank_count; i++)
        pace->model.ranks[i] = (struct rank_model){.first_ns = EVENT_MAX_NS, .device = -1};
    *state = pace;
    return 0;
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

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct pace *pace = state;
    const struct trace *trace = &pace->model.report->trace;
    bool ok = power_add(&pace->samples, &pace->model, event);

    if (event->shape != SHAPE_SLICE || !event_is_counted(event) ||
        fields_has(&event->fields, FIELD_DERIVED))
        return checked(ok, err);
    struct rank_step step = {
        .number = step_number(pace, event), .start_ns = event->start_ns, .end_ns = event->end_ns};

    if (step.number != STEP_NONE) {
        struct rank_model *rank = &pace->model.ranks[trace_rank_of(trace, event)];

        rank->first_ns = MIN(rank->first_ns, event->start_ns);
        rank->last_ns = MAX(rank->last_ns, event->end_ns);
        return checked(ok && ARRAY_PUSH(rank->steps, step), err);
    }
    if ((event->category == CATEGORY_USER_ANNOTATION || event->category == CATEGORY_CPU_OP) &&
        !event_communicates(event))
        ok = ok && stragglers_add_range(&pace->stragglers, trace, event);
    return ok ? sweep_add_event(pace->spans, &pace->model, event, err) : error_no_memory(err);
}

static int on_match(void *state, const struct match *match, struct error *err)
{
    struct pace *pace = state;

    if (match->kind == MATCH_LAUNCH)
        return sweep_add_launch(pace->spans, &pace->model, match, err);
    return checked(graph_add_match(&pace->model, match), err);
}

static int on_transfer(void *state, const struct transfer *transfer, struct error *err)
{
    struct pace *pace = state;

    return checked(transfer->op == OP_SEND || graph_add_access(&pace->model, transfer), err);
}

static int build(struct pace *pace, struct error *err)
{
    struct model *model = &pace->model;
    int rc = checked(steps_find(model) && graph_place_points(model), err);

    if (rc == 0 && pace->request->step &&
        (!model->step_source || strcmp(model->step_source, "ranges") != 0))
        return error_set(
            err, -EINVAL,
            "the trace has no range named '%s'; 'collector top --by scope' lists its ranges",
            pace->request->step);
    if (rc == 0)
        rc = sweep_run(pace->spans, model, err);
    if (rc == 0)
        rc = checked(steps_sum_up(model) && stages_find(model) && path_find(model) &&
                         (pace->replay = replay_create(model)),
                     err);
    if (rc < 0)
        return rc;
    power_apply(&pace->samples, model);
    if (!model->step_source)
        report_lack(model->report,
                    "No steps were found, so the whole trace stands for one. Put a range "
                    "named 'step' around each, or name yours with --step.");
    if (!model->joints.count)
        report_lack(model->report,
                    "No transfer was matched, so nothing tells who waits for whom. Record "
                    "all ranks over the same steps.");
    return checked(stragglers_find(&pace->stragglers, model, pace->replay), err);
}

static int answer_steps(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = build(pace, err);

    if (rc == 0)
        tables_add_steps(&pace->model, false);
    if (rc == 0 && !pace->samples.count && pace->model.rank_count &&
        pace->model.ranks[0].has_kernels)
        report_lack(pace->model.report,
                    "Energy and power need the GPUs' samples, which gpuagent records.");
    return rc;
}

static int answer_stragglers(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = build(pace, err);

    return rc < 0
               ? rc
               : checked(tables_add_stragglers(&pace->model, pace->replay, &pace->stragglers), err);
}

static int answer_advice(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = build(pace, err);

    return rc < 0 ? rc : checked(advice_answer(&pace->model, pace->replay, &pace->stragglers), err);
}

static int answer_prediction(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = build(pace, err);

    return rc < 0
               ? rc
               : predict_answer(pace->request, &pace->model, pace->replay, &pace->stragglers, err);
}

static int answer_all(void *state, struct error *err)
{
    struct pace *pace = state;
    int rc = answer_advice(pace, err);

    if (rc < 0)
        return rc;
    tables_add_steps(&pace->model, true);
    return checked(tables_add_stragglers(&pace->model, pace->replay, &pace->stragglers), err);
}

#define QUESTION(function)                                                                \
    {                                                                                     \
        .create = create, .destroy = destroy, .on_event = on_event, .on_match = on_match, \
        .on_transfer = on_transfer, .answer = (function)                                  \
    }

const struct question steps_question = QUESTION(answer_steps);
const struct question stragglers_question = QUESTION(answer_stragglers);
const struct question advise_question = QUESTION(answer_advice);
const struct question predict_question = QUESTION(answer_prediction);
const struct question pace_question = QUESTION(answer_all);
