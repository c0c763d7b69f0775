#include "analysis/report.h"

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
    *report = (struct report){0};
}

struct group_name report_group_name(uint64_t group)
{
    struct group_name name = {"world"};

    if ((group & GROUP_WORLD_MASK) != GROUP_WORLD_MASK)
        snprintf(name.text, sizeof(name.text), "%016llx", (unsigned long long)group);
    return name;
}
