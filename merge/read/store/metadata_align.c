/* A clock that pings tie to the others is aligned. Another is placed by its wall clock, with no
 * bound. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "merge/read/store/metadata.h"

#define MAX_STEP_NOTES 8 /* for one clock */

static void cover(struct metadata_clock *clock, int64_t first_ns, int64_t last_ns)
{
    clock->aligned.first_ns =
        clock->aligned.used ? MIN(clock->aligned.first_ns, first_ns) : first_ns;
    clock->aligned.last_ns = clock->aligned.used ? MAX(clock->aligned.last_ns, last_ns) : last_ns;
    clock->aligned.used = true;
}

static bool is_host_of_a_rank(const struct metadata *survey, const struct metadata_clock *clock)
{
    return map_find(&survey->trace->host_by_name, clock->host);
}

static void find_spans(struct metadata *survey)
{
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;

        if (process->rank >= 0 && process->told.rows)
            cover(process->stream->clock, process->told.first_ns,
                  MAX(process->told.first_ns, metadata_last_alive_ns(process)));
    }
    MAP_EACH (slot, &survey->launches) {
        struct metadata_clock *clock =
            ((const struct metadata_launch *)slot->pointer)->stream->clock;

        if (!clock->aligned.used && is_host_of_a_rank(survey, clock))
            cover(clock, clock->anchor.raw_ns, clock->anchor.raw_ns);
    }
}

/* Without a collector, the first host's clock serves. */
static void choose_reference(struct metadata *survey)
{
    MAP_EACH (slot, &survey->clocks.by_id) {
        const struct metadata_clock *clock = slot->pointer;

        if (!survey->clocks.reference && clock->aligned.used &&
            clock->host == survey->trace->hosts.items[0].name)
            survey->clocks.reference = clock->aligned.id;
    }
}

/* A host that has several clocks is described by the worst. */
static void describe_host(struct metadata *survey, const struct metadata_clock *clock,
                          struct host found)
{
    const struct map_slot *slot = map_find(&survey->trace->host_by_name, clock->host);
    struct host *host = slot ? &survey->trace->hosts.items[slot->number - 1] : NULL;

    found.name = clock->host;
    if (host && (found.method != host->method ? found.method > host->method
                                              : found.error_ns > host->error_ns))
        *host = found;
}

static void describe_clock(struct metadata *survey, const struct metadata_clock *clock)
{
    const struct aligned_clock *aligned = &clock->aligned;

    if (!aligned->is_tied)
        describe_host(survey, clock, (struct host){0, METHOD_NONE, UNKNOWN, UNKNOWN, false});
    else if (!aligned->is_reference)
        describe_host(survey, clock,
                      (struct host){0, METHOD_PINGS, aligned->error_ns, aligned->drift_ppb, false});
}

/* Rounded outwards, so that what is printed holds. */
static void note_stretch(struct trace *trace, const struct metadata_clock *clock, const char *what,
                         const struct clock_step *step)
{
    int64_t first_ns = MAX(step->first_ns + clock->shift_ns, 0);
    int64_t last_ns = step->last_ns + clock->shift_ns;

    trace_note(trace, "",
               "the clock of %s stepped %s between %.6f s and %.6f s; its times in that stretch "
               "can be off by %.3f ms",
               trace_name(trace, clock->host), what, floor((double)first_ns / 1e3) / 1e6,
               ceil((double)last_ns / 1e3) / 1e6, ceil((double)step->error_ns / 1e3) / 1e3);
}

/* Those past the limit are told as one. */
static void note_steps(struct trace *trace, const struct metadata_clock *clock)
{
    struct clock_step rest = {.first_ns = INT64_MAX, .last_ns = INT64_MIN};
    size_t count = 0;
    char what[128];

    for (size_t i = 0; i < clock->aligned.steps.count; i++) {
        const struct clock_step *step = &clock->aligned.steps.items[i];

        if (step->last_ns + clock->shift_ns < 0 ||
            step->first_ns + clock->shift_ns > trace->duration_ns)
            continue;
        if (++count <= MAX_STEP_NOTES) {
            snprintf(what, sizeof(what), "%s by %.3f ms%s",
                     step->size_ns > 0 ? "forward" : "back, or stood still,",
                     (double)llabs(step->size_ns) / 1e6,
                     step->is_unwitnessed ? " against the collector's" : "");
            note_stretch(trace, clock, what, step);
            continue;
        }
        rest.first_ns = MIN(rest.first_ns, step->first_ns);
        rest.last_ns = MAX(rest.last_ns, step->last_ns);
        rest.error_ns = MAX(rest.error_ns, step->error_ns);
    }
    if (count > MAX_STEP_NOTES) {
        snprintf(what, sizeof(what), "%zu more times", count - MAX_STEP_NOTES);
        note_stretch(trace, clock, what, &rest);
    }
}

/* Unix time minus the reference's time: by its own wall clock, or else by one that it is tied to.
 */
static int64_t unix_offset_ns(const struct metadata *survey)
{
    struct metadata_clock *witness = map_pointer(&survey->clocks.by_id, survey->clocks.reference);

    MAP_EACH (slot, &survey->clocks.by_id) {
        struct metadata_clock *clock = slot->pointer;

        if (!witness && clock->aligned.is_tied)
            witness = clock;
    }
    return witness ? witness->anchor.unix_ns - metadata_map(witness, witness->anchor.raw_ns) : 0;
}

/* The pings of condensed batches are gone, so their summaries are placed without being covered by
 * the clocks' bounds. Returns the earliest of those times and first_ns. */
static int64_t include_summaries(const struct metadata *survey, int64_t first_ns)
{
    MAP_EACH (slot, &survey->summarised) {
        const struct metadata_process *process = map_pointer(&survey->processes, slot->key);

        if (!process || process->rank < 0 || survey->capture)
            continue;
        for (size_t i = 0; i < process->gaps.count; i++) {
            const struct metadata_span *gap = &process->gaps.items[i];
            int64_t from_ns = MAX(gap->first_ns, process->told.reset_ns);

            if (gap->is_trimmed && from_ns <= gap->last_ns)
                first_ns = MIN(first_ns, metadata_map(process->stream->clock, from_ns));
        }
    }
    return first_ns;
}

static void count_from_first_event(struct metadata *survey)
{
    int64_t to_unix_ns = unix_offset_ns(survey), first_ns = INT64_MAX, last_ns = INT64_MIN;

    MAP_EACH (slot, &survey->clocks.by_id) {
        struct metadata_clock *clock = slot->pointer;
        bool aligned = clock->aligned.is_tied;

        clock->shift_ns = aligned ? to_unix_ns : clock->anchor.unix_ns - clock->anchor.raw_ns;
        if (clock->aligned.used) {
            int64_t from_ns = clock->aligned.first_ns, to_ns = clock->aligned.last_ns;

            clock_map_span(&clock->aligned.map, &from_ns, &to_ns);
            first_ns = MIN(first_ns, from_ns + clock->shift_ns);
            last_ns = MAX(last_ns, to_ns + clock->shift_ns);
        }
    }
    if (first_ns > last_ns)
        return;
    first_ns = include_summaries(survey, first_ns);
    MAP_EACH (slot, &survey->clocks.by_id)
        ((struct metadata_clock *)slot->pointer)->shift_ns -= first_ns;
    survey->trace->base_unix_ns = first_ns;
    survey->trace->duration_ns = last_ns - first_ns;
}

int metadata_align(struct metadata *survey, struct error *err)
{
    find_spans(survey);
    choose_reference(survey);
    if (!alignment_solve(&survey->clocks.by_id, &survey->clocks.reference))
        return error_no_memory(err);
    count_from_first_event(survey);
    MAP_EACH (slot, &survey->clocks.by_id) {
        const struct metadata_clock *clock = slot->pointer;

        if (clock->aligned.id == survey->clocks.reference)
            survey->trace->reference_host = clock->host;
        if (clock->aligned.used)
            describe_clock(survey, clock);
        if (clock->aligned.is_tied)
            note_steps(survey->trace, clock);
    }
    metadata_time_ends(survey);
    return 0;
}

bool metadata_place(const struct metadata *survey, size_t rank, int64_t unix_ns, int64_t *time_ns)
{
    const struct trace *trace = survey->trace;
    int host = rank < trace->ranks.count ? trace->ranks.items[rank].host : -1;
    int64_t nearest_ns = INT64_MAX;

    MAP_EACH (slot, &survey->clocks.by_id) {
        struct metadata_clock *clock = slot->pointer;

        if (host < 0 || !clock->aligned.used || clock->host != trace->hosts.items[host].name)
            continue;
        for (size_t i = 0; i < clock->readings.count; i++) {
            int64_t since_ns = unix_ns - clock->readings.items[i].unix_ns;

            if (llabs(since_ns) < nearest_ns) {
                nearest_ns = llabs(since_ns);
                *time_ns = metadata_map(clock, clock->readings.items[i].raw_ns + since_ns);
            }
        }
    }
    return nearest_ns < INT64_MAX;
}
