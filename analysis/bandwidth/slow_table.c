#include "analysis/bandwidth/slow_table.h"

#include <stdlib.h>

#include "analysis/links/slow_hosts.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"

/* The best example is one that is not overstated, then the longest, then the earliest. */
static bool is_better(const struct link_sample *a, const struct link_sample *b)
{
    int64_t a_ns = link_sample_ns(a), b_ns = link_sample_ns(b);

    if (!b->timed || a->overstated != b->overstated)
        return !b->timed || b->overstated;
    return a_ns != b_ns ? a_ns > b_ns : a->start_ns < b->start_ns;
}

/* Finds a large transfer on the slowest link of each place. `best` starts as zeroes. */
static int choose_examples(struct links *links, const struct slow_hosts *places,
                           struct link_sample *best, struct error *err)
{
    struct map by_link = {0};
    struct link_sample sample;
    int rc = links_rewind(links, err);

    for (size_t i = 0; i < places->count && rc == 0; i++) {
        const struct link *link = places->items[i].slowest;
        struct map_slot *slot = map_insert(&by_link, link_key(link->src, link->dst));

        if (slot)
            slot->pointer = &best[i];
        else
            rc = error_no_memory(err);
    }
    while (rc >= 0 && places->count && (rc = links_next(links, &sample, err)) > 0) {
        struct link_sample *kept = map_pointer(&by_link, link_key(sample.src, sample.dst));

        if (kept && sample.timed && sample.bytes > LARGE_TRANSFER_BYTES && is_better(&sample, kept))
            *kept = sample;
    }
    map_free(&by_link);
    return rc;
}

static void add_place(struct long_table *table, const struct slow_place *place, int64_t start_ns)
{
    const struct report *report = table->report;
    struct buffer *out = long_table_row(table);

    json_writer_text(out, "kind", place->peer < 0 ? "host" : "pair");
    json_writer_text(out, "host", report_host(report, place->host));
    json_writer_text(out, "peer", place->peer < 0 ? NULL : report_host(report, place->peer));
    json_writer_text(out, "direction", slow_hosts_direction_name(place->direction));
    json_writer_number(out, "links", place->links);
    json_writer_rate(out, "bytes_per_s", place->bytes_per_s);
    json_writer_rate(out, "typical_bytes_per_s", report->links.typical_bytes_per_s);
    json_writer_number(out, "start_ns", start_ns);
}

int slow_table_write(struct links *links, struct report *report, struct error *err)
{
    struct long_table table = long_table_begin(report, &report->result, "slow_places");
    struct slow_hosts places = {0};
    struct link_sample *best =
        slow_hosts_find(report, &places) ? calloc(places.count + 1, sizeof(*best)) : NULL;
    int rc = best ? choose_examples(links, &places, best, err) : error_no_memory(err);

    for (size_t i = 0; i < places.count && rc == 0; i++)
        add_place(&table, &places.items[i], best[i].timed ? best[i].start_ns : UNKNOWN);
    long_table_end(&table);
    free(places.items);
    free(best);
    return rc;
}
