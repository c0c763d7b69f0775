/* Lines for the user on standard error. Each goes out in one write, so that ranks do not
 * interleave, and with control characters escaped, so that a name cannot drive the terminal. */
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
