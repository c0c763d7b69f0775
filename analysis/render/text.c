#include "analysis/render/text.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/links/link_list.h"
#include "analysis/render/table.h"
#include "analysis/report/summary.h"
#include "base/text.h"

/* Larger tables are cut; JSON has all rows. */
#define MATRIX_MAX_HOSTS 8
#define MAX_ROWS 32
#define MAX_UNCUT_ROWS 128 /* of ranks and of clocks */

static void add_duration(struct table *table, int64_t ns)
{
    table_add(table, "%s", ns == UNKNOWN ? "-" : text_duration((double)ns).text);
}

static void add_rate(struct table *table, double rate, enum basis basis, const char *after)
{
    table_add(table, "%s%s%s", isnan(rate) || basis == BASIS_MEASURED ? "" : ">",
              isnan(rate) ? "-" : text_rate(rate).text, after);
}

static void add_rest(struct buffer *out, size_t count)
{
    if (count > MAX_ROWS)
        buffer_printf(out, "  and %zu more, which --format json lists\n", count - MAX_ROWS);
}

static void add_end(struct table *table, const struct rank *rank)
{
    if (rank->code == UNKNOWN)
        table_add(table, "%s", rank_end_names[rank->end]);
    else
        table_add(table, "%s %lld", rank_end_names[rank->end], (long long)rank->code);
}

static bool is_troubled(const struct rank *rank)
{
    return rank->lost || rank->host < 0 || rank->end == RANK_SIGNAL || rank->end == RANK_LOST ||
           (rank->end == RANK_EXIT && rank->code > 0);
}

/* The rank that others wait for waits least itself. */
static int compare_ranks(const void *left, const void *right, void *context)
{
    const struct report *report = context;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    int order =
        is_troubled(&report->trace.ranks.items[b]) - is_troubled(&report->trace.ranks.items[a]);

    order = order ? order : COMPARE(report->ranks[a].wait_ns, report->ranks[b].wait_ns);
    return order ? order : COMPARE(a, b);
}

/* As unsigned, UNKNOWN is above any bound. */
static int compare_clocks(const void *left, const void *right, void *context)
{
    const struct host *hosts = ((const struct report *)context)->trace.hosts.items;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    int order = COMPARE((uint64_t)hosts[b].error_ns, (uint64_t)hosts[a].error_ns);

    return order ? order : COMPARE(a, b);
}

/* The numbers of ranks or hosts. */
struct listing {
    size_t *items;
    size_t count, capacity;
};

/* Returns how many to show: all in their order, or of a long list the first by `compare`. */
static size_t choose_rows(const struct report *report, struct listing *rows,
                          int (*compare)(const void *, const void *, void *))
{
    if (rows->count <= MAX_UNCUT_ROWS)
        return rows->count;
    qsort_r(rows->items, rows->count, sizeof(*rows->items), compare, (void *)report);
    return MAX_ROWS;
}

static void finish_rows(struct table *table, struct listing *rows, struct buffer *out)
{
    table_finish(table, out);
    add_rest(out, rows->count > MAX_UNCUT_ROWS ? rows->count : 0);
    free(rows->items);
}

static void add_ranks(const struct report *report, struct buffer *out)
{
    const struct trace *trace = &report->trace;
    struct listing rows = {0};
    bool gpu = false;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        gpu |= report->ranks[i].compute_ns != UNKNOWN;
        out->failed |= !trace->ranks.items[i].left_out && !ARRAY_PUSH(rows, i);
    }
    size_t shown = choose_rows(report, &rows, compare_ranks);
    struct table table = {.alignments = gpu ? "rlrrlrrrrrr" : "rlrrlr"};

    table_add_titles(&table, "rank|host|events|lost|end|waiting");
    table_add_titles(&table, gpu ? "kernels|compute|comm|overlap|idle" : "");
    for (size_t row = 0; row < shown; row++) {
        size_t i = rows.items[row];
        const struct rank_totals *totals = &report->ranks[i];
        const char *host = trace_host_of(trace, i);

        table_add(&table, "%zu", i);
        table_add(&table, "%s", host ? host : "-");
        table_add(&table, "%s", text_count(totals->events).text);
        table_add(&table, "%s", text_count(trace->ranks.items[i].lost).text);
        add_end(&table, &trace->ranks.items[i]);
        add_duration(&table, totals->wait_ns);
        if (!gpu)
            continue;
        table_add(&table, "%s", text_count(totals->kernels).text);
        add_duration(&table, totals->compute_ns);
        add_duration(&table, totals->comm_ns);
        add_duration(&table, totals->overlap_ns);
        add_duration(&table, totals->idle_ns);
    }
    buffer_add_string(out, shown < rows.count
                               ? "\nRanks that failed or lost events, then those that wait least\n"
                               : "\nRanks\n");
    finish_rows(&table, &rows, out);
}

static void add_clocks(const struct report *report, struct buffer *out)
{
    struct table table = {.alignments = "llrr"};
    struct listing rows = {0};

    for (size_t i = 0; i < report->trace.hosts.count; i++)
        out->failed |= !ARRAY_PUSH(rows, i);
    size_t shown = choose_rows(report, &rows, compare_clocks);

    table_add_titles(&table, "host|method|error bound|drift");
    for (size_t row = 0; row < shown; row++) {
        size_t i = rows.items[row];
        const struct host *host = &report->trace.hosts.items[i];

        table_add(&table, "%s", report_host(report, (int)i));
        table_add(&table, "%s", clock_method_names[host->method]);
        add_duration(&table, host->error_ns);
        table_add(&table, host->drift_ppb == UNKNOWN ? "-" : "%+.1f ppm",
                  (double)host->drift_ppb / 1000);
    }
    buffer_add_string(out, shown < rows.count ? "\nClocks, worst first\n" : "\nClocks\n");
    finish_rows(&table, &rows, out);
    buffer_add_char(out, '\n');
}

static void add_matrix(const struct report *report, struct buffer *out)
{
    char alignments[MATRIX_MAX_HOSTS + 2] = "l";
    int hosts = (int)report->trace.hosts.count;
    const struct link *link = report->links.items, *end = ARRAY_END(report->links);
    struct table table = {.alignments = alignments};

    memset(alignments + 1, 'r', (size_t)hosts);
    table_add(&table, "from \\ to");
    for (int dst = 0; dst < hosts; dst++)
        table_add(&table, "%s  ", report_host(report, dst));
    for (int src = 0; src < hosts; src++) {
        table_add(&table, "%s", report_host(report, src));
        for (int dst = 0; dst < hosts; dst++) {
            if (link < end && link->src == src && link->dst == dst) {
                add_rate(&table, link->bytes_per_s, link->basis, link->slow ? " !" : "  ");
                link++;
            } else {
                table_add(&table, "-  ");
            }
        }
    }
    table_finish(&table, out);
}

static void add_link_end(const struct report *report, const struct link_list *links, int end,
                         struct table *table)
{
    const char *host = links == &report->links ? NULL : trace_host_of(&report->trace, (size_t)end);

    if (links == &report->links)
        table_add(table, "%s", report_host(report, end));
    else
        table_add(table, "%d (%s)", end, host ? host : "unknown");
}

static void add_link_list(const struct report *report, const struct link_list *links,
                          bool only_slow, struct buffer *out)
{
    const struct link *chosen[MAX_ROWS];
    struct table table = {.alignments = "llrrrl"};
    size_t count = link_list_choose(links, only_slow, link_compare_speed, chosen, MAX_ROWS);

    if (count && only_slow)
        buffer_printf(out, "\nSlow links (!), under %g%% of the typical %s\n",
                      report->slow_fraction * 100, text_rate(links->typical_bytes_per_s).text);
    table_add_titles(&table, count ? "from|to|transfers|bytes|rate| " : "");
    for (size_t i = 0; i < MIN(count, MAX_ROWS); i++) {
        add_link_end(report, links, chosen[i]->src, &table);
        add_link_end(report, links, chosen[i]->dst, &table);
        table_add(&table, "%s", text_count(chosen[i]->transfers).text);
        table_add(&table, "%s", text_bytes((double)chosen[i]->bytes).text);
        add_rate(&table, chosen[i]->bytes_per_s, chosen[i]->basis, "");
        table_add(&table, "%s", chosen[i]->slow ? "slow" : "");
    }
    table_finish(&table, out);
    add_rest(out, count);
}

static void add_device_links(const struct report *report, bool with_host, struct buffer *out)
{
    /* "GPU-" and the first part of a UUID tell a host's devices apart. */
    const int shown = 12;
    struct table table = {.alignments = "llllrrr"};
    size_t count = 0;

    for (size_t i = 0; i < report->device_links.count; i++) {
        const struct device_link *link = &report->device_links.items[i];
        const char *src = trace_name(&report->trace, link->src),
                   *dst = trace_name(&report->trace, link->dst);

        if (with_host != (!strcmp(src, DEVICE_HOST) || !strcmp(dst, DEVICE_HOST)) ||
            count++ >= MAX_ROWS)
            continue;
        table_add_titles(&table, count == 1 ? "host|from|to|path|transfers|bytes|rate" : "");
        table_add(&table, "%s", report_host(report, link->host));
        table_add(&table, "%.*s", shown, src);
        table_add(&table, "%.*s", shown, dst);
        table_add(&table, "%s", trace_name(&report->trace, link->path));
        table_add(&table, "%s", text_count(link->transfers).text);
        table_add(&table, "%s", text_bytes((double)link->bytes).text);
        add_rate(&table, link->bytes_per_s, BASIS_MEASURED, "");
    }
    if (count)
        buffer_add_string(out, with_host ? "\nBandwidth from host to GPU and back\n"
                                         : "\nBandwidth from GPU to GPU\n");
    table_finish(&table, out);
    add_rest(out, count);
}

static void add_links(const struct report *report, struct buffer *out)
{
    bool matrix = report->trace.hosts.count <= MATRIX_MAX_HOSTS, bounds = false;

    if (!trace_knows_hosts(&report->trace)) {
        buffer_add_string(out, "Links are unknown, since the traces name no hosts; give "
                               "--ranks-per-host or --hosts.\n");
        return;
    }
    if (!report->links.count) {
        buffer_add_string(out, "No link was measured: the trace has no matched message, get, put "
                               "or NCCL network step.\n");
        return;
    }
    buffer_add_string(out, matrix
                               ? "Bandwidth from host to host, without waiting\n"
                               : "Bandwidth from host to host, without waiting, slowest first\n");
    if (matrix)
        add_matrix(report, out);
    else
        add_link_list(report, &report->links, false, out);
    for (size_t i = 0; i < report->links.count; i++)
        bounds |= report->links.items[i].basis == BASIS_LOWER_BOUND;
    if (bounds)
        buffer_add_string(out, "  > marks a lower bound: no transfer over 64 KiB could be timed "
                               "apart from waiting.\n");
    if (report->links.count > 1)
        buffer_add_string(
            out,
            "  Links that use one network card at the same time each show their share of it.\n");
    if (matrix)
        add_link_list(report, &report->links, true, out);
}

static void add_collectives(const struct report *report, struct buffer *out)
{
    struct table table = {.alignments = "llrrrrrrr"};
    bool has_mpi = false;

    if (!report->collectives.count)
        return;
    for (size_t i = 0; i < report->collectives.count; i++)
        has_mpi |= report->collectives.items[i].library == LIBRARY_MPI;
    table_add_titles(&table, "operation|group|ranks|size|count|mean time|mean wait|algorithm|bus");
    for (size_t i = 0; i < MIN(report->collectives.count, MAX_ROWS); i++) {
        const struct collective_row *row = &report->collectives.items[i];

        table_add(&table, "%s", op_name(row->op));
        table_add(&table, "%.8s", report_group_name(row->group).text);
        table_add(&table, "%lld", (long long)row->ranks);
        table_add(&table, "%s%s", row->bytes_rounded ? "<" : "",
                  row->bytes == UNKNOWN ? "-" : text_bytes((double)row->bytes).text);
        table_add(&table, "%s", text_count(row->count).text);
        add_duration(&table, row->timed ? row->transfer_ns / row->timed : UNKNOWN);
        add_duration(&table, row->timed ? row->wait_ns / row->timed / row->ranks : UNKNOWN);
        add_rate(&table, row->alg_bytes_per_s, row->basis, "");
        add_rate(&table, row->bus_bytes_per_s, row->basis, "");
    }
    buffer_add_string(out, "\nCollectives, timed from the last rank's arrival\n");
    table_finish(&table, out);
    add_rest(out, report->collectives.count);
    if (has_mpi)
        buffer_add_string(out, "  MPI does not show which links a collective uses, so its "
                               "collectives add to no link.\n");
}

void render_text_bandwidth(const struct report *report, struct buffer *out)
{
    add_links(report, out);
    if (report->rank_links.count) {
        buffer_add_string(out,
                          "\nNCCL's network from rank to rank, without waiting, slowest first\n");
        add_link_list(report, &report->rank_links, false, out);
    }
    add_device_links(report, false, out);
    add_device_links(report, true, out);
    add_collectives(report, out);
}

void render_text_report(const struct report *report, struct buffer *out)
{
    summary_add_findings(report, "", out);
    add_ranks(report, out);
    add_clocks(report, out);
    render_text_bandwidth(report, out);
}
