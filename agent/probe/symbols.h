/* Looks up functions in the job's libraries, which the probe is not linked against. Thread-safe. */
#ifndef AGENT_PROBE_SYMBOLS_H
#define AGENT_PROBE_SYMBOLS_H

/* Returns the first definition of `name` after the probe's own, or NULL. Also searches libraries
 * that were loaded with RTLD_LOCAL, as Python's modules are. Keeps errno. */
void *symbols_find(const char *name);

/* The same, but an RTLD_LOCAL library counts only if `companion` can be found through it too. */
void *symbols_find_beside(const char *name, const char *companion);

#endif
