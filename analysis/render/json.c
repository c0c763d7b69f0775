#include "analysis/render/json.h"

#include "analysis/report/failure.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"

static void add_rank(const struct report *report, size_t i, struct buffer *out)
{
    const struct rank *rank = &report->trace.ranks.items[i];
    const struct rank_totals *totals = &report->ranks[i];

    json_writer_number(out, "rank", (int64_t)i);
    json_writer_number(out, "attempt", report->trace.attempt);
    json_writer_text(out, "host", trace_host_of(&report->trace, i));
    json_writer_number(out, "clock", rank->host < 0 ? UNKNOWN : rank->host);
    json_writer_number(out, "events", totals->events);
    json_writer_number(out, "lost", rank->lost);
    json_writer_text(out, "end", rank_end_names[rank->end]);
    json_writer_number(out, "end_code", rank->code);
    json_writer_flag(out, "stopped", rank->was_stopped);
    json_writer_number(out, "heard_ns", trace_time_of(&report->trace, rank->heard_unix_ns));
    json_writer_number(out, "kernels", totals->kernels);
    json_writer_number(out, "kernel_ns", totals->kernel_ns);
    json_writer_number(out, "compute_ns", totals->compute_ns);
    json_writer_number(out, "comm_ns", totals->comm_ns);
    json_writer_number(out, "overlap_ns", totals->overlap_ns);
    json_writer_number(out, "idle_ns", totals->idle_ns);
    json_writer_number(out, "wait_ns", totals->wait_ns);
    json_writer_number(out, "fetches", totals->fetches);
    json_writer_number(out, "fetch_ns", totals->fetch_ns);
    json_writer_number(out, "fetch_bytes", totals->fetch_bytes);
}

static void add_clock(const struct report *report, size_t i, struct buffer *out)
{
    const struct host *host = &report->trace.hosts.items[i];

    json_writer_text(out, "host", trace_host_name(&report->trace, (int)i));
    json_writer_text(out, "name", report_host(report, (int)i));
    json_writer_text(out, "method", clock_method_names[host->method]);
    json_writer_number(out, "error_ns", host->error_ns);
    json_writer_number(out, "drift_ppb", host->drift_ppb);
}

static void add_note(const struct report *report, size_t i, struct buffer *out)
{
    json_writer_text(out, "ranks", trace_name(&report->trace, report->trace.notes.items[i].ranks));
    json_writer_text(out, "text", trace_name(&report->trace, report->trace.notes.items[i].text));
    json_writer_flag(out, "warning", !report->trace.notes.items[i].is_remark);
}

static void add_link_figures(const struct link *link, struct buffer *out)
{
    json_writer_number(out, "transfers", link->transfers);
    json_writer_number(out, "bytes", link->bytes);
    json_writer_rate(out, "bytes_per_s", link->bytes_per_s);
    json_writer_text(out, "basis", basis_name(link->basis));
    json_writer_flag(out, "slow", link->slow);
}

static void add_link(const struct report *report, size_t i, struct buffer *out)
{
    json_writer_text(out, "src", report_host(report, report->links.items[i].src));
    json_writer_text(out, "dst", report_host(report, report->links.items[i].dst));
    add_link_figures(&report->links.items[i], out);
}

static void add_rank_link(const struct report *report, size_t i, struct buffer *out)
{
    json_writer_number(out, "src", report->rank_links.items[i].src);
    json_writer_number(out, "dst", report->rank_links.items[i].dst);
    add_link_figures(&report->rank_links.items[i], out);
}

static void add_device_link(const struct report *report, size_t i, struct buffer *out)
{
    const struct device_link *link = &report->device_links.items[i];

    json_writer_text(out, "host", trace_host_name(&report->trace, link->host));
    json_writer_number(out, "clock", link->host);
    json_writer_text(out, "src", trace_name(&report->trace, link->src));
    json_writer_text(out, "dst", trace_name(&report->trace, link->dst));
    json_writer_text(out, "path", trace_name(&report->trace, link->path));
    json_writer_number(out, "transfers", link->transfers);
    json_writer_number(out, "bytes", link->bytes);
    json_writer_rate(out, "bytes_per_s", link->bytes_per_s);
}

static void add_collective(const struct report *report, size_t i, struct buffer *out)
{
    const struct collective_row *row = &report->collectives.items[i];

    json_writer_text(out, "op", op_name(row->op));
    json_writer_text(out, "group", report_group_name(row->group).text);
    json_writer_text(out, "library", library_names[row->library]);
    json_writer_number(out, "ranks", row->ranks);
    json_writer_number(out, "bytes", row->bytes);
    json_writer_flag(out, "bytes_rounded", row->bytes_rounded);
    json_writer_number(out, "count", row->count);
    json_writer_number(out, "timed", row->timed);
    json_writer_number(out, "transfer_ns", row->transfer_ns);
    json_writer_number(out, "wait_ns", row->wait_ns);
    json_writer_rate(out, "alg_bytes_per_s", row->alg_bytes_per_s);
    json_writer_rate(out, "bus_bytes_per_s", row->bus_bytes_per_s);
    json_writer_text(out, "basis", basis_name(row->basis));
}

typedef void row_adder(const struct report *report, size_t i, struct buffer *out);

static bool is_left_out(const struct report *report, row_adder *add_row, size_t i)
{
    return add_row == add_rank && report->trace.ranks.items[i].left_out;
}

static void add_rows(const struct report *report, const char *key, size_t count, row_adder *add_row,
                     struct buffer *out)
{
    json_writer_table(out, key);
    for (size_t i = 0; i < count; i++) {
        if (is_left_out(report, add_row, i))
            continue;
        json_writer_row(out);
        add_row(report, i, out);
    }
    json_writer_end_table(out);
}

static void add_many_rows(struct report *report, const char *key, size_t count, row_adder *add_row,
                          struct buffer *out)
{
    struct long_table table = long_table_begin(report, out, key);

    for (size_t i = 0; i < count; i++) {
        if (!is_left_out(report, add_row, i))
            add_row(report, i, long_table_row(&table));
    }
    long_table_end(&table);
}

static void add_run(const struct report *report, struct buffer *out)
{
    const struct trace *trace = &report->trace;

    buffer_add_char(out, '{');
    json_writer_number(out, "schema", TRACE_SCHEMA);
    json_writer_text(out, "job", trace_name(trace, trace->job));
    json_writer_number(out, "attempt", trace->attempt);
    json_writer_number(out, "capture", trace->capture ? trace->capture : UNKNOWN);
    json_writer_text(out, "reference_host", trace_name(trace, trace->reference_host));
    json_writer_number(out, "duration_ns", trace->duration_ns);
    json_writer_number(out, "world_size", (int64_t)trace->ranks.count);
    json_writer_flag(out, "partial", trace->partial);
    if (trace->reduced.size) {
        json_writer_key(out, "reduced");
        buffer_add(out, trace->reduced.data, trace->reduced.size);
    }
}

static void add_traffic(struct report *report, struct buffer *out)
{
    if (trace_knows_hosts(&report->trace))
        add_many_rows(report, "links", report->links.count, add_link, out);
    else
        buffer_add_string(out, ",\n \"links\": null");
    add_many_rows(report, "rank_links", report->rank_links.count, add_rank_link, out);
    add_many_rows(report, "device_links", report->device_links.count, add_device_link, out);
    add_many_rows(report, "collectives", report->collectives.count, add_collective, out);
    json_writer_number(out, "matches", report->matches);
    json_writer_number(out, "unmatched", report->unmatched);
    json_writer_number(out, "reversed", report->reversed);
}

void render_json_header(const struct report *report, struct buffer *out)
{
    add_run(report, out);
    add_rows(report, "notes", report->trace.notes.count, add_note, out);
    add_rows(report, "ranks", report->trace.ranks.count, add_rank, out);
    add_rows(report, "clocks", report->trace.hosts.count, add_clock, out);
    buffer_add_char(out, '}');
}

void render_json_answer(struct report *report, unsigned parts, struct buffer *out)
{
    add_run(report, out);
    if (parts & PART_DESCRIPTION) {
        add_rows(report, "notes", report->trace.notes.count, add_note, out);
        add_many_rows(report, "ranks", report->trace.ranks.count, add_rank, out);
        add_many_rows(report, "clocks", report->trace.hosts.count, add_clock, out);
    }
    if (parts & PART_FAILURE)
        failure_add_json(&report->trace, out);
    if (parts & PART_TRAFFIC)
        add_traffic(report, out);
    /* It starts with a brace only so that its first member needs no comma. */
    if (report->answer.size > 1) {
        buffer_add_char(out, ',');
        buffer_add(out, report->answer.data + 1, report->answer.size - 1);
    }
    json_writer_table(out, "lacks");
    for (size_t i = 0; i < report->lacks.count; i++) {
        json_writer_row(out);
        json_writer_text(out, "text", trace_name(&report->trace, report->lacks.items[i]));
    }
    json_writer_end_table(out);
    buffer_add_string(out, "}\n");
    out->failed |= report->answer.failed;
}
