/* Stores NVTX's registered strings. NVTX cannot free one, yet some programs register a new string
 * for every range, as Python's nvtx.annotate does. So the first strings are kept permanently, and
 * later ones go into a circular buffer, where newer ones eventually overwrite them. Thread-safe. */
#ifndef AGENT_PROBE_NVTX_STRINGS_H
#define AGENT_PROBE_NVTX_STRINGS_H

#include "agent/probe/labels.h"

/* Wide strings, and those in the circular buffer, are truncated to this size. */
#define NVTX_TEXT_BYTES 2048

/* Returns the handle to give to the program, which is never 0. */
uintptr_t nvtx_string_register(const char *text);

/* Returns the string's lasting label. If the string is in the circular buffer, copies it into
 * `text` and returns NULL. One that has been overwritten gets a placeholder label. */
struct label *nvtx_string_find(uintptr_t handle, char text[NVTX_TEXT_BYTES]);

#endif
