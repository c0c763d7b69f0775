/* Traces slow links back to their likely cause: one host, whose card, cable or port is at fault, or
 * one pair of hosts, where the route between them is. Either is called a place. Pure;
 * thread-safe. */
#ifndef ANALYSIS_LINKS_SLOW_HOSTS_H
#define ANALYSIS_LINKS_SLOW_HOSTS_H

#include "analysis/report/report.h"

/* As seen from the place's `host`. */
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
    int64_t links;              /* how many slow links it explains */
    double bytes;               /* the total of those links */
    double bytes_per_s;         /* their bytes over their summed times */
    double excess_ns;           /* those times, minus what the typical rate would take */
    const struct link *slowest; /* borrowed from the report's links */
};

/* An ARRAY; release it with free(items). */
struct slow_hosts {
    struct slow_place *items;
    size_t count, capacity;
};

/* Fills an empty list, with the largest excess time first. Each slow link belongs to exactly one
 * place. Returns false when out of memory.
 *
 * A host is blamed if most of its measured links in one or both directions are slow, and those lead
 * to at least two peers. The host with the clearest evidence is taken first, and its links then
 * count against no other host. The remaining slow links are blamed on their pairs, unless just one
 * host of a pair also sends slow bursts to most of its other peers. */
bool slow_hosts_find(const struct report *report, struct slow_hosts *places);

#endif
