#include "merge/repair/align_hosts.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "merge/clock/offset_bounds.h"
#include "merge/repair/infer_groups.h"

/* Windows further apart than this are in different epochs. */
#define EPOCH_GAP_NS (10 * NS_PER_S)

/* The cost of a link without an error bound. It is above any real error. */
#define COST_UNKNOWN 0x1p61

#define MAX_NAMED_HOSTS 8

struct profiling_window {
    int host;
    int64_t first_ns, last_ns;
    struct import_process *process;
};

struct epoch {
    int host;
    int64_t first_ns, last_ns;
    size_t first_link;      /* the index of the first link that leads to it */
    struct clock_line line; /* from its times to the reference's */
    double cost;            /* its error bound, or at least COST_UNKNOWN */
    bool done, is_linked, shows_drift;
};

struct epoch_graph {
    ARRAY(struct epoch) epochs; /* by host, then by time */
    struct clock_links links;
};

static int compare_windows(const void *left, const void *right)
{
    const struct profiling_window *a = left, *b = right;
    return a->host != b->host ? COMPARE(a->host, b->host) : COMPARE(a->first_ns, b->first_ns);
}

/* Groups the windows into epochs, and gives each process its own. Returns false when out of
 * memory. */
static bool find_epochs(struct epoch_graph *graph, struct import *import)
{
    struct profiling_window *windows = calloc(import->processes.count, sizeof(*windows));
    size_t count = 0;

    if (!windows || !ARRAY_RESERVE(graph->epochs, import->processes.count)) {
        free(windows);
        return false;
    }
    PROCESSES_EACH (process, import) {
        const struct import_source *source = &import->sources.items[process->source];

        windows[count++] = (struct profiling_window){import->trace->ranks.items[process->rank].host,
                                                     source->base_ns + source->first_ns,
                                                     source->base_ns + source->last_ns, process};
    }
    array_sort(windows, count, sizeof(*windows), compare_windows);
    for (const struct profiling_window *window = windows; window < windows + count; window++) {
        struct epoch *epoch = graph->epochs.items + graph->epochs.count - (window > windows);

        if (window == windows || epoch->host != window->host ||
            window->first_ns - epoch->last_ns > EPOCH_GAP_NS) {
            epoch = &graph->epochs.items[graph->epochs.count++];
            *epoch =
                (struct epoch){window->host, window->first_ns, window->last_ns, .cost = INFINITY};
        }
        epoch->last_ns = MAX(epoch->last_ns, window->last_ns);
        window->process->epoch = graph->epochs.count - 1;
    }
    free(windows);
    return true;
}

/* Aligns `epoch` by way of `through`, if that gives a smaller error than it has so far. */
static void relax(struct epoch *epoch, const struct epoch *through,
                  const struct clock_link_fit *fit)
{
    double cost = through->cost + (fit->error_ns == UNKNOWN ? COST_UNKNOWN : (double)fit->error_ns);
    int64_t origin_ns = fit->line.origin_ns;

    if (cost >= epoch->cost)
        return;
    epoch->cost = cost;
    epoch->is_linked = true;
    epoch->shows_drift = fit->shows_drift || through->shows_drift;
    epoch->line = (struct clock_line){
        origin_ns,
        clock_line_apply(&through->line, clock_line_apply(&fit->line, origin_ns)) - origin_ns,
        (1 + fit->line.slope) * (1 + through->line.slope) - 1};
}

/* An epoch can also keep the offset of the adjacent one on its host, with the worst possible drift
 * as its error. */
static void relax_neighbour(struct epoch *epoch, const struct epoch *known)
{
    int64_t edge_ns = epoch > known ? known->last_ns : known->first_ns;
    double far_ns = (double)(epoch > known ? epoch->last_ns - edge_ns : edge_ns - epoch->first_ns);
    double cost = known->cost + far_ns * OFFSET_BOUNDS_MAX_DRIFT;

    if (epoch->done || epoch->host != known->host || cost >= epoch->cost)
        return;
    epoch->cost = cost;
    epoch->is_linked = known->is_linked;
    epoch->line =
        (struct clock_line){edge_ns, clock_line_apply(&known->line, edge_ns) - edge_ns, 0};
}

/* Finishes an epoch, and relaxes those that it leads to. Returns false when out of memory. */
static bool visit(struct epoch_graph *graph, size_t at)
{
    struct epoch *epochs = graph->epochs.items;

    epochs[at].done = true;
    if (at)
        relax_neighbour(&epochs[at - 1], &epochs[at]);
    if (at + 1 < graph->epochs.count)
        relax_neighbour(&epochs[at + 1], &epochs[at]);
    for (size_t i = epochs[at].first_link;
         i < graph->links.all.count && graph->links.all.items[i].to == at; i++) {
        struct clock_link *link = &graph->links.all.items[i];
        struct epoch *epoch = &epochs[link->from];
        struct clock_link_fit fit;

        if (epoch->done)
            continue;
        if (!clock_link_fit(link, epoch->first_ns, epoch->last_ns, &fit))
            return false;
        relax(epoch, &epochs[at], &fit);
    }
    return true;
}

static int compare_links(const void *left, const void *right)
{
    const struct clock_link *a = left, *b = right;

    if (a->to != b->to)
        return COMPARE(a->to, b->to);
    return a->from != b->from ? COMPARE(a->from, b->from) : COMPARE(a->is_guess, b->is_guess);
}

/* An epoch with no path to the reference stays unshifted, and serves as the reference for those
 * that are linked to it. */
static bool find_shortest_paths(struct epoch_graph *graph)
{
    struct epoch *epochs = graph->epochs.items;

    ARRAY_SORT(graph->links.all, compare_links);
    for (size_t i = graph->links.all.count; i-- > 0;)
        epochs[graph->links.all.items[i].to].first_link = i;
    for (size_t i = 0; i < graph->epochs.count && epochs[i].host == 0; i++)
        epochs[i].cost = 0;
    for (size_t left = graph->epochs.count; left; left--) {
        size_t next = SIZE_MAX;

        for (size_t i = 0; i < graph->epochs.count; i++) {
            if (!epochs[i].done && (next == SIZE_MAX || epochs[i].cost < epochs[next].cost))
                next = i;
        }
        if (isinf(epochs[next].cost))
            epochs[next].cost = COST_UNKNOWN;
        if (!visit(graph, next))
            return false;
    }
    return true;
}

/* Sets each host's method, error and drift from its worst epoch. */
static void describe_hosts(const struct epoch_graph *graph, struct trace *trace)
{
    const struct epoch *worst = NULL;

    for (const struct epoch *epoch = graph->epochs.items; epoch < ARRAY_END(graph->epochs);
         epoch++) {
        struct host *host = &trace->hosts.items[epoch->host];

        if (!epoch->host || (worst && worst->host == epoch->host && worst->cost >= epoch->cost))
            continue;
        worst = epoch;
        host->method = epoch->is_linked ? METHOD_TRANSFERS : METHOD_NONE;
        host->error_ns = epoch->cost < COST_UNKNOWN ? (int64_t)ceil(epoch->cost) : UNKNOWN;
        host->drift_ppb =
            epoch->shows_drift ? llround((1 / (1 + epoch->line.slope) - 1) * 1e9) : UNKNOWN;
    }
}

static void note_unaligned(const struct import *import)
{
    struct trace *trace = import->trace;
    bool communicates = false;
    struct buffer names = {0};
    size_t count = 0;

    for (size_t i = 0; i < trace->hosts.count; i++) {
        if (trace->hosts.items[i].method == METHOD_NONE && count++ < MAX_NAMED_HOSTS)
            buffer_printf(&names, "%s%s", names.size ? ", " : "",
                          trace_name(trace, trace->hosts.items[i].name));
    }
    if (count > MAX_NAMED_HOSTS)
        buffer_printf(&names, " and %zu more", count - MAX_NAMED_HOSTS);
    if (count)
        trace_note(trace, "",
                   "cannot align the clock of %s with that of %s, so %s left unshifted; trace an "
                   "all-reduce or a similar collective on both",
                   buffer_string(&names), trace_name(trace, trace->hosts.items[0].name),
                   count == 1 ? "it was" : "they were");
    PROCESSES_EACH (process, import)
        communicates |= import->sources.items[process->source].operation_count > 0;
    if (count && !communicates)
        trace_soften_note(trace);
    buffer_free(&names);
}

int align_hosts(struct import *import, bool by_transfers, struct error *err)
{
    struct trace *trace = import->trace;
    struct epoch_graph graph = {0};
    int rc = find_epochs(&graph, import) ? 0 : error_no_memory(err);

    if (rc == 0)
        rc = infer_groups(import, by_transfers ? &graph.links : NULL, err);
    if (rc == 0 && !find_shortest_paths(&graph))
        rc = error_no_memory(err);
    if (rc == 0) {
        describe_hosts(&graph, trace);
        if (by_transfers)
            note_unaligned(import);
        if (!trace->hosts.items[0].anonymous)
            trace->reference_host = trace->hosts.items[0].name;
        PROCESSES_EACH (process, import)
            process->line = graph.epochs.items[process->epoch].line;
    }
    free(graph.epochs.items);
    clock_links_free(&graph.links);
    return rc;
}
