/* From imported sources to one run: who is who, which operations are partners, and the clocks. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "merge/read/store/store_reader.h"
#include "merge/repair/align_hosts.h"
#include "merge/repair/assign_ranks.h"
#include "merge/repair/group_runs.h"
#include "merge/repair/infer_groups.h"
#include "merge/repair/repair.h"

/* A viewer's numbers hold every nanosecond up to here, which is 104 days. */
#define MAX_SPAN_NS (INT64_C(1) << 53)

#define SAME_BASE_NS (86400 * NS_PER_S)

/* A trace of a live job lies within its store's time, give or take this. */
#define LIVE_MARGIN_NS (10 * NS_PER_S)

/* Over less than this, two readings of a clock tell its rate badly. */
#define RATE_MIN_SPAN_NS (100 * NS_PER_MS)

/* Some versions of PyTorch write the base last, and the same one on all ranks. */
static void lend_bases(struct import *import)
{
    const struct source *end = ARRAY_END(import->sources);

    for (struct source *cut = import->sources.items; cut < end; cut++) {
        for (const struct source *whole = import->sources.items;
             whole < end && !cut->base_ns && damage_explain(&cut->damage); whole++) {
            if (whole->base_ns && whole->format == cut->format &&
                llabs(whole->first_ns - cut->first_ns) < SAME_BASE_NS)
                operations_rebase(import, cut, whole->base_ns);
        }
    }
}

static bool list_sources(struct import *import)
{
    struct trace *trace = import->trace;
    struct damaged_file *files = calloc(import->sources.count, sizeof(*files));
    uint64_t digest = 0;
    size_t count = 0;
    bool done = files;

    for (size_t i = 0; i < import->sources.count && done; i++) {
        const struct source *source = &import->sources.items[i];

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

static int follow_store(struct import *import, const struct live *live, struct worker *worker,
                        struct error *err)
{
    struct trace *trace = import->trace;
    const struct source *source = &import->sources.items[worker->source];
    int64_t first_ns = source->base_ns + source->first_ns,
            last_ns = source->base_ns + source->last_ns;
    int64_t from_ns = first_ns - trace->base_unix_ns, until_ns = last_ns - trace->base_unix_ns;
    struct host *host = &trace->hosts.items[trace->ranks.items[worker->rank].host];

    if (!store_place(live->store, (size_t)worker->rank, first_ns, &from_ns) ||
        !store_place(live->store, (size_t)worker->rank, last_ns, &until_ns))
        *host = (struct host){host->name, METHOD_NONE, UNKNOWN, UNKNOWN, host->anonymous};
    if (until_ns < -LIVE_MARGIN_NS || from_ns > trace->duration_ns + LIVE_MARGIN_NS)
        return error_set(err, -EINVAL,
                         "%s was not recorded while the job of the store ran; name either the "
                         "store or the traces",
                         source->path);
    worker->line = (struct clock_line){first_ns, from_ns + trace->base_unix_ns - first_ns, 0};
    if (last_ns - first_ns >= RATE_MIN_SPAN_NS && host->method == METHOD_PINGS)
        worker->line.slope =
            MAX((double)(until_ns - from_ns) / (double)(last_ns - first_ns) - 1, -0.5);
    /* Its correlation ids are apart from those of the store's processes. */
    worker->ordinal += 1000;
    return 0;
}

static int align(struct import *import, const struct input_request *request, struct live *live,
                 struct error *err)
{
    bool by_transfers = !live && !request->no_align;
    struct clocks clocks = {0};
    int rc = clocks_find_epochs(&clocks, import) ? 0 : error_no_memory(err);

    if (rc == 0)
        rc = channels_pair(import, by_transfers ? &clocks.ties : NULL, err);
    if (rc == 0 && !live && !clocks_align(&clocks, import, by_transfers))
        rc = error_no_memory(err);
    clocks_free(&clocks);
    WORKERS_EACH (worker, import) {
        if (rc == 0 && live)
            rc = follow_store(import, live, worker, err);
    }
    return rc;
}

static int count_from_first_event(struct import *import, struct live *live, struct error *err)
{
    struct trace *trace = import->trace;
    int64_t first_ns = live ? trace->base_unix_ns : INT64_MAX;
    int64_t last_ns = live ? trace->base_unix_ns + trace->duration_ns : INT64_MIN;

    WORKERS_EACH (worker, import) {
        const struct source *source = &import->sources.items[worker->source];

        first_ns =
            MIN(first_ns, clock_line_apply(&worker->line, source->base_ns + source->first_ns));
        last_ns = MAX(last_ns, clock_line_apply(&worker->line, source->base_ns + source->last_ns));
    }
    if ((double)last_ns - (double)first_ns >= (double)MAX_SPAN_NS)
        return error_set(
            err, -ERANGE,
            "the traces lie %.0f days apart by their clocks, and a timeline holds 104; "
            "name those of one run",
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
    lend_bases(import);
    int rc = runs_choose(import, request->run, err);

    if (rc == 0 && !list_sources(import))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = assign_ranks_ranks(import, request, err);
    if (rc == 0)
        rc = align(import, request, live, err);
    for (size_t i = 0; rc == 0 && live && i < import->trace->ranks.count; i++) {
        if (!ARRAY_PUSH(live->ranks, (struct live_rank){{INT64_MAX, INT64_MAX}, {0, 0}, false}))
            rc = error_no_memory(err);
    }
    return rc < 0 ? rc : count_from_first_event(import, live, err);
}
