/* Maps every node's clock to the trace's time. A clock that pings link to the others is aligned,
 * with an error bound. Any other is placed by its wall clock, and has no bound. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "merge/read/store/metadata.h"

#define MAX_STEP_NOTES 8 /* for one clock */

/* Widens the interval in which the clock's times are needed. */
static void cover(struct meta_clock *clock, int64_t first_ns, int64_t last_ns)
{
    clock->aligned.first_ns =
        clock->aligned.used ? MIN(clock->aligned.first_ns, first_ns) : first_ns;
    clock->aligned.last_ns = clock->aligned.used ? MAX(clock->aligned.last_ns, last_ns) : last_ns;
    clock->aligned.used = true;
}

static void find_spans(struct metadata *meta)
{
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;

        if (process->rank >= 0 && process->info.rows)
            cover(process->stream->clock, process->info.first_ns,
                  MAX(process->info.first_ns, metadata_last_alive_ns(process)));
    }
    MAP_EACH (slot, &meta->launches) {
        struct meta_clock *clock = ((const struct meta_launch *)slot->pointer)->stream->clock;

        if (!clock->aligned.used && map_find(&meta->trace->host_by_name, clock->host))
            cover(clock, clock->anchor.raw_ns, clock->anchor.raw_ns);
    }
}

/* Without a collector, the first host's clock is the reference. */
static void choose_reference(struct metadata *meta)
{
    MAP_EACH (slot, &meta->clocks) {
        const struct meta_clock *clock = slot->pointer;

        if (!meta->reference && clock->aligned.used &&
            clock->host == meta->trace->hosts.items[0].name)
            meta->reference = clock->aligned.id;
    }
}

/* A host can have several clocks, as after a reboot. It is described by the worst of them. */
static void describe_host(struct trace *trace, const struct meta_clock *clock)
{
    const struct aligned_clock *aligned = &clock->aligned;
    const struct map_slot *slot = map_find(&trace->host_by_name, clock->host);
    struct host found = {clock->host, METHOD_NONE, UNKNOWN, UNKNOWN, false};

    if (!slot || (aligned->is_aligned && aligned->is_reference))
        return;
    struct host *host = &trace->hosts.items[slot->number - 1];

    if (aligned->is_aligned)
        found =
            (struct host){clock->host, METHOD_PINGS, aligned->error_ns, aligned->drift_ppb, false};
    if (found.method != host->method ? found.method > host->method
                                     : found.error_ns > host->error_ns)
        *host = found;
}

/* Notes the interval in which a clock stepped. It is rounded outwards, so that the bounds still
 * hold. */
static void note_interval(struct trace *trace, const struct meta_clock *clock, const char *what,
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

/* Notes the steps of a clock during the trace. Those past MAX_STEP_NOTES share one note. */
static void note_steps(struct trace *trace, const struct meta_clock *clock)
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
            const char *direction = step->size_ns > 0 ? "forward" : "back, or stood still,";

            snprintf(what, sizeof(what), "%s by %.3f ms%s", direction,
                     (double)llabs(step->size_ns) / 1e6,
                     step->is_unwitnessed ? " against the collector's" : "");
            note_interval(trace, clock, what, step);
            continue;
        }
        rest.first_ns = MIN(rest.first_ns, step->first_ns);
        rest.last_ns = MAX(rest.last_ns, step->last_ns);
        rest.error_ns = MAX(rest.error_ns, step->error_ns);
    }
    if (count > MAX_STEP_NOTES) {
        snprintf(what, sizeof(what), "%zu more times", count - MAX_STEP_NOTES);
        note_interval(trace, clock, what, &rest);
    }
}

/* Returns Unix time minus the reference clock's time. That comes from the reference's own wall
 * clock, or else from that of a host which is aligned with it. */
static int64_t unix_offset_ns(const struct metadata *meta)
{
    struct meta_clock *source = map_pointer(&meta->clocks, meta->reference);

    MAP_EACH (slot, &meta->clocks) {
        struct meta_clock *clock = slot->pointer;

        if (!source && clock->aligned.is_aligned)
            source = clock;
    }
    return source ? source->anchor.unix_ns - metadata_map(source, source->anchor.raw_ns) : 0;
}

/* Returns the earlier of first_ns and the first step summary. The pings of batches that were
 * reduced to summaries are gone, so the clocks' error bounds do not cover those times. */
static int64_t include_summaries(const struct metadata *meta, int64_t first_ns)
{
    MAP_EACH (slot, &meta->summarised) {
        const struct meta_process *process = map_pointer(&meta->processes, slot->key);

        if (!process || process->rank < 0 || meta->capture)
            continue;
        for (size_t i = 0; i < process->gaps.count; i++) {
            const struct meta_span *gap = &process->gaps.items[i];
            int64_t from_ns = MAX(gap->first_ns, process->info.reset_ns);

            if (gap->is_trimmed && from_ns <= gap->last_ns)
                first_ns = MIN(first_ns, metadata_map(process->stream->clock, from_ns));
        }
    }
    return first_ns;
}

/* Makes the trace's first event time 0, and sets the trace's start and duration. */
static void count_from_first_event(struct metadata *meta)
{
    int64_t to_unix_ns = unix_offset_ns(meta), first_ns = INT64_MAX, last_ns = INT64_MIN;

    MAP_EACH (slot, &meta->clocks) {
        struct meta_clock *clock = slot->pointer;
        bool aligned = clock->aligned.is_aligned;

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
    first_ns = include_summaries(meta, first_ns);
    MAP_EACH (slot, &meta->clocks)
        ((struct meta_clock *)slot->pointer)->shift_ns -= first_ns;
    meta->trace->base_unix_ns = first_ns;
    meta->trace->duration_ns = last_ns - first_ns;
}

int metadata_align(struct metadata *meta, struct error *err)
{
    find_spans(meta);
    choose_reference(meta);
    if (!alignment_solve(&meta->clocks, &meta->reference))
        return error_no_memory(err);
    count_from_first_event(meta);
    MAP_EACH (slot, &meta->clocks) {
        const struct meta_clock *clock = slot->pointer;

        if (clock->aligned.id == meta->reference)
            meta->trace->reference_host = clock->host;
        if (clock->aligned.used)
            describe_host(meta->trace, clock);
        if (clock->aligned.is_aligned)
            note_steps(meta->trace, clock);
    }
    metadata_time_ends(meta);
    return 0;
}

bool metadata_from_wall(const struct metadata *meta, size_t rank, int64_t unix_ns, int64_t *time_ns)
{
    const struct trace *trace = meta->trace;
    int host = rank < trace->ranks.count ? trace->ranks.items[rank].host : -1;
    int64_t nearest_ns = INT64_MAX;

    MAP_EACH (slot, &meta->clocks) {
        struct meta_clock *clock = slot->pointer;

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
