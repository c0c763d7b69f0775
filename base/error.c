#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(struct error *err, const char *format, ...)
{
    struct error fresh;
    va_list args;

    va_start(args, format);
    vsnprintf(fresh.message, sizeof(fresh.message), format, args);
    va_end(args);
    *err = fresh;
}

void error_format_errno(struct error *err, const char *format, ...)
{
    int cause = errno;
    va_list args;

    va_start(args, format);
    vsnprintf(err->message, sizeof(err->message), format, args);
    va_end(args);
    error_format(err, "%s: %s", err->message, strerror(cause));
    errno = cause;
}
