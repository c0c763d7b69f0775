#include "analysis/traffic_places.h"

#include <stdlib.h>

#include "analysis/answer.h"
#include "analysis/long_table.h"
#include "analysis/slow_places.h"

struct example {
    uint64_t pair;
    int64_t start_ns, time_ns;
    int64_t is_overstated;
};

void traffic_places_add(struct scratch *examples, int src, int dst,
                        const struct traffic_sample *sample)
{
    struct example example = {traffic_pair(src, dst), sample->start_ns, sample->time_ns,
                              sample->overstated};

    if (src != dst && sample->time_ns != UNKNOWN && sample->bytes > LARGE_TRANSFER_BYTES)
        scratch_add(examples, &example, sizeof(example));
}

static bool is_better(const struct example *a, const struct example *b)
{
    if (b->start_ns == UNKNOWN || a->is_overstated != b->is_overstated)
        return b->start_ns == UNKNOWN || b->is_overstated;
    return a->time_ns != b->time_ns ? a->time_ns > b->time_ns : a->start_ns < b->start_ns;
}

/* Fills `best` with an example for the slowest link of each place. */
static int choose_examples(struct scratch *examples, const struct slow_places *places,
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
    for (int64_t at = 0; places->count && at < scratch_size(examples) &&
                         (example = scratch_get(examples, at, sizeof(*example)));
         at += sizeof(*example)) {
        struct example *kept = map_pointer(&by_pair, example->pair);

        if (kept && is_better(example, kept))
            *kept = *example;
    }
    map_free(&by_pair);
    return ok ? scratch_check(examples, err) : error_no_memory(err);
}

static void add_place(struct long_table *table, const struct slow_place *place, int64_t start_ns)
{
    const struct report *report = table->report;
    struct buffer *out = long_table_row(table);

    answer_text(out, "kind", place->peer < 0 ? "host" : "pair");
    answer_text(out, "host", report_host(report, place->host));
    answer_text(out, "peer", place->peer < 0 ? NULL : report_host(report, place->peer));
    answer_text(out, "direction", slow_places_direction_name(place->direction));
    answer_number(out, "links", place->links);
    answer_rate(out, "bytes_per_s", place->bytes_per_s);
    answer_rate(out, "typical_bytes_per_s", report->links.typical_bytes_per_s);
    answer_number(out, "start_ns", start_ns);
}

int traffic_places_answer(struct scratch *examples, struct report *report, struct error *err)
{
    struct long_table table = long_table_begin(report, &report->answer, "slow_places");
    struct slow_places places = {0};
    struct example *best =
        slow_places_find(report, &places) ? calloc(places.count + 1, sizeof(*best)) : NULL;
    int rc = best ? choose_examples(examples, &places, best, err) : error_no_memory(err);

    for (size_t i = 0; i < places.count && rc == 0; i++)
        add_place(&table, &places.items[i], best[i].start_ns);
    long_table_end(&table);
    free(places.items);
    free(best);
    return rc;
}
