/* Runs the stages of repair.h, and sets the trace's time base. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "merge/read/store/store_reader.h"
#include "merge/repair/align_hosts.h"
#include "merge/repair/assign_ranks.h"
#include "merge/repair/group_runs.h"
#include "merge/repair/infer_groups.h"
#include "merge/repair/repair.h"

/* Viewers keep times in doubles, which hold every nanosecond up to here: 104 days. */
#define MAX_SPAN_NS (INT64_C(1) << 53)

/* Two traces whose times are this close are taken to count from the same base. */
#define SAME_BASE_NS (86400 * NS_PER_S)

/* An imported trace must lie within the store's time, give or take this. */
#define LIVE_MARGIN_NS (10 * NS_PER_S)

/* Over a shorter time, two readings of a clock give a poor estimate of its rate. */
#define RATE_MIN_SPAN_NS (100 * NS_PER_MS)

/* Gives a truncated file the time base of an intact one. Some versions of PyTorch write the base at
 * the end of the file, and write the same one on all ranks. */
static void share_time_bases(struct import *import)
{
    const struct import_source *end = ARRAY_END(import->sources);

    for (struct import_source *damaged = import->sources.items; damaged < end; damaged++) {
        for (const struct import_source *intact = import->sources.items;
             intact < end && !damaged->base_ns && damage_explain(&damaged->damage); intact++) {
            if (intact->base_ns && intact->format == damaged->format &&
                llabs(intact->first_ns - damaged->first_ns) < SAME_BASE_NS)
                comm_ops_rebase(import, damaged, intact->base_ns);
        }
    }
}

/* Records the chosen files in the trace, warns of damaged ones, and names the job if it has no
 * name. Returns false when out of memory. */
static bool list_sources(struct import *import)
{
    struct trace *trace = import->trace;
    struct damaged_file *files = calloc(import->sources.count, sizeof(*files));
    uint64_t digest = 0;
    size_t count = 0;
    bool done = files;

    for (size_t i = 0; i < import->sources.count && done; i++) {
        const struct import_source *source = &import->sources.items[i];

        if (!source->chosen)
            continue;
        files[count++] = (struct damaged_file){source->path, &source->damage};
        digest += hash_pair((uint64_t)source->first_ns, (uint64_t)source->event_count);
        trace->partial |= source->partial;
        done = !trace->texts || ARRAY_PUSH(trace->sources, source->description);
    }
    damage_note(trace, files, count);
    if (!trace->job)
        trace->job = import_namef(import, "traces-%08x", (unsigned)digest);
    free(files);
    return done;
}

/* Aligns an imported process by the store's clock for the same rank. */
static int align_by_store(struct import *import, const struct live *live,
                          struct import_process *process, struct error *err)
{
    struct trace *trace = import->trace;
    const struct import_source *source = &import->sources.items[process->source];
    int64_t first_ns = source->base_ns + source->first_ns,
            last_ns = source->base_ns + source->last_ns;
    int64_t from_ns = first_ns - trace->base_unix_ns, until_ns = last_ns - trace->base_unix_ns;
    struct host *host = &trace->hosts.items[trace->ranks.items[process->rank].host];

    if (!store_from_wall(live->store, (size_t)process->rank, first_ns, &from_ns) ||
        !store_from_wall(live->store, (size_t)process->rank, last_ns, &until_ns))
        *host = (struct host){host->name, METHOD_NONE, UNKNOWN, UNKNOWN, host->anonymous};
    if (until_ns < -LIVE_MARGIN_NS || from_ns > trace->duration_ns + LIVE_MARGIN_NS)
        return error_set(err, -EINVAL,
                         "%s was not recorded while the store's job ran; pass either the store or "
                         "the traces",
                         source->path);
    process->line = (struct clock_line){first_ns, from_ns + trace->base_unix_ns - first_ns, 0};
    if (last_ns - first_ns >= RATE_MIN_SPAN_NS && host->method == METHOD_PINGS)
        process->line.slope =
            MAX((double)(until_ns - from_ns) / (double)(last_ns - first_ns) - 1, -0.5);
    /* Keep its correlation ids apart from those of the store's processes. */
    process->ordinal += 1000;
    return 0;
}

static int align(struct import *import, const struct input_request *request, struct live *live,
                 struct error *err)
{
    if (!live)
        return align_hosts(import, !request->no_align, err);
    int rc = infer_groups(import, NULL, err);

    PROCESSES_EACH (process, import) {
        if (rc == 0)
            rc = align_by_store(import, live, process, err);
    }
    return rc;
}

/* Sets the trace's base and duration to cover all aligned events. */
static int count_from_first_event(struct import *import, struct live *live, struct error *err)
{
    struct trace *trace = import->trace;
    int64_t first_ns = live ? trace->base_unix_ns : INT64_MAX;
    int64_t last_ns = live ? trace->base_unix_ns + trace->duration_ns : INT64_MIN;

    PROCESSES_EACH (process, import) {
        const struct import_source *source = &import->sources.items[process->source];

        first_ns =
            MIN(first_ns, clock_line_apply(&process->line, source->base_ns + source->first_ns));
        last_ns = MAX(last_ns, clock_line_apply(&process->line, source->base_ns + source->last_ns));
    }
    if ((double)last_ns - (double)first_ns >= (double)MAX_SPAN_NS)
        return error_set(
            err, -ERANGE,
            "the traces are %.0f days apart by their clocks, and a timeline holds at most 104; "
            "pass the files of one run",
            ((double)last_ns - (double)first_ns) / 86400e9);
    if (live)
        live->shift_ns = trace->base_unix_ns - first_ns;
    trace->base_unix_ns = first_ns;
    trace->duration_ns = last_ns - first_ns;
    return 0;
}

int repair_resolve(struct import *import, const struct input_request *request, struct live *live,
                   struct error *err)
{
    for (size_t i = 0; i < import->sources.count; i++)
        assign_ranks_by_name(import, &import->sources.items[i]);
    share_time_bases(import);
    int rc = group_runs_choose(import, request->run, err);

    if (rc == 0 && !list_sources(import))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = assign_ranks(import, request, err);
    if (rc == 0)
        rc = align(import, request, live, err);
    for (size_t i = 0; rc == 0 && live && i < import->trace->ranks.count; i++) {
        if (!ARRAY_PUSH(live->ranks, (struct live_rank){{INT64_MAX, INT64_MAX}, {0, 0}, false}))
            rc = error_no_memory(err);
    }
    return rc < 0 ? rc : count_from_first_event(import, live, err);
}
