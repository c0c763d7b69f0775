/* A progress line on standard error. It appears only on a terminal, and only once the work has
 * taken a second.
 *
 * The work is a series of named stages. Within a stage, the code that reads announces its total and
 * then counts up to it. These functions do nothing unless the calling thread has called
 * progress_open(). */
#ifndef BASE_CLI_PROGRESS_H
#define BASE_CLI_PROGRESS_H

#include <stdint.h>

void progress_open(void);
void progress_close(void);

/* Starts a stage. The name is borrowed. */
void progress_stage(const char *name);

/* Beginning a count replaces the previous one. Additions from another `owner` are ignored. */
void progress_begin_bytes(int64_t total_bytes);
void progress_add_bytes(int64_t size_bytes);
void progress_begin_events(const void *owner, int64_t total);
void progress_add_events(const void *owner, int64_t count);

/* Erases the line. Call it before printing anything else. */
void progress_clear(void);

#endif
