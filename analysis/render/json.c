#include "analysis/render/json.h"

#include "analysis/report/failure.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "analysis/report/summary.h"
#include "base/file.h"
#include "base/text.h"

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
    json_writer_flag(out, "dismissed", rank->was_dismissed);
    json_writer_number(out, "heard_ns", trace_time_of(&report->trace, rank->heard_unix_ns));
    json_writer_text(out, "exception",
                     rank->raised_unix_ns ? trace_name(&report->trace, rank->exception) : NULL);
    json_writer_number(out, "raised_ns", trace_time_of(&report->trace, rank->raised_unix_ns));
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
    json_writer_text(out, "source", report->links.items[i].by_sockets ? "sockets" : "transfers");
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

/* The text names a rank with its host. */
static void add_rank_link_for_text(const struct report *report, size_t i, struct buffer *out)
{
    const int ends[] = {report->rank_links.items[i].src, report->rank_links.items[i].dst};

    add_rank_link(report, i, out);
    for (size_t end = 0; end < ARRAY_LEN(ends); end++) {
        const char *host = trace_host_of(&report->trace, (size_t)ends[end]);

        json_writer_text(out, end ? "dst_name" : "src_name",
                         path_format("%d (%s)", ends[end], host ? host : "unknown").text);
    }
}

/* The text also names a host that the trace leaves anonymous. */
static void add_device_link_for_text(const struct report *report, size_t i, struct buffer *out)
{
    add_device_link(report, i, out);
    json_writer_text(out, "host_name", report_host(report, report->device_links.items[i].host));
}

static void add_missing_data(const struct report *report, size_t i, struct buffer *out)
{
    json_writer_text(out, "text", trace_name(&report->trace, report->missing.items[i]));
}

typedef void row_adder(const struct report *report, size_t i, struct buffer *out);

/* Rows past the first ones spill into `spill`, unless that is NULL. */
static void add_rows(const struct report *report, struct report *spill, const char *key,
                     size_t count, row_adder *add_row, struct buffer *out)
{
    struct long_table table = long_table_begin(spill, out, key);

    for (size_t i = 0; i < count; i++) {
        if (add_row != add_rank || !report->trace.ranks.items[i].left_out)
            add_row(report, i, long_table_row(&table));
    }
    long_table_end(&table);
}

/* Opens the object. */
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

static void add_description(const struct report *report, struct report *spill, struct buffer *out)
{
    add_rows(report, NULL, "notes", report->trace.notes.count, add_note, out);
    add_rows(report, spill, "ranks", report->trace.ranks.count, add_rank, out);
    add_rows(report, spill, "clocks", report->trace.hosts.count, add_clock, out);
}

static void add_traffic(struct report *report, bool for_text, struct buffer *out)
{
    if (trace_knows_hosts(&report->trace))
        add_rows(report, report, "links", report->links.count, add_link, out);
    else
        buffer_add_string(out, ",\n \"links\": null");
    add_rows(report, report, "rank_links", report->rank_links.count,
             for_text ? add_rank_link_for_text : add_rank_link, out);
    add_rows(report, report, "device_links", report->device_links.count,
             for_text ? add_device_link_for_text : add_device_link, out);
    add_rows(report, report, "collectives", report->collectives.count, add_collective, out);
    json_writer_number(out, "matches", report->matches);
    json_writer_number(out, "unmatched", report->unmatched);
    json_writer_number(out, "reversed", report->reversed);
}

static void add_text_members(struct report *report, unsigned parts, struct buffer *out)
{
    struct buffer summary = {0};

    summary_add_findings(report, "", &summary);
    summary_add_failure(report, "", &summary);
    json_writer_text(out, "summary", buffer_string(&summary));
    json_writer_text(out, "slow_rule",
                     path_format("under %g%% of the typical %s", report->slow_fraction * 100,
                                 text_rate(report->links.typical_bytes_per_s).text)
                         .text);
    /* The link matrix takes its hosts from the clocks. */
    if (!(parts & PART_DESCRIPTION))
        add_rows(report, report, "clocks", report->trace.hosts.count, add_clock, out);
    buffer_free(&summary);
}

void render_json_header(const struct report *report, struct buffer *out)
{
    add_run(report, out);
    add_description(report, NULL, out);
    if (report->trace.gpus.size) {
        json_writer_key(out, "gpus");
        buffer_add(out, report->trace.gpus.data, report->trace.gpus.size);
    }
    buffer_add_char(out, '}');
}

void render_json_result(struct report *report, unsigned parts, struct buffer *out)
{
    add_run(report, out);
    if (parts & PART_DESCRIPTION)
        add_description(report, report, out);
    if (parts & PART_FAILURE)
        failure_add_json(report, out);
    if (parts & PART_TRAFFIC)
        add_traffic(report, parts & PART_FOR_TEXT, out);
    if (parts & PART_TRAFFIC && parts & PART_FOR_TEXT)
        add_text_members(report, parts, out);
    /* Skip the opening brace, which is only there so that the first member gets no comma. */
    if (report->result.size > 1) {
        buffer_add_char(out, ',');
        buffer_add(out, report->result.data + 1, report->result.size - 1);
    }
    add_rows(report, NULL, "lacks", report->missing.count, add_missing_data, out);
    buffer_add_string(out, "}\n");
    out->failed |= report->result.failed;
}
