#include "analysis/links/rank_links.h"

void rank_links_free(struct rank_links *links)
{
    links_destroy(links->pairs);
}

int rank_links_add(struct rank_links *links, struct links *hosts, const struct trace *trace,
                   const struct event *event, struct error *err)
{
    uint64_t src = (uint64_t)fields_get(&event->fields, FIELD_SRC, -1);
    uint64_t dst = (uint64_t)fields_get(&event->fields, FIELD_DST, -1);

    if (src >= trace->ranks.count || dst >= trace->ranks.count)
        return 0;
    if (!links->pairs && !(links->pairs = links_create_for_ranks(hosts)))
        return error_no_memory(err);
    struct link_sample sample = links_sample_of_steps(trace, (uint32_t)src, (uint32_t)dst, event);
    int rc = links_add(hosts, &sample, err);

    sample.src = (int)src;
    sample.dst = (int)dst;
    return rc < 0 ? rc : links_add(links->pairs, &sample, err);
}

int rank_links_finish(const struct rank_links *links, struct report *report, struct error *err)
{
    return links->pairs ? links_run(links->pairs, report, err) : 0;
}
