/* One line on standard error, if that is a terminal, which tells how far long work has come. It
 * appears once the work has taken a second.
 *
 * The work is a series of named stages. Whatever reads within one says how much it has to read, and
 * counts. All of this does nothing but on a thread that has called progress_open(). */
#ifndef BASE_CLI_PROGRESS_H
#define BASE_CLI_PROGRESS_H

#include <stdint.h>

void progress_open(void);
void progress_close(void);

/* The name is borrowed. */
void progress_stage(const char *name);

/* Each beginning ends the count before it. Additions to another count are ignored. */
void progress_begin_bytes(int64_t total_bytes);
void progress_add_bytes(int64_t size_bytes);
void progress_begin_events(const void *owner, int64_t total);
void progress_add_events(const void *owner, int64_t count);

/* Call it before printing anything else. */
void progress_clear(void);

#endif
