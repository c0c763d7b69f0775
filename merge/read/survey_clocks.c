#include "merge/read/survey_clocks.h"

#include <stdlib.h>

#define MAX_READINGS 256

void survey_clocks_free(struct survey_clocks *clocks)
{
    MAP_EACH (slot, &clocks->by_id) {
        struct survey_clock *clock = slot->pointer;

        MAP_EACH (corridor, &clock->corridors)
            corridor_destroy(corridor->pointer);
        map_free(&clock->corridors);
        free(clock->readings.items);
        free(clock);
    }
    map_free(&clocks->by_id);
}

static bool keep_reading(struct survey_clock *clock, struct clock_pair reading)
{
    struct clock_pair *kept = clock->readings.items;
    size_t *count = &clock->readings.count;

    if (*count && llabs(reading.raw_ns - kept[*count - 1].raw_ns) < clock->reading_gap_ns)
        return true;
    if (*count == MAX_READINGS) {
        *count /= 2;
        for (size_t i = 0; i < *count; i++)
            kept[i] = kept[2 * i];
        clock->reading_gap_ns = llabs(reading.raw_ns - kept[0].raw_ns) / (int64_t)*count;
    }
    return ARRAY_PUSH(clock->readings, reading);
}

static bool take_pings(struct survey_clocks *clocks, struct survey_clock *clock,
                       const Ct__Pings *pings)
{
    uint64_t sent = 0, received = 0, answered = 0, returned = 0;

    for (size_t i = 0; i < pings->n_sent_ns; i++) {
        sent += (uint64_t)pings->sent_ns[i];
        received += (uint64_t)pings->received_ns[i];
        answered += (uint64_t)pings->answered_ns[i];
        returned += (uint64_t)pings->returned_ns[i];
        if ((sent | received | answered | returned) >= EVENT_MAX_NS / 2)
            continue;

        struct map_slot *slot = map_insert(&clock->corridors, pings->reference);
        if (!slot || (!slot->pointer && !(slot->pointer = corridor_create())) ||
            !corridor_add_ping(slot->pointer, (int64_t)sent, (int64_t)received, (int64_t)answered,
                               (int64_t)returned))
            return false;
        clocks->reference = clocks->reference ? clocks->reference : pings->reference;
    }
    return true;
}

struct survey_clock *survey_clocks_take(struct survey_clocks *clocks, struct names *names,
                                        const Ct__Batch *batch)
{
    struct survey_clock *clock = map_find_or_add(&clocks->by_id, batch->clock, sizeof(*clock));

    if (!clock || !keep_reading(clock, (struct clock_pair){batch->raw_ns, batch->unix_ns, 0}))
        return NULL;
    if (!clock->host || batch->raw_ns < clock->anchor.raw_ns) {
        clock->id = batch->clock;
        clock->host = names_add_string(names, *batch->host ? batch->host : "unknown");
        clock->anchor = (struct clock_pair){batch->raw_ns, batch->unix_ns, 0};
    }
    if (!clocks->has_collector && (batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR ||
                                   batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP)) {
        clocks->reference = batch->clock;
        clocks->has_collector = true;
    }
    for (size_t i = 0; i < batch->n_pings; i++) {
        if (!take_pings(clocks, clock, batch->pings[i]))
            return NULL;
    }
    return clock;
}
