/* NVTX's registered strings. NVTX has no call that frees one, and some programs register a new text
 * for every range, as Python's nvtx.annotate does. So the first ones last for ever, and later ones
 * until newer ones have overwritten them. Any thread may call these. */
#ifndef AGENT_PROBE_NVTX_STRINGS_H
#define AGENT_PROBE_NVTX_STRINGS_H

#include "agent/probe/labels.h"

/* Wide texts, and registered ones that do not last, are cut to fit. */
#define NVTX_TEXT_BYTES 2048

/* Returns the handle for the program, which is not 0. */
uintptr_t nvtx_string_register(const char *text);

/* The handle's lasting label; or NULL, with the string copied into `text`. */
struct label *nvtx_string_find(uintptr_t handle, char text[NVTX_TEXT_BYTES]);

#endif
