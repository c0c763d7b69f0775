/* Collects what a store's batches say about each clock: its pings and its wall-clock readings. */
#include "merge/read/store/metadata.h"

#include <stdlib.h>

#define MAX_READINGS 256

/* Whether the wall clock moved by more than NTP's slewing, of at most 500 ppm, can explain. */
static bool wall_clock_stepped(struct clock_pair a, struct clock_pair b)
{
    int64_t passed_ns = b.raw_ns - a.raw_ns;

    return llabs(b.unix_ns - a.unix_ns - passed_ns) > llabs(passed_ns) / 2000 + 10 * NS_PER_US;
}

/* Keeps up to about MAX_READINGS. When full, it drops every second one, except those beside a step
 * of the wall clock, and spaces later ones more widely. */
static bool keep_reading(struct meta_clock *clock, struct clock_pair reading)
{
    struct clock_pair *kept = clock->readings.items, previous = clock->latest;
    size_t *count = &clock->readings.count;
    bool stepped = *count && wall_clock_stepped(previous, reading);

    clock->latest = reading;
    if (*count && !stepped &&
        llabs(reading.raw_ns - kept[*count - 1].raw_ns) < clock->reading_gap_ns)
        return true;
    if (*count >= MAX_READINGS) {
        size_t all = *count, steps = 0;

        *count = 1;
        for (size_t i = 1; i < all; i++) {
            bool is_edge = wall_clock_stepped(kept[i], i + 1 < all ? kept[i + 1] : kept[i]) ||
                           wall_clock_stepped(kept[*count - 1], kept[i]);

            if (i % 2 == 0 || (is_edge && steps++ < MAX_READINGS / 4))
                kept[(*count)++] = kept[i];
        }
        clock->reading_gap_ns = llabs(reading.raw_ns - kept[0].raw_ns) / (int64_t)*count;
    }
    return (!stepped || ARRAY_PUSH(clock->readings, previous)) &&
           ARRAY_PUSH(clock->readings, reading);
}

/* The times of successive pings are stored as differences. */
static bool take_pings(struct metadata *meta, struct meta_clock *clock, const Ct__Pings *pings)
{
    uint64_t sent = 0, received = 0, answered = 0, returned = 0;

    for (size_t i = 0; i < pings->n_sent_ns; i++) {
        sent += (uint64_t)pings->sent_ns[i];
        received += (uint64_t)pings->received_ns[i];
        answered += (uint64_t)pings->answered_ns[i];
        returned += (uint64_t)pings->returned_ns[i];
        if ((sent | received | answered | returned) >= EVENT_MAX_NS / 2)
            continue;

        struct ping ping = {(int64_t)sent, (int64_t)received, (int64_t)answered, (int64_t)returned};

        if (!aligned_clock_add_ping(&clock->aligned, pings->reference, ping))
            return false;
        meta->reference = meta->reference ? meta->reference : pings->reference;
    }
    return true;
}

static bool names_reference(const Ct__Batch *batch)
{
    return (batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR ||
            batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP) &&
           (!batch->shard || batch->shard->index == 0);
}

struct meta_clock *metadata_clocks_take(struct metadata *meta, const Ct__Batch *batch)
{
    struct meta_clock *clock = map_find_or_add(&meta->clocks, batch->clock, sizeof(*clock));

    if (!clock || !keep_reading(clock, (struct clock_pair){batch->raw_ns, batch->unix_ns, 0}))
        return NULL;
    if (!clock->host || batch->raw_ns < clock->anchor.raw_ns) {
        clock->aligned.id = batch->clock;
        clock->host =
            string_table_add_string(&meta->trace->names, *batch->host ? batch->host : "unknown");
        clock->anchor = (struct clock_pair){batch->raw_ns, batch->unix_ns, 0};
    }
    if (!meta->has_collector && names_reference(batch)) {
        meta->reference = batch->clock;
        meta->has_collector = true;
    }
    for (size_t i = 0; i < batch->n_pings; i++) {
        if (!take_pings(meta, clock, batch->pings[i]))
            return NULL;
    }
    return clock;
}
