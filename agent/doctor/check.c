#include "agent/doctor/check.h"

#include <stdarg.h>
#include <stdio.h>

struct check_result check_result(enum check_verdict verdict, const char *format, ...)
{
    struct check_result result = {.verdict = verdict};
    va_list args;

    va_start(args, format);
    vsnprintf(result.text, sizeof(result.text), format, args);
    va_end(args);
    return result;
}
