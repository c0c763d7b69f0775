/* The report as one page that needs no network. The scripts in analysis/page/ draw it from the
 * report's JSON, which is embedded whole. */
#ifndef ANALYSIS_RENDER_HTML_H
#define ANALYSIS_RENDER_HTML_H

#include "analysis/report/long_table.h"

/* Before the JSON is made: leaves out links, and says so, if a browser could not take them all. */
void render_html_prepare(struct report *report);

/* Passes on the page. `json` is the report as JSON; its strings may hold anything. */
int render_html(const struct report *report, const struct buffer *json,
                const struct text_sink *sink, struct error *err);

/* The page on either side of the JSON, as C strings. cmake/embed.cmake defines them. */
extern const unsigned char render_html_before[], render_html_after[];

#endif
