/* What programs call: through clustertrace.h, the Python module, and the hooks of --pytorch.
 * Installed modules find these by name, so one that changes needs a new name. */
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

/* A range named after a line of Python. */
PROBE_EXPORT uint64_t clustertrace_probe_begin_line(const char *line);

/* A range with arguments, given as JSON members. */
PROBE_EXPORT uint64_t clustertrace_probe_begin_with(const char *name, const char *members);

/* Steps that are inferred, and so are known only after they have begun. All four do nothing once
 * the program has marked a step itself.
 *   announce:   the step before is over, and this one is next
 *   note_start: it may have begun now
 *   confirm:    it did begin then
 *   note_end:   it ends now, or unless `is_certain` at a later call of this */
PROBE_EXPORT void clustertrace_probe_announce_step(int64_t number);
PROBE_EXPORT void clustertrace_probe_note_step_start(void);
PROBE_EXPORT void clustertrace_probe_confirm_step(int64_t number);
PROBE_EXPORT void clustertrace_probe_note_step_end(int is_certain);

/* `op` is a name of OP_TABLE, and `root` a rank of the job or -1. */
PROBE_EXPORT uint64_t clustertrace_probe_begin_collective(const char *name, const char *op,
                                                          uint64_t group, int64_t group_size,
                                                          int64_t seq, int64_t bytes, int64_t root,
                                                          int is_async);

/* Ends an operation whose completion cannot be observed. */
PROBE_EXPORT void clustertrace_probe_end_unseen(uint64_t range);

/* For Python's gc.callbacks. */
PROBE_EXPORT void clustertrace_probe_on_collection(const wchar_t *phase, const void *details);

/* From now on the NVTX ranges of PyTorch's profiler are operators. Returns 0 if NVTX is not traced.
 */
PROBE_EXPORT int clustertrace_probe_take_operators(void);

/* Takes effect, and returns 1, unless a launcher has placed the process in as large a job. */
PROBE_EXPORT int clustertrace_probe_set_rank(int rank, int size);

PROBE_EXPORT void clustertrace_probe_name_thread(const char *name);
PROBE_EXPORT void clustertrace_probe_note(const char *text);

/* The rest is for the probe itself. */

#define API_MAX_ARGUMENTS_BYTES 2048

/* Sets FIELD_ARGS. Distinct values are kept for ever, so past a limit new ones are left out. */
void api_set_arguments(struct fields *fields, const char *members);

/* The program numbers its steps itself, so none are to be inferred. */
void api_steps_leave_to_program(void);

extern atomic_bool api_operators_taken;

/* Whether any NVTX text can be an operator's. */
static inline bool api_takes_operators(void)
{
    return LOAD_RELAXED(api_operators_taken);
}

/* If this NVTX text is an operator's, begins that and returns true. *range may become 0. */
bool api_operator_begin(const char *text, uint64_t *range);

/* PyTorch's profiler will repeat the range that this thread has just begun. */
void api_operator_expect_echo(const char *name);

#endif
