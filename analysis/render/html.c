#include "analysis/render/html.h"

#include "analysis/links/link_list.h"

void render_html_prepare(struct report *report)
{
    size_t all = report->links.count, most = link_list_share(all, report->trace.hosts.count);

    link_list_thin(&report->links, 0, most);
    if (report->links.count < all)
        report_add_missing(
            report,
            "Of %zu links between hosts, this page has only %zu from each host, each the "
            "worst among its neighbours; --format json lists all.",
            all, most);
}

static int write_string(const struct text_sink *sink, const void *text, struct error *err)
{
    return sink->write(sink->context, text, strlen(text), err);
}

/* Escapes every '<', the only character that can end a script element or open a comment in it. In
 * JSON it occurs only inside strings, where \u003c means the same. */
static int write_json(void *context, const char *json, size_t size_bytes, struct error *err)
{
    const struct text_sink *sink = context;
    const char *end = json + size_bytes;
    int rc = 0;

    for (const char *bracket; rc == 0 && (bracket = memchr(json, '<', (size_t)(end - json)));
         json = bracket + 1) {
        if ((rc = sink->write(sink->context, json, (size_t)(bracket - json), err)) == 0)
            rc = write_string(sink, "\\u003c", err);
    }
    return rc < 0 ? rc : sink->write(sink->context, json, (size_t)(end - json), err);
}

int render_html(const struct report *report, const struct buffer *json,
                const struct text_sink *sink, struct error *err)
{
    int rc = write_string(sink, render_html_before, err);

    if (rc == 0)
        rc =
            long_table_write_json(report, json, &(struct text_sink){write_json, (void *)sink}, err);
    return rc < 0 ? rc : write_string(sink, render_html_after, err);
}
