#include "merge/repair/align_hosts.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "merge/clock/offset_bounds.h"

#define EPOCH_GAP_NS (10 * NS_PER_S)

/* Above any error that is known. */
#define COST_UNKNOWN 0x1p61

#define MAX_NAMED_HOSTS 8

struct window {
    int host;
    int64_t first_ns, last_ns;
    struct worker *worker;
};

void clocks_free(struct clocks *clocks)
{
    free(clocks->epochs.items);
    clock_links_free(&clocks->ties);
}

static int compare_windows(const void *left, const void *right)
{
    const struct window *a = left, *b = right;
    return a->host != b->host ? COMPARE(a->host, b->host) : COMPARE(a->first_ns, b->first_ns);
}

bool clocks_find_epochs(struct clocks *clocks, struct import *import)
{
    struct window *windows = calloc(import->workers.count, sizeof(*windows));
    size_t count = 0;

    if (!windows || !ARRAY_RESERVE(clocks->epochs, import->workers.count)) {
        free(windows);
        return false;
    }
    WORKERS_EACH (worker, import) {
        const struct source *source = &import->sources.items[worker->source];

        windows[count++] = (struct window){import->trace->ranks.items[worker->rank].host,
                                           source->base_ns + source->first_ns,
                                           source->base_ns + source->last_ns, worker};
    }
    array_sort(windows, count, sizeof(*windows), compare_windows);
    for (const struct window *window = windows; window < windows + count; window++) {
        struct epoch *epoch = clocks->epochs.items + clocks->epochs.count - (window > windows);

        if (window == windows || epoch->host != window->host ||
            window->first_ns - epoch->last_ns > EPOCH_GAP_NS) {
            epoch = &clocks->epochs.items[clocks->epochs.count++];
            *epoch =
                (struct epoch){window->host, window->first_ns, window->last_ns, .cost = INFINITY};
        }
        epoch->last_ns = MAX(epoch->last_ns, window->last_ns);
        window->worker->epoch = clocks->epochs.count - 1;
    }
    free(windows);
    return true;
}

static void offer(struct epoch *epoch, const struct epoch *through,
                  const struct clock_link_fit *fit)
{
    double cost = through->cost + (fit->error_ns == UNKNOWN ? COST_UNKNOWN : (double)fit->error_ns);
    int64_t origin_ns = fit->line.origin_ns;

    if (cost >= epoch->cost)
        return;
    epoch->cost = cost;
    epoch->is_tied = true;
    epoch->shows_drift = fit->shows_drift || through->shows_drift;
    epoch->line = (struct clock_line){
        origin_ns,
        clock_line_apply(&through->line, clock_line_apply(&fit->line, origin_ns)) - origin_ns,
        (1 + fit->line.slope) * (1 + through->line.slope) - 1};
}

/* An epoch without ties of its own keeps the offset of the one beside it. */
static void offer_to_neighbour(struct epoch *epoch, const struct epoch *known)
{
    int64_t edge_ns = epoch > known ? known->last_ns : known->first_ns;
    double far_ns = (double)(epoch > known ? epoch->last_ns - edge_ns : edge_ns - epoch->first_ns);
    double cost = known->cost + far_ns * OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e-6;

    if (epoch->done || epoch->host != known->host || cost >= epoch->cost)
        return;
    epoch->cost = cost;
    epoch->is_tied = known->is_tied;
    epoch->line =
        (struct clock_line){edge_ns, clock_line_apply(&known->line, edge_ns) - edge_ns, 0};
}

static bool spread_from(struct clocks *clocks, size_t at)
{
    struct epoch *epochs = clocks->epochs.items;

    epochs[at].done = true;
    if (at)
        offer_to_neighbour(&epochs[at - 1], &epochs[at]);
    if (at + 1 < clocks->epochs.count)
        offer_to_neighbour(&epochs[at + 1], &epochs[at]);
    for (size_t i = epochs[at].first_tie;
         i < clocks->ties.all.count && clocks->ties.all.items[i].to == at; i++) {
        struct clock_link *tie = &clocks->ties.all.items[i];
        struct epoch *epoch = &epochs[tie->from];
        struct clock_link_fit fit;

        if (epoch->done)
            continue;
        if (!clock_link_fit(tie, epoch->first_ns, epoch->last_ns, &fit))
            return false;
        offer(epoch, &epochs[at], &fit);
    }
    return true;
}

static int compare_ties(const void *left, const void *right)
{
    const struct clock_link *a = left, *b = right;

    if (a->to != b->to)
        return COMPARE(a->to, b->to);
    return a->from != b->from ? COMPARE(a->from, b->from) : COMPARE(a->is_guess, b->is_guess);
}

/* What nothing ties to the reference stays as it is, and is the reference for those tied to it. */
static bool spread(struct clocks *clocks)
{
    struct epoch *epochs = clocks->epochs.items;

    ARRAY_SORT(clocks->ties.all, compare_ties);
    for (size_t i = clocks->ties.all.count; i-- > 0;)
        epochs[clocks->ties.all.items[i].to].first_tie = i;
    for (size_t i = 0; i < clocks->epochs.count && epochs[i].host == 0; i++)
        epochs[i].cost = 0;
    for (size_t left = clocks->epochs.count; left; left--) {
        size_t next = SIZE_MAX;

        for (size_t i = 0; i < clocks->epochs.count; i++) {
            if (!epochs[i].done && (next == SIZE_MAX || epochs[i].cost < epochs[next].cost))
                next = i;
        }
        if (isinf(epochs[next].cost))
            epochs[next].cost = COST_UNKNOWN;
        if (!spread_from(clocks, next))
            return false;
    }
    return true;
}

/* A host is described by its worst epoch. */
static void describe_hosts(const struct clocks *clocks, struct trace *trace)
{
    const struct epoch *worst = NULL;

    for (const struct epoch *epoch = clocks->epochs.items; epoch < ARRAY_END(clocks->epochs);
         epoch++) {
        struct host *host = &trace->hosts.items[epoch->host];

        if (!epoch->host || (worst && worst->host == epoch->host && worst->cost >= epoch->cost))
            continue;
        worst = epoch;
        host->method = epoch->is_tied ? METHOD_TRANSFERS : METHOD_NONE;
        host->error_ns = epoch->cost < COST_UNKNOWN ? (int64_t)ceil(epoch->cost) : UNKNOWN;
        host->drift_ppb =
            epoch->shows_drift ? llround((1 / (1 + epoch->line.slope) - 1) * 1e9) : UNKNOWN;
    }
}

static void note_untied(const struct import *import)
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
                   "no matched transfer ties the clock of %s to that of %s, so %s left unshifted; "
                   "aligning takes an all-reduce or the like that was traced on both",
                   buffer_string(&names), trace_name(trace, trace->hosts.items[0].name),
                   count == 1 ? "it was" : "they were");
    WORKERS_EACH (worker, import)
        communicates |= import->sources.items[worker->source].operation_count > 0;
    if (count && !communicates)
        trace_soften_note(trace);
    buffer_free(&names);
}

bool clocks_align(struct clocks *clocks, struct import *import, bool wanted)
{
    struct trace *trace = import->trace;

    if (!spread(clocks))
        return false;
    describe_hosts(clocks, trace);
    if (wanted)
        note_untied(import);
    if (!trace->hosts.items[0].anonymous)
        trace->reference_host = trace->hosts.items[0].name;
    WORKERS_EACH (worker, import)
        worker->line = clocks->epochs.items[worker->epoch].line;
    return true;
}
