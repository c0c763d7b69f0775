#include "analysis/render_json.h"

#include <math.h>

#include "base/text.h"

static void add_key(struct buffer *out, const char *key)
{
    if (out->size && !strchr("{ ", out->data[out->size - 1]))
        buffer_add_string(out, ", ");
    buffer_printf(out, "\"%s\": ", key);
}

static void add_number(struct buffer *out, const char *key, int64_t value)
{
    add_key(out, key);
    if (value == UNKNOWN)
        buffer_add_string(out, "null");
    else
        buffer_add_int(out, value);
}

static void add_rate(struct buffer *out, const char *key, double value)
{
    add_key(out, key);
    buffer_printf(out, isfinite(value) ? "%.0f" : "null", value);
}

/* Empty text is unknown. */
static void add_text(struct buffer *out, const char *key, const char *text)
{
    add_key(out, key);
    if (text && *text)
        text_add_json(out, text);
    else
        buffer_add_string(out, "null");
}

static void add_flag(struct buffer *out, const char *key, bool value)
{
    add_key(out, key);
    buffer_add_string(out, value ? "true" : "false");
}

static void add_rank(const struct report *report, size_t i, struct buffer *out)
{
    const struct rank *rank = &report->trace.ranks.items[i];
    const struct rank_totals *totals = &report->ranks[i];

    add_number(out, "rank", (int64_t)i);
    add_number(out, "attempt", report->trace.attempt);
    add_text(out, "host", trace_host_of(&report->trace, i));
    add_number(out, "clock", rank->host < 0 ? UNKNOWN : rank->host);
    add_number(out, "events", totals->events);
    add_number(out, "lost", rank->lost);
    add_text(out, "end", rank_end_names[rank->end]);
    add_number(out, "end_code", rank->code);
    add_number(out, "kernels", totals->kernels);
    add_number(out, "kernel_ns", totals->kernel_ns);
    add_number(out, "compute_ns", totals->compute_ns);
    add_number(out, "comm_ns", totals->comm_ns);
    add_number(out, "overlap_ns", totals->overlap_ns);
    add_number(out, "idle_ns", totals->idle_ns);
    add_number(out, "wait_ns", totals->wait_ns);
    add_number(out, "fetches", totals->fetches);
    add_number(out, "fetch_ns", totals->fetch_ns);
    add_number(out, "fetch_bytes", totals->fetch_bytes);
}

static void add_clock(const struct report *report, size_t i, struct buffer *out)
{
    const struct host *host = &report->trace.hosts.items[i];

    add_text(out, "host", trace_host_name(&report->trace, (int)i));
    add_text(out, "name", report_host(report, (int)i));
    add_text(out, "method", clock_method_names[host->method]);
    add_number(out, "error_ns", host->error_ns);
    add_number(out, "drift_ppb", host->drift_ppb);
}

static void add_note(const struct report *report, size_t i, struct buffer *out)
{
    add_text(out, "ranks", trace_name(&report->trace, report->trace.notes.items[i].ranks));
    add_text(out, "text", trace_name(&report->trace, report->trace.notes.items[i].text));
    add_flag(out, "warning", !report->trace.notes.items[i].is_remark);
}

static void add_link_figures(const struct link *link, struct buffer *out)
{
    add_number(out, "transfers", link->transfers);
    add_number(out, "bytes", link->bytes);
    add_rate(out, "bytes_per_s", link->bytes_per_s);
    add_text(out, "basis", basis_name(link->basis));
    add_flag(out, "slow", link->slow);
}

static void add_link(const struct report *report, size_t i, struct buffer *out)
{
    add_text(out, "src", report_host(report, report->links.items[i].src));
    add_text(out, "dst", report_host(report, report->links.items[i].dst));
    add_link_figures(&report->links.items[i], out);
}

static void add_rank_link(const struct report *report, size_t i, struct buffer *out)
{
    add_number(out, "src", report->rank_links.items[i].src);
    add_number(out, "dst", report->rank_links.items[i].dst);
    add_link_figures(&report->rank_links.items[i], out);
}

static void add_device_link(const struct report *report, size_t i, struct buffer *out)
{
    const struct device_link *link = &report->device_links.items[i];

    add_text(out, "host", trace_host_name(&report->trace, link->host));
    add_number(out, "clock", link->host);
    add_text(out, "src", trace_name(&report->trace, link->src));
    add_text(out, "dst", trace_name(&report->trace, link->dst));
    add_text(out, "path", trace_name(&report->trace, link->path));
    add_number(out, "transfers", link->transfers);
    add_number(out, "bytes", link->bytes);
    add_rate(out, "bytes_per_s", link->bytes_per_s);
}

static void add_collective(const struct report *report, size_t i, struct buffer *out)
{
    const struct collective_row *row = &report->collectives.items[i];

    add_text(out, "op", op_name(row->op));
    add_text(out, "group", report_group_name(row->group).text);
    add_text(out, "library", library_names[row->library]);
    add_number(out, "ranks", row->ranks);
    add_number(out, "bytes", row->bytes);
    add_flag(out, "bytes_rounded", row->bytes_rounded);
    add_number(out, "count", row->count);
    add_number(out, "timed", row->timed);
    add_number(out, "transfer_ns", row->transfer_ns);
    add_number(out, "wait_ns", row->wait_ns);
    add_rate(out, "alg_bytes_per_s", row->alg_bytes_per_s);
    add_rate(out, "bus_bytes_per_s", row->bus_bytes_per_s);
    add_text(out, "basis", basis_name(row->basis));
}

/* A row to a line, so that grep and diff work on it. */
static void add_rows(const struct report *report, const char *key, size_t count,
                     void (*add_row)(const struct report *, size_t, struct buffer *),
                     struct buffer *out)
{
    const char *before = "\n  {";

    buffer_printf(out, ",\n \"%s\": [", key);
    for (size_t i = 0; i < count; i++) {
        if (add_row == add_rank && report->trace.ranks.items[i].left_out)
            continue;
        buffer_add_string(out, before);
        add_row(report, i, out);
        buffer_add_char(out, '}');
        before = ",\n  {";
    }
    buffer_add_char(out, ']');
}

static void add_run(const struct report *report, struct buffer *out)
{
    const struct trace *trace = &report->trace;

    buffer_add_char(out, '{');
    add_number(out, "schema", TRACE_SCHEMA);
    add_text(out, "job", trace_name(trace, trace->job));
    add_number(out, "attempt", trace->attempt);
    add_text(out, "reference_host", trace_name(trace, trace->reference_host));
    add_number(out, "duration_ns", trace->duration_ns);
    add_number(out, "world_size", (int64_t)trace->ranks.count);
    add_flag(out, "partial", trace->partial);
}

static void add_description(const struct report *report, struct buffer *out)
{
    add_rows(report, "notes", report->trace.notes.count, add_note, out);
    add_rows(report, "ranks", report->trace.ranks.count, add_rank, out);
    add_rows(report, "clocks", report->trace.hosts.count, add_clock, out);
}

static void add_traffic(const struct report *report, struct buffer *out)
{
    if (trace_knows_hosts(&report->trace))
        add_rows(report, "links", report->links.count, add_link, out);
    else
        buffer_add_string(out, ",\n \"links\": null");
    add_rows(report, "rank_links", report->rank_links.count, add_rank_link, out);
    add_rows(report, "device_links", report->device_links.count, add_device_link, out);
    add_rows(report, "collectives", report->collectives.count, add_collective, out);
    buffer_add_string(out, ",\n ");
    add_number(out, "matches", report->matches);
    add_number(out, "unmatched", report->unmatched);
    add_number(out, "reversed", report->reversed);
    buffer_add_string(out, "}\n");
}

void render_json_header(const struct report *report, struct buffer *out)
{
    add_run(report, out);
    add_description(report, out);
    buffer_add_char(out, '}');
}

void render_json_report(const struct report *report, struct buffer *out)
{
    add_run(report, out);
    add_description(report, out);
    add_traffic(report, out);
}

void render_json_bandwidth(const struct report *report, struct buffer *out)
{
    add_run(report, out);
    add_traffic(report, out);
}
