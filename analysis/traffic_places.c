#include "analysis/traffic_places.h"

#include <stdlib.h>

#include "analysis/answer.h"
#include "analysis/slow_places.h"

void traffic_places_free(struct traffic_places *places)
{
    MAP_EACH (slot, &places->examples)
        free(slot->pointer);
    map_free(&places->examples);
}

static bool is_better_example(const struct traffic_sample *a, const struct traffic_sample *b)
{
    if (a->overstated != b->overstated)
        return b->overstated;
    return a->time_ns != b->time_ns ? a->time_ns > b->time_ns : a->start_ns < b->start_ns;
}

int traffic_places_add(struct traffic_places *places, int src, int dst,
                       const struct traffic_sample *sample, struct error *err)
{
    if (src == dst || sample->time_ns == UNKNOWN || sample->bytes <= LARGE_TRANSFER_BYTES)
        return 0;
    struct traffic_sample *example =
        map_find_or_add(&places->examples, traffic_pair(src, dst), sizeof(*example));

    if (!example)
        return error_no_memory(err);
    if (!example->bytes || is_better_example(sample, example))
        *example = *sample;
    return 0;
}

static void add_place(const struct traffic_places *places, const struct slow_place *place,
                      struct report *report)
{
    const struct traffic_sample *example =
        map_pointer(&places->examples, traffic_pair(place->slowest->src, place->slowest->dst));
    struct buffer *out = &report->answer;

    answer_row(out);
    answer_text(out, "kind", place->peer < 0 ? "host" : "pair");
    answer_text(out, "host", report_host(report, place->host));
    answer_text(out, "peer", place->peer < 0 ? NULL : report_host(report, place->peer));
    answer_text(out, "direction", slow_places_direction_name(place->direction));
    answer_number(out, "links", place->links);
    answer_rate(out, "bytes_per_s", place->bytes_per_s);
    answer_rate(out, "typical_bytes_per_s", report->links.typical_bytes_per_s);
    answer_number(out, "start_ns", example ? example->start_ns : UNKNOWN);
}

int traffic_places_answer(const struct traffic_places *places, struct report *report,
                          struct error *err)
{
    struct slow_places found = {0};
    bool done = slow_places_find(report, &found);

    answer_table(&report->answer, "slow_places");
    for (size_t i = 0; i < found.count; i++)
        add_place(places, &found.items[i], report);
    answer_end_table(&report->answer);
    free(found.items);
    return done ? 0 : error_no_memory(err);
}
