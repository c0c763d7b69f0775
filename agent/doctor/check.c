#include "agent/doctor/check.h"

#include <stdarg.h>
#include <stdio.h>

struct finding finding_make(enum verdict verdict, const char *format, ...)
{
    struct finding finding = {.verdict = verdict};
    va_list args;

    va_start(args, format);
    vsnprintf(finding.text, sizeof(finding.text), format, args);
    va_end(args);
    return finding;
}
