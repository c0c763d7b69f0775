/* The functions that programs call: through clustertrace.h, the Python module and the hooks of
 * --pytorch. Installed modules look them up by name, so a function whose signature or meaning
 * changes needs a new name. Any thread may call them. */
#ifndef AGENT_PROBE_API_API_H
#define AGENT_PROBE_API_API_H

#include "agent/probe/recorder.h"

/* include/clustertrace.h describes these. */
PROBE_EXPORT int clustertrace_probe_is_recording(void);
PROBE_EXPORT void clustertrace_probe_start(void);
PROBE_EXPORT void clustertrace_probe_stop(void);
PROBE_EXPORT void clustertrace_probe_reset(void);
PROBE_EXPORT void clustertrace_probe_step(int64_t number);
PROBE_EXPORT void clustertrace_probe_step_end(void);
PROBE_EXPORT uint64_t clustertrace_probe_begin(const char *name);
PROBE_EXPORT uint64_t clustertrace_probe_begin_async(const char *name);
PROBE_EXPORT void clustertrace_probe_end(uint64_t range);
PROBE_EXPORT void clustertrace_probe_mark(const char *name);

/* Begins a range that is named after a line of Python source. */
PROBE_EXPORT uint64_t clustertrace_probe_begin_line(const char *line);

/* Begins a range with arguments. `members` is the inside of a JSON object, without the braces. */
PROBE_EXPORT uint64_t clustertrace_probe_begin_with(const char *name, const char *members);

/* Ends a range that has read or written `bytes`, which is negative if unknown. */
PROBE_EXPORT void clustertrace_probe_end_with_bytes(uint64_t range, int64_t bytes);

/* Records the type and message of the exception that is ending the process. */
PROBE_EXPORT void clustertrace_probe_uncaught_exception(const char *text);

/* A callback for Python's gc.callbacks, which records each garbage collection as a range. */
PROBE_EXPORT void clustertrace_probe_on_collection(const wchar_t *phase, const void *details);

/* Sets the process's rank and returns 1. If a launcher has already given it a rank in a job of at
 * least this size, or of unknown size, keeps that and returns 0. */
PROBE_EXPORT int clustertrace_probe_set_rank(int rank, int size);

PROBE_EXPORT void clustertrace_probe_name_thread(const char *name);
PROBE_EXPORT void clustertrace_probe_note(const char *text);

/* The rest is internal to the probe. */

#define API_MAX_ARGUMENTS_BYTES 2048

/* Returns the label for FIELD_ARGS. Each distinct value is kept until the process ends, so beyond a
 * memory limit a new one gives NULL. */
struct label *api_intern_arguments(const char *members);

/* Begins a user's range. Like an NVTX range, it can trigger --capture-range or --steps. */
uint64_t api_begin_named(const char *name, struct fields *fields);

/* The size of a step's batch, or of one of its micro-batches. 0 stands for unknown. */
struct step_batch {
    int64_t microbatches, samples, tokens;
};

void api_set_batch(struct fields *fields, const struct step_batch *batch);

/* For steps that the hooks infer. Such a step is recognised only after it has begun, so it is
 * reported in stages. Once the program has marked a step itself, these record nothing.
 *
 *   announce    the previous step is over, and `number` is next
 *   note_start  the step may be starting now
 *   confirm     it did start at the time that was noted
 *   note_end    it ends now or, unless `is_certain`, at a later call of this function */
void api_step_announce(int64_t number);
void api_step_note_start(void);
void api_step_confirm(int64_t number, bool is_forward_only);
void api_step_note_end(bool is_certain, const struct step_batch *batch);

/* Stops inferring steps, because the program numbers its own. */
void api_steps_leave_to_program(void);

/* Whether PyTorch's NVTX ranges would reach the probe. */
bool api_operators_are_possible(void);

/* Set before PyTorch's profiler first pushes its operators, and never cleared. */
extern atomic_bool api_operators_taken;

/* Whether NVTX ranges must be checked for being PyTorch operators. */
static inline bool api_takes_operators(void)
{
    return LOAD_RELAXED(api_operators_taken);
}

/* If this NVTX text describes a PyTorch operator, begins the operator and returns true. *range is
 * then its id, or 0 if it is not recorded. */
bool api_operator_begin(const char *text, uint64_t *range);

/* Call these with the NVTX nesting level, after pushing an operator and after every pop. */
void api_operator_pushed(int level);
void api_operator_popped(int level);

/* Whether this thread is inside a range of PyTorch's profiler, which must not stop there. */
bool api_operator_is_open(void);

/* PyTorch's profiler is about to repeat, through NVTX, the range that this thread has just begun.
 * This makes api_operator_begin() skip the duplicate. */
void api_operator_expect_echo(const char *name);

#endif
