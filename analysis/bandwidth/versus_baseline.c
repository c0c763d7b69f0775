#include "analysis/bandwidth/versus_baseline.h"

#include <math.h>
#include <stdio.h>

#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "base/text.h"

/* Links and collectives have the same keys, so that they form one CSV table. */
struct achieved_row {
    const char *kind, *src, *dst, *op, *group;
    int64_t bytes;
    double bytes_per_s, baseline_bytes_per_s;
    enum basis basis;
};

static void add_row(struct long_table *table, struct achieved_row row)
{
    struct buffer *out = long_table_row(table);

    json_writer_text(out, "kind", row.kind);
    json_writer_text(out, "src", row.src);
    json_writer_text(out, "dst", row.dst);
    json_writer_text(out, "op", row.op);
    json_writer_text(out, "group", row.group);
    json_writer_number(out, "bytes", row.bytes);
    json_writer_rate(out, "bytes_per_s", row.bytes_per_s);
    json_writer_rate(out, "baseline_bytes_per_s", row.baseline_bytes_per_s);
    json_writer_real(out, "achieved_share", row.bytes_per_s / row.baseline_bytes_per_s);
    json_writer_text(out, "basis", basis_name(row.basis));
}

/* Skips traffic within a host, which does not use the network. */
static void add_links(struct long_table *table, const struct link_list *links, double peak)
{
    const struct report *report = table->report;

    for (const struct link *link = links->items; link < ARRAY_END(*links); link++) {
        char src[24], dst[24];
        struct achieved_row row = {"rank_link",       src,  dst,        .bytes = UNKNOWN,
                                   link->bytes_per_s, peak, link->basis};

        snprintf(src, sizeof(src), "rank %d", link->src);
        snprintf(dst, sizeof(dst), "rank %d", link->dst);
        if (links == &report->links) {
            row.kind = "link";
            row.src = report_host(report, link->src);
            row.dst = report_host(report, link->dst);
        }
        if (link->src != link->dst && !isnan(link->bytes_per_s))
            add_row(table, row);
    }
}

static void add_collectives(struct long_table *table, const struct baseline *baseline)
{
    struct report *report = table->report;
    const struct baseline_point *points = baseline->points.items;
    size_t sizes = baseline->points.count;
    bool outside = false;

    for (size_t i = 0; i < report->collectives.count; i++) {
        const struct collective_row *row = &report->collectives.items[i];
        struct group_name group = report_group_name(row->group);

        if (isnan(row->bus_bytes_per_s) || row->ranks < 2)
            continue;
        add_row(table, (struct achieved_row){"collective", NULL, NULL, op_name(row->op), group.text,
                                             row->bytes, row->bus_bytes_per_s,
                                             baseline_at(baseline, row->bytes), row->basis});
        outside |= sizes && (row->bytes < points[0].bytes || row->bytes > points[sizes - 1].bytes);
    }
    if (outside)
        report_add_missing(report,
                           "Some collectives lie outside the baseline's sizes, %s to %s; widen the "
                           "test's -b and -e.",
                           text_bytes((double)points[0].bytes).text,
                           text_bytes((double)points[sizes - 1].bytes).text);
}

void versus_baseline_write(const struct baseline *baseline, const char *source,
                           struct report *report)
{
    struct buffer *out = &report->result;

    json_writer_key(out, "baseline");
    buffer_add_char(out, '{');
    json_writer_text(out, "source", source);
    json_writer_rate(out, "peak_bytes_per_s", baseline->peak_bytes_per_s);
    json_writer_rate(out, "in_place_peak_bytes_per_s", baseline->in_place_peak_bytes_per_s);
    buffer_add_char(out, '}');

    struct long_table table = long_table_begin(report, out, "achieved");

    add_collectives(&table, baseline);
    add_links(&table, &report->links, baseline->peak_bytes_per_s);
    add_links(&table, &report->rank_links, baseline->peak_bytes_per_s);
    long_table_end(&table);
    if (!table.rows)
        report_add_missing(report,
                           "No link between hosts and no collective has a rate to compare with "
                           "the baseline; give the traces of all ranks, with message sizes.");
}
