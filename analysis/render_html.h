/* The report as one page that needs no network. */
#ifndef ANALYSIS_RENDER_HTML_H
#define ANALYSIS_RENDER_HTML_H

#include "base/buffer.h"

/* `json` is the report as JSON. */
void render_html(const char *json, struct buffer *out);

#endif
