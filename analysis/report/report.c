#include "analysis/report/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void report_free(struct report *report)
{
    trace_free(&report->trace);
    free(report->ranks);
    free(report->links.items);
    free(report->rank_links.items);
    free(report->device_links.items);
    free(report->collectives.items);
    buffer_free(&report->result);
    free(report->hang.culprits.items);
    free(report->unused_paths.items);
    free(report->missing.items);
    spill_buffer_destroy(report->spilled_rows);
    free(report->spilled_tables.items);
    *report = (struct report){0};
}

void report_add_missing(struct report *report, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    report->trace.failed |=
        !ARRAY_PUSH(report->missing, string_table_add_string(&report->trace.names, text));
}

struct group_name report_group_name(uint64_t group)
{
    struct group_name name = {"world"};

    if ((group & GROUP_WORLD_MASK) != GROUP_WORLD_MASK)
        snprintf(name.text, sizeof(name.text), "%016llx", (unsigned long long)group);
    return name;
}
