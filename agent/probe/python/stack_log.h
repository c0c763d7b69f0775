/* Turns the samples of one thread's stack into events. The name of each is a stack: frames such as
 * "train.py:31 tokenize", innermost first, with ';' between them.
 *
 * CATEGORY_PYTHON_SAMPLE is a sample, which stands for the time since the one before it. It is
 * detail, and is recorded only in a capture window.
 *
 * CATEGORY_PYTHON_STACK is the outer part of the stack that has not changed for 0.5 s. It stays
 * open for as long as that holds, even while the process is paused, so that a hung thread's stack
 * is always in the trace. Its innermost frame has no line if the thread moves within that function.
 * If it began outside a window, its end has FIELD_CANCELLED, and readers leave it out.
 *
 * Only one thread may use this module at a time. */
#ifndef AGENT_PROBE_PYTHON_STACK_LOG_H
#define AGENT_PROBE_PYTHON_STACK_LOG_H

#include "agent/probe/python/interpreter.h"

/* Set `thread`; the rest starts as zeroes. */
struct stack_log {
    uint32_t thread;
    bool standing_is_in_window; /* the open CATEGORY_PYTHON_STACK event began in one */
    struct python_stack stack;  /* the latest */

    /* Each frame has two levels, from the outermost: its function, and then its line. */
    struct stack_level {
        uint64_t hash; /* of this level and those outside it */
        int64_t since_ns;
    } levels[2 * PYTHON_STACK_MAX_FRAMES];

    int64_t run_from_ns, run_until_ns; /* equal samples that are not yet recorded; or both 0 */

    uint64_t standing_event;
    size_t standing_levels; /* how many that event covers; 0 if none is open */
    int64_t standing_changed_ns;
};

/* Sets the thread's stack. Call it only when that may have changed. */
void stack_log_update(struct stack_log *log, const struct python_stack *stack, int64_t now_ns);

/* Counts this time towards the latest stack. */
void stack_log_add_sample(struct stack_log *log, int64_t from_ns, int64_t until_ns);

/* Records what has stood for long enough. Call it after each look at the thread. */
void stack_log_flush(struct stack_log *log, bool is_paused, int64_t now_ns);

/* Ends the thread's events. */
void stack_log_finish(struct stack_log *log, int64_t now_ns);

#endif
