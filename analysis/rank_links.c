#include "analysis/rank_links.h"

#include <stdlib.h>

void rank_links_free(struct rank_links *links)
{
    free(links->tallies.items);
    map_free(&links->by_pair);
}

int rank_links_add(struct rank_links *links, struct links *hosts, const struct trace *trace,
                   const struct event *event, struct error *err)
{
    uint64_t src = (uint64_t)fields_get(&event->fields, FIELD_SRC, -1);
    uint64_t dst = (uint64_t)fields_get(&event->fields, FIELD_DST, -1);

    if (src >= trace->ranks.count || dst >= trace->ranks.count)
        return 0;
    struct link_sample sample = links_sample_of_steps(trace, (uint32_t)src, (uint32_t)dst, event);
    struct map_slot *slot = map_insert(&links->by_pair, src << 32 | dst);
    struct link_tally fresh = {.link = {.src = (int)src, .dst = (int)dst}, .is_judged = true};

    if (slot && !slot->number && ARRAY_PUSH(links->tallies, fresh))
        slot->number = links->tallies.count;
    if (!slot || !slot->number)
        return error_no_memory(err);
    links_count_sample(&links->tallies.items[slot->number - 1], &sample);
    return links_add(hosts, &sample, err);
}

int rank_links_finish(const struct rank_links *links, struct report *report, struct error *err)
{
    if (!link_tallies_judge(links->tallies.items, links->tallies.count, report->slow_fraction,
                            &report->rank_links))
        return error_no_memory(err);
    return 0;
}
