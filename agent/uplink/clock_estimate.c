#include "agent/uplink/clock_estimate.h"

#include <assert.h>
#include <stdlib.h>

#include "base/array.h"

#define CHUNK_PINGS 4
#define UNKNOWN_DRIFT 300e-6
#define LEAST_DRIFT_ERROR 1e-6

struct drift_estimate {
    double rate, error;
};

static struct offset_estimate most_precise(const struct offset_estimate *items, size_t count)
{
    struct offset_estimate best = items[0];

    for (size_t i = 1; i < count; i++)
        best = items[i].error_ns < best.error_ns ? items[i] : best;
    return best;
}

/* Takes the most precise ping of each chunk, and measures the drift between the two of those that
 * give the smallest error. */
static struct drift_estimate measure_drift(const struct recent_pings *recent)
{
    struct offset_estimate picks[RECENT_PINGS / CHUNK_PINGS];
    struct drift_estimate best = {0, UNKNOWN_DRIFT};

    for (size_t i = 0; i * CHUNK_PINGS < recent->count; i++) {
        picks[i] = most_precise(&recent->items[i * CHUNK_PINGS],
                                MIN(CHUNK_PINGS, recent->count - i * CHUNK_PINGS));
        for (size_t j = 0; j < i; j++) {
            double span = (double)(picks[i].time_ns - picks[j].time_ns);
            double error = (double)(picks[i].error_ns + picks[j].error_ns);

            if (error < span * best.error)
                best = (struct drift_estimate){
                    (double)(picks[i].offset_ns - picks[j].offset_ns) / span, error / span};
        }
    }
    best.error += LEAST_DRIFT_ERROR;
    return best;
}

struct offset_estimate recent_pings_estimate(const struct recent_pings *recent, int64_t now_ns)
{
    struct drift_estimate drift = measure_drift(recent);
    struct offset_estimate best = {now_ns, 0, INT64_MAX};

    assert(recent->count > 0);

    for (const struct offset_estimate *s = recent->items; s < recent->items + recent->count; s++) {
        int64_t age_ns = now_ns - s->time_ns;
        int64_t error_ns = s->error_ns + (int64_t)(drift.error * (double)llabs(age_ns));

        if (error_ns < best.error_ns)
            best = (struct offset_estimate){
                now_ns, s->offset_ns + (int64_t)(drift.rate * (double)age_ns), error_ns};
    }
    return best;
}

void recent_pings_add(struct recent_pings *recent, const struct ping *ping)
{
    int64_t high_ns = ping->received_ns - ping->sent_ns;
    int64_t low_ns = ping->answered_ns - ping->returned_ns;
    struct offset_estimate seen = {ping->sent_ns + (ping->returned_ns - ping->sent_ns) / 2,
                                   low_ns + (high_ns - low_ns) / 2,
                                   llabs(high_ns - low_ns) / 2 + 1};

    if (recent->count) {
        struct offset_estimate expected = recent_pings_estimate(recent, seen.time_ns);

        if (llabs(seen.offset_ns - expected.offset_ns) > seen.error_ns + expected.error_ns)
            recent->count = 0;
    }
    if (recent->count == RECENT_PINGS)
        memmove(recent->items, recent->items + 1, --recent->count * sizeof(seen));
    recent->items[recent->count++] = seen;
}
