#include "analysis/links/rank_links.h"

void rank_links_free(struct rank_links *links)
{
    links_destroy(links->pairs);
}

int rank_links_add(struct rank_links *links, struct links *hosts, const struct trace *trace,
                   const struct event *event, struct error *err)
{
    struct link_sample sample;

    if (!links_sample_of_steps(trace, event, &sample))
        return 0;
    if (!links->pairs && !(links->pairs = links_create_for_ranks(hosts)))
        return error_no_memory(err);
    int rc = links_add(hosts, &sample, err);

    sample.src = (int)event->fields.value[FIELD_SRC];
    sample.dst = (int)event->fields.value[FIELD_DST];
    return rc < 0 ? rc : links_add(links->pairs, &sample, err);
}

int rank_links_finish(const struct rank_links *links, struct report *report, struct error *err)
{
    return links->pairs ? links_run(links->pairs, report, err) : 0;
}
