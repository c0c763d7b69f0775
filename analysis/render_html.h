/* The report as one page that needs no network. The scripts in analysis/page/ draw it from the
 * report's JSON, which is embedded whole. */
#ifndef ANALYSIS_RENDER_HTML_H
#define ANALYSIS_RENDER_HTML_H

#include "base/buffer.h"

/* Appends the page. `json` is the report as JSON; its strings may hold anything. */
void render_html(const char *json, struct buffer *out);

/* The page on either side of the JSON, as C strings. cmake/embed.cmake defines them. */
extern const unsigned char render_html_before[], render_html_after[];

#endif
