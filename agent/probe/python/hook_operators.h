/* Decides when PyTorch's operators are recorded. Recording them can triple the time of a step, so
 * by default only sampled steps have them: the same few on every rank, and the first ones of each
 * capture. A slice named SAMPLED_OPERATORS covers the time in which they were on with their shapes.
 *
 * The caller must hold the GIL. */
#ifndef AGENT_PROBE_PYTHON_HOOK_OPERATORS_H
#define AGENT_PROBE_PYTHON_HOOK_OPERATORS_H

#include "agent/probe/python/cpython.h"
#include "agent/probe/recorder.h"

/* The hooks' operators.py has the same values. */
enum operator_detail {
    OPERATORS_OFF,
    OPERATORS_NAMES,
    OPERATORS_SHAPES,
    OPERATORS_MUTED, /* off, except that PyTorch's profiler has yet to be stopped */
};

/* From now on, calls switch_to(detail, is_inside_operator) whenever the detail is not as wanted.
 * Does nothing if NVTX is not being traced. */
PROBE_EXPORT void clustertrace_probe_sample_operators(struct py_object *switch_to,
                                                      int in_every_step);

/* The hooks report each change of the detail. */
PROBE_EXPORT void clustertrace_probe_note_operators(enum operator_detail detail);

/* Switches to the detail that is due. `is_in_step` is false for work that belongs to no step, such
 * as an evaluation. These return false after a Python exception. */
bool hook_operators_follow(bool is_in_step);

/* Ends a sampled step. */
bool hook_operators_end_step(void);

#endif
