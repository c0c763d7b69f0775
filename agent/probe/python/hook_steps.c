#include "agent/probe/python/hook_steps.h"

#include "agent/probe/api/api.h"
#include "agent/probe/capture.h"
#include "base/map.h"

/* The GIL guards all of this. A Python without one also needs the lock, for the map. */
static struct {
    int64_t number;    /* of the next step to be recorded */
    bool is_confirmed; /* one is being recorded, and more of it may come */
    bool has_start;    /* the time at which the next may have begun has been noted */
    bool is_training, has_seen_parameters;
    const void *model; /* the first of the step */
    struct step_batch batch;

    pthread_mutex_t lock;
    struct map optimizers; /* that a step consists of; the value is whether it has stepped */
    size_t stepped;
} steps = {.lock = PTHREAD_MUTEX_INITIALIZER};

bool hook_steps_are_training(void)
{
    return steps.is_training;
}

int64_t hook_steps_current(void)
{
    return steps.number - steps.is_confirmed;
}

bool hook_steps_is_confirmed(void)
{
    return steps.is_confirmed && steps.is_training;
}

static void announce(void)
{
    steps.model = NULL;
    steps.batch = (struct step_batch){0};
    api_step_announce(steps.number);
}

static void confirm(void)
{
    api_step_confirm(steps.number++, !steps.is_training);
    steps.is_confirmed = true;
    steps.has_start = false;
}

/* Adds the optimizer if it is new, and returns whether it has stepped in this step. */
static bool expect(const void *optimizer, bool has_just_stepped)
{
    pthread_mutex_lock(&steps.lock);
    struct map_slot *slot = map_insert(&steps.optimizers, (uintptr_t)optimizer);
    bool had_stepped = slot && slot->number;

    if (slot && has_just_stepped && !had_stepped) {
        slot->number = true;
        steps.stepped++;
    }
    pthread_mutex_unlock(&steps.lock);
    return had_stepped;
}

void clustertrace_probe_add_optimizer(const void *optimizer)
{
    if (recorder_is_off())
        return;
    if (!steps.is_training) {
        /* Training counts from 0, whatever forward passes came first. */
        steps.is_training = true;
        steps.has_start = steps.is_confirmed = false;
        steps.number = 0;
    }
    expect(optimizer, false);
}

void clustertrace_probe_remove_optimizer(const void *optimizer)
{
    pthread_mutex_lock(&steps.lock);
    struct map_slot *slot = map_find(&steps.optimizers, (uintptr_t)optimizer);

    if (slot) {
        steps.stepped -= slot->number;
        map_remove(&steps.optimizers, slot);
    }
    pthread_mutex_unlock(&steps.lock);
}

/* Ends a step for the optimizers. Those that did not step in it are no longer expected to. */
static void begin_round(void)
{
    pthread_mutex_lock(&steps.lock);
    if (steps.stepped < steps.optimizers.count) {
        struct map active = {0};

        MAP_EACH (slot, &steps.optimizers) {
            if (slot->number)
                map_insert(&active, slot->key);
        }
        map_free(&steps.optimizers);
        steps.optimizers = active;
    }
    MAP_EACH (slot, &steps.optimizers)
        slot->number = false;
    steps.stepped = 0;
    pthread_mutex_unlock(&steps.lock);
}

void hook_steps_on_work(void)
{
    if (steps.has_start || (steps.is_confirmed && !steps.stepped))
        return;
    if (!steps.is_confirmed)
        announce();
    api_step_note_start();
    steps.has_start = true;
}

void hook_steps_on_no_batch(void)
{
    steps.has_start = steps.has_start && !steps.is_training;
}

void hook_steps_on_backward(void)
{
    /* Without an optimizer nothing would ever end the step. */
    if (!steps.optimizers.count)
        return;
    hook_steps_on_work();
    if (!steps.is_confirmed)
        confirm();
}

void hook_steps_on_optimizer(const void *optimizer)
{
    if (!steps.is_training)
        clustertrace_probe_add_optimizer(optimizer);
    bool has_stepped = expect(optimizer, false);

    hook_steps_on_backward();
    if (has_stepped) {
        /* The other optimizers skipped that step, so it ended when this one's work began. */
        begin_round();
        announce();
        confirm();
    }
}

bool hook_steps_ends_with(const void *optimizer)
{
    bool has_stepped = expect(optimizer, false);

    return steps.stepped + !has_stepped == steps.optimizers.count;
}

void hook_steps_on_optimizer_done(const void *optimizer)
{
    expect(optimizer, true);
    bool is_complete = steps.stepped == steps.optimizers.count;

    steps.has_start = false;
    api_step_note_end(is_complete, &steps.batch);
    if (is_complete) {
        steps.is_confirmed = false;
        begin_round();
    }
}

bool hook_steps_on_inference(bool has_parameters)
{
    /* The program marks its own steps, so --steps must not count forward passes as well. */
    if (capture_has_step_ranges())
        api_steps_leave_to_program();
    /* Beside a model, a module without parameters is a loss or a transform. */
    if (!has_parameters && steps.has_seen_parameters)
        return false;
    if (has_parameters && !steps.has_seen_parameters)
        steps.has_start = false;
    steps.has_seen_parameters |= has_parameters;
    if (steps.has_start)
        confirm();
    announce();
    api_step_note_start();
    steps.has_start = true;
    if (steps.number)
        confirm();
    return true;
}

void hook_steps_on_inference_done(void)
{
    if (!steps.is_training)
        api_step_note_end(false, &steps.batch);
}

int64_t hook_steps_count_microbatch(const void *model)
{
    if (!steps.model)
        steps.model = model;
    return model == steps.model ? steps.batch.microbatches++ : -1;
}

void hook_steps_add_batch(int64_t samples, int64_t tokens)
{
    steps.batch.samples += samples;
    steps.batch.tokens += tokens;
}
