/* Infers a PyTorch job's steps from its batches, forward passes, backward passes and optimizers.
 *
 * A training step ends with the last of its optimizers, and the next begins with the first batch or
 * forward pass after that. It is recorded only once a backward pass or an optimizer shows that it
 * trains, so nothing after the last one counts as a step. Until the process makes an optimizer,
 * each of a model's forward passes is a step instead, provided that there are at least two.
 *
 * Any thread may call these functions. Objects are known only by their addresses. */
#ifndef AGENT_PROBE_PYTHON_HOOK_STEPS_H
#define AGENT_PROBE_PYTHON_HOOK_STEPS_H

#include "agent/probe/recorder.h"

/* The hooks report each optimizer when it is made, and when it is destroyed. */
PROBE_EXPORT void clustertrace_probe_add_optimizer(const void *optimizer);
PROBE_EXPORT void clustertrace_probe_remove_optimizer(const void *optimizer);

/* Whether the process has ever had an optimizer. */
bool hook_steps_are_training(void);

/* The number of the step that is running, or else of the next one. */
int64_t hook_steps_current(void);

/* Whether a training step is running for certain. */
bool hook_steps_is_confirmed(void);

/* A batch is asked for, or a forward pass begins, with gradients enabled. */
void hook_steps_on_work(void);

/* An epoch is over, and whatever follows is no part of the next step. */
void hook_steps_on_no_batch(void);

void hook_steps_on_backward(void);
void hook_steps_on_optimizer(const void *optimizer);
void hook_steps_on_optimizer_done(const void *optimizer);

/* Whether this optimizer is the last that the step waits for. */
bool hook_steps_ends_with(const void *optimizer);

/* A forward pass begins in a process without an optimizer. Returns whether it begins a step. */
bool hook_steps_on_inference(bool has_parameters);

/* Returns how many forward passes this model has begun before in the step, or -1 if the step began
 * with another model. */
int64_t hook_steps_count_microbatch(const void *model);

/* Adds to the sizes of the step's batch. Either may be 0 for unknown. */
void hook_steps_add_batch(int64_t samples, int64_t tokens);

/* The forward or backward pass of a step without an optimizer has ended. */
void hook_steps_on_inference_done(void);

#endif
