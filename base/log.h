/* Prints messages for the user on standard error. Each line is a single write, so that the lines of
 * different ranks do not interleave. Control characters are escaped, so that a name in a trace
 * cannot send commands to the terminal. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/error.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
};

void log_progress(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

/* Prints the error and returns EXIT_FAILED. */
int log_failure(const struct error *err);

#endif
