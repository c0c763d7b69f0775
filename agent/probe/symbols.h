/* Finds functions of the job's libraries, which the probe does not link. */
#ifndef AGENT_PROBE_SYMBOLS_H
#define AGENT_PROBE_SYMBOLS_H

/* The first definition of `name` after the probe's own, also in a library that was loaded
 * privately, as Python's modules are. NULL if there is none. Keeps errno. */
void *symbols_find(const char *name);

/* The same, but a private library counts only if `companion` is found from it too. */
void *symbols_find_beside(const char *name, const char *companion);

#endif
