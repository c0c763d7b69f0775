#include "agent/sample/series.h"

#include <stdio.h>

#include "base/clock.h"

/* Repeat an unchanged value, so that a track spans its whole job and every part of a store has
 * every track. */
#define REPEAT_AFTER_NS (2 * NS_PER_S)

struct sample_series series_make(const char *subject, const char *what, enum series_kind kind,
                                 double per_unit)
{
    struct sample_series series = {.kind = kind, .per_unit = per_unit};

    snprintf(series.name, sizeof(series.name), "%s %s", subject, what);
    return series;
}

static void show(struct sample_series *series, struct sampler *worker, int64_t time_ns,
                 double units)
{
    double value = units / series->per_unit;
    bool changed = !series->put_ns || value != series->value;

    if (changed && series->put_ns && series->seen_ns > series->put_ns)
        worker_put(worker, series->name, series->seen_ns, series->value);
    if (changed || time_ns - series->put_ns >= REPEAT_AFTER_NS)
        series->put_ns = worker_put(worker, series->name, time_ns, value) ? time_ns : 0;
    series->value = value;
    series->seen_ns = time_ns;
}

void series_add(struct sample_series *series, struct sampler *worker, int64_t time_ns,
                uint64_t reading)
{
    int64_t before_ns = series->reading_ns;
    uint64_t step = reading >= series->reading ? reading - series->reading : reading;

    series->reading = reading;
    series->reading_ns = time_ns;
    switch (series->kind) {
    case SERIES_LEVEL:
        show(series, worker, time_ns, (double)reading);
        break;
    case SERIES_GROWTH:
        series->growth += before_ns ? step : 0;
        show(series, worker, time_ns, (double)series->growth);
        break;
    case SERIES_RATE:
        if (before_ns && time_ns > before_ns)
            show(series, worker, before_ns,
                 (double)step * NS_PER_S / (double)(time_ns - before_ns));
        break;
    }
}
