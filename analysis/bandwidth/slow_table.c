#include "analysis/bandwidth/slow_table.h"

#include <stdlib.h>

#include "analysis/links/slow_hosts.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"

struct example {
    uint64_t pair;
    int64_t start_ns, time_ns;
    int64_t is_overstated;
};

void slow_table_add(struct spill_buffer *examples, int src, int dst,
                    const struct transfer_sample *sample)
{
    struct example example = {traffic_pair(src, dst), sample->start_ns, sample->time_ns,
                              sample->overstated};

    if (src != dst && sample->time_ns != UNKNOWN && sample->bytes > LARGE_TRANSFER_BYTES)
        spill_buffer_add(examples, &example, sizeof(example));
}

static bool is_better(const struct example *a, const struct example *b)
{
    if (b->start_ns == UNKNOWN || a->is_overstated != b->is_overstated)
        return b->start_ns == UNKNOWN || b->is_overstated;
    return a->time_ns != b->time_ns ? a->time_ns > b->time_ns : a->start_ns < b->start_ns;
}

/* Fills `best` with an example for the slowest link of each place. */
static int choose_examples(struct spill_buffer *examples, const struct slow_hosts *places,
                           struct example *best, struct error *err)
{
    struct map by_pair = {0};
    const struct example *example;
    bool ok = true;

    for (size_t i = 0; i < places->count && ok; i++) {
        const struct link *link = places->items[i].slowest;
        struct map_slot *slot = map_insert(&by_pair, traffic_pair(link->src, link->dst));

        best[i].start_ns = UNKNOWN;
        if ((ok = slot))
            slot->pointer = &best[i];
    }
    for (int64_t at = 0; places->count && at < spill_buffer_size(examples) &&
                         (example = spill_buffer_get(examples, at, sizeof(*example)));
         at += sizeof(*example)) {
        struct example *kept = map_pointer(&by_pair, example->pair);

        if (kept && is_better(example, kept))
            *kept = *example;
    }
    map_free(&by_pair);
    return ok ? spill_buffer_check(examples, err) : error_no_memory(err);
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

int slow_table_answer(struct spill_buffer *examples, struct report *report, struct error *err)
{
    struct long_table table = long_table_begin(report, &report->answer, "slow_places");
    struct slow_hosts places = {0};
    struct example *best =
        slow_hosts_find(report, &places) ? calloc(places.count + 1, sizeof(*best)) : NULL;
    int rc = best ? choose_examples(examples, &places, best, err) : error_no_memory(err);

    for (size_t i = 0; i < places.count && rc == 0; i++)
        add_place(&table, &places.items[i], best[i].start_ns);
    long_table_end(&table);
    free(places.items);
    free(best);
    return rc;
}
