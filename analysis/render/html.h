/* The report as one HTML page that needs no network. It embeds the whole JSON result, and the
 * scripts in analysis/render/page/ draw it in the browser. */
#ifndef ANALYSIS_RENDER_HTML_H
#define ANALYSIS_RENDER_HTML_H

#include "analysis/report/long_table.h"

/* Call it before the JSON is made. If there are too many links for a browser, it drops some from
 * the report, and records that. */
void render_html_prepare(struct report *report);

/* Writes the page to the sink. `json` is the JSON result; no string in it can become markup. */
int render_html(const struct report *report, const struct buffer *json,
                const struct text_sink *sink, struct error *err);

/* The page before and after the JSON, as C strings. cmake/embed.cmake generates them. */
extern const unsigned char render_html_before[], render_html_after[];

#endif
