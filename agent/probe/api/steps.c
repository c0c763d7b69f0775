/* Records training steps, whether the program marks them or the hooks infer them. A process has one
 * current step. Its range is asynchronous, because a loop may begin a step inside any other
 * range. */
#include <pthread.h>
#include <stdio.h>

#include "agent/probe/api/api.h"
#include "agent/probe/capture.h"
#include "base/clock.h"

/* All relaxed: the values are independent, and exchanging `range` lets only one thread end it. */
static struct {
    _Atomic uint64_t range;
    _Atomic int64_t next_number;
    _Atomic int64_t announced; /* the last announced step's number plus one */
    _Atomic int64_t start_ns;  /* of the next inferred step; 0 if it is not recorded */
    _Atomic int64_t end_ns;    /* of the current inferred step, or 0 */
    struct step_batch batch;   /* of that step; valid while end_ns is set */
    _Atomic bool is_last;      /* the current step is the last one of --steps */
    _Atomic bool by_program;   /* the program marks its own steps */
} steps;

static void on_fork_in_child(void)
{
    EXCHANGE_RELAXED(steps.range, 0);
}

__attribute__((constructor)) static void install_hook(void)
{
    pthread_atfork(NULL, NULL, on_fork_in_child);
}

static void begin_step(int64_t number, int64_t start_ns, bool is_forward_only)
{
    struct fields fields;
    char name[32];

    snprintf(name, sizeof(name), "step %lld", (long long)number);
    fields_start(&fields, FIELD_ASYNC, 1);
    if (is_forward_only)
        fields_set(&fields, FIELD_FORWARD_ONLY, 1);
    clustertrace_probe_end(EXCHANGE_RELAXED(
        steps.range, recorder_begin(CATEGORY_USER_ANNOTATION, &(struct label){.text = name},
                                    start_ns, &fields)));
}

void api_set_batch(struct fields *fields, const struct step_batch *batch)
{
    if (batch->microbatches)
        fields_set(fields, FIELD_MICROBATCHES, batch->microbatches);
    if (batch->samples)
        fields_set(fields, FIELD_SAMPLES, batch->samples);
    if (batch->tokens)
        fields_set(fields, FIELD_TOKENS, batch->tokens);
}

void clustertrace_probe_step_end(void)
{
    int64_t end_ns = EXCHANGE_RELAXED(steps.end_ns, 0);
    uint64_t range = EXCHANGE_RELAXED(steps.range, 0);
    struct fields fields;

    fields.present = 0;
    if (range && end_ns)
        api_set_batch(&fields, &steps.batch);
    if (range && !recorder_is_off())
        recorder_end(range, end_ns ? end_ns : clock_now_ns(), &fields);
    if (EXCHANGE_RELAXED(steps.is_last, false))
        capture_stop();
}

void api_steps_leave_to_program(void)
{
    if (!EXCHANGE_RELAXED(steps.by_program, true)) {
        EXCHANGE_RELAXED(steps.is_last, false);
        clustertrace_probe_step_end();
    }
}

__attribute__((destructor)) static void on_process_exit(void)
{
    clustertrace_probe_step_end();
}

void clustertrace_probe_step(int64_t number)
{
    number = number < 0 ? LOAD_RELAXED(steps.next_number) : number;
    EXCHANGE_RELAXED(steps.next_number, number + (number < INT64_MAX));
    EXCHANGE_RELAXED(steps.by_program, true);
    clustertrace_probe_step_end();
    EXCHANGE_RELAXED(steps.is_last, capture_step(number));
    if (capture_may_be_on())
        begin_step(number, clock_now_ns(), false);
}

void api_step_announce(int64_t number)
{
    if (LOAD_RELAXED(steps.by_program))
        return;
    /* The same step is announced again after an epoch's end. */
    if (EXCHANGE_RELAXED(steps.announced, number + 1) == number + 1)
        return;
    clustertrace_probe_step_end();
    EXCHANGE_RELAXED(steps.is_last, capture_step(number));
}

void api_step_note_start(void)
{
    EXCHANGE_RELAXED(steps.start_ns, capture_is_on() ? clock_now_ns() : 0);
}

void api_step_confirm(int64_t number, bool is_forward_only)
{
    int64_t start_ns = EXCHANGE_RELAXED(steps.start_ns, 0);

    if (start_ns && !LOAD_RELAXED(steps.by_program))
        begin_step(number, start_ns, is_forward_only);
}

void api_step_note_end(bool is_certain, const struct step_batch *batch)
{
    if (LOAD_RELAXED(steps.by_program))
        return;
    steps.batch = *batch;
    EXCHANGE_RELAXED(steps.end_ns, clock_now_ns());
    if (is_certain)
        clustertrace_probe_step_end();
}
