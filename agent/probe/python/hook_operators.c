#include "agent/probe/python/hook_operators.h"

#include "agent/probe/api/api.h"
#include "agent/probe/capture.h"
#include "agent/probe/python/hook_steps.h"
#include "base/clock.h"
#include "base/model/step_name.h"

/* Step 0 is spent on setting up. The period is a prime, so that sampled steps do not keep
 * coinciding with checkpoints or evaluations. */
#define FIRST_SAMPLED_STEP 1
#define SAMPLING_PERIOD_STEPS 503
#define SAMPLED_STEPS_OF_CAPTURE 2

/* Work that runs this long without a backward pass is probably not a training step. */
#define MAX_UNCONFIRMED_NS (30 * NS_PER_S)

static struct {
    struct py_object *switch_to;
    enum operator_detail detail, least;
    uint64_t slice;
    int64_t since_ns;
    int64_t capture_ns, capture_until_step; /* the latest capture's start, and its sampled steps */
    int64_t abandoned_step;
} operators = {.abandoned_step = -1};

void clustertrace_probe_sample_operators(struct py_object *switch_to, int in_every_step)
{
    if (!api_operators_are_possible())
        return;
    py.Py_IncRef(switch_to);
    operators.switch_to = switch_to;
    operators.least = in_every_step ? OPERATORS_NAMES : OPERATORS_OFF;
}

void clustertrace_probe_note_operators(enum operator_detail detail)
{
    static struct label name = LABEL_LASTING(SAMPLED_OPERATORS);
    struct fields fields;

    STORE_RELAXED(api_operators_taken, true);
    recorder_end_now(operators.slice);
    operators.slice = 0;
    operators.detail = detail;
    if (detail != OPERATORS_SHAPES || recorder_is_off())
        return;
    operators.since_ns = clock_now_ns();
    fields_start(&fields, FIELD_THREAD, 0);
    operators.slice = recorder_begin(CATEGORY_TRACER, &name, operators.since_ns, &fields);
}

static bool switch_to(enum operator_detail detail)
{
    return !operators.switch_to || detail == operators.detail ||
           cpython_succeeded(py.PyObject_CallFunction(operators.switch_to, "ii", (int)detail,
                                                      (int)api_operator_is_open()));
}

static bool is_sampled(bool is_in_step)
{
    int64_t step = hook_steps_current(), now_ns = clock_now_ns();
    int64_t capture_ns = capture_opened_ns(now_ns);
    bool is_on = operators.detail == OPERATORS_SHAPES;

    if (capture_ns > operators.capture_ns) {
        operators.capture_ns = capture_ns;
        operators.capture_until_step = step + SAMPLED_STEPS_OF_CAPTURE;
        operators.abandoned_step = -1;
    }
    if (is_on && !hook_steps_is_confirmed() && now_ns - operators.since_ns > MAX_UNCONFIRMED_NS)
        operators.abandoned_step = step;
    if (step == operators.abandoned_step)
        return false;
    if (capture_ns && step < operators.capture_until_step)
        return true;
    return step % SAMPLING_PERIOD_STEPS == FIRST_SAMPLED_STEP && (is_in_step || is_on);
}

bool hook_operators_follow(bool is_in_step)
{
    if (!operators.switch_to || !capture_is_on())
        return switch_to(OPERATORS_OFF);
    return switch_to(is_sampled(is_in_step) ? OPERATORS_SHAPES : operators.least);
}

bool hook_operators_end_step(void)
{
    return operators.detail == operators.least || switch_to(OPERATORS_OFF);
}
