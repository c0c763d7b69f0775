/* Whether the slow links belong to one host or to one pair of hosts. Pure; thread-safe. */
#ifndef ANALYSIS_LINKS_SLOW_HOSTS_H
#define ANALYSIS_LINKS_SLOW_HOSTS_H

#include "analysis/report/report.h"

/* As the place's host sees it. */
enum direction {
    DIRECTION_OUT = 1,
    DIRECTION_IN = 2,
    DIRECTION_BOTH = DIRECTION_OUT | DIRECTION_IN,
};

/* "out", "in" or "both". */
const char *slow_hosts_direction_name(enum direction direction);

struct slow_place {
    int host;
    int peer; /* -1 if the place is the host itself */
    enum direction direction;
    int64_t links;              /* the slow ones that it explains */
    double bytes;               /* of those together */
    double bytes_per_s;         /* their bytes over their summed times */
    double excess_ns;           /* those times, less what the typical rate would take */
    const struct link *slowest; /* among the report's links */
};

/* An ARRAY; release it with free(items). */
struct slow_hosts {
    struct slow_place *items;
    size_t count, capacity;
};

/* Fills an empty list, the most excess first. Each slow link is in exactly one place.
 *
 * A host is a place if most of its measured links in one or both directions are slow, and these
 * lead to at least two peers. The clearest host is taken first, and its links then count against no
 * other. Returns false when out of memory. */
bool slow_hosts_find(const struct report *report, struct slow_hosts *places);

#endif
