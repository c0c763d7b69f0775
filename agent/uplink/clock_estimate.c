#include "agent/uplink/clock_estimate.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

#define CHUNK_PINGS 4
#define UNKNOWN_DRIFT 300e-6
#define LEAST_DRIFT_ERROR 1e-6

struct drift {
    double rate, error;
};

static struct sighting sharpest(const struct sighting *items, size_t count)
{
    struct sighting best = items[0];

    for (size_t i = 1; i < count; i++)
        best = items[i].error_ns < best.error_ns ? items[i] : best;
    return best;
}

/* Between the sharpest pings of the two chunks that measure it best. */
static struct drift measure_drift(const struct recent_pings *recent)
{
    struct sighting picks[RECENT_PINGS / CHUNK_PINGS];
    struct drift best = {0, UNKNOWN_DRIFT};

    for (size_t i = 0; i * CHUNK_PINGS < recent->count; i++) {
        picks[i] = sharpest(&recent->items[i * CHUNK_PINGS],
                            MIN(CHUNK_PINGS, recent->count - i * CHUNK_PINGS));
        for (size_t j = 0; j < i; j++) {
            double span = (double)(picks[i].time_ns - picks[j].time_ns);
            double error = (double)(picks[i].error_ns + picks[j].error_ns);

            if (error < span * best.error)
                best = (struct drift){(double)(picks[i].offset_ns - picks[j].offset_ns) / span,
                                      error / span};
        }
    }
    best.error += LEAST_DRIFT_ERROR;
    return best;
}

struct sighting recent_pings_estimate(const struct recent_pings *recent, int64_t now_ns)
{
    struct drift drift = measure_drift(recent);
    struct sighting best = {now_ns, 0, INT64_MAX};

    for (const struct sighting *s = recent->items; s < recent->items + recent->count; s++) {
        int64_t age_ns = now_ns - s->time_ns;
        int64_t error_ns = s->error_ns + (int64_t)(drift.error * (double)llabs(age_ns));

        if (error_ns < best.error_ns)
            best = (struct sighting){now_ns, s->offset_ns + (int64_t)(drift.rate * (double)age_ns),
                                     error_ns};
    }
    return best;
}

void recent_pings_add(struct recent_pings *recent, const struct ping *ping)
{
    int64_t high_ns = ping->received_ns - ping->sent_ns;
    int64_t low_ns = ping->answered_ns - ping->returned_ns;
    struct sighting seen = {ping->sent_ns + (ping->returned_ns - ping->sent_ns) / 2,
                            low_ns + (high_ns - low_ns) / 2, llabs(high_ns - low_ns) / 2 + 1};

    if (recent->count) {
        struct sighting expected = recent_pings_estimate(recent, seen.time_ns);

        if (llabs(seen.offset_ns - expected.offset_ns) > seen.error_ns + expected.error_ns)
            recent->count = 0;
    }
    if (recent->count == RECENT_PINGS)
        memmove(recent->items, recent->items + 1, --recent->count * sizeof(seen));
    recent->items[recent->count++] = seen;
}
