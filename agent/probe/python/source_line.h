/* Turns a position in a code object into a file, a line and a function. It reads only through
 * own_memory.h, so the object may have been freed. Only one thread may use it at a time. */
#ifndef AGENT_PROBE_PYTHON_SOURCE_LINE_H
#define AGENT_PROBE_PYTHON_SOURCE_LINE_H

#include <stdbool.h>

#include "agent/probe/python/layout.h"

/* Longer names are cut short. */
struct source_line {
    char file[56]; /* without its folder, unless it is an __init__.py */
    char function[64];
    int line;
    bool is_hidden; /* it belongs to clustertrace or to the interpreter, and not to the job */
};

/* `offset_bytes` is the instruction's offset, or negative before the first. False if `code` is no
 * live code object. */
bool source_line_find(const struct python_build *build, uintptr_t code, int64_t offset_bytes,
                      struct source_line *out);

#endif
