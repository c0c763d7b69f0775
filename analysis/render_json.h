/* The report as JSON. Each function appends one object. */
#ifndef ANALYSIS_RENDER_JSON_H
#define ANALYSIS_RENDER_JSON_H

#include "analysis/report.h"

void render_json_report(const struct report *report, struct buffer *out);
void render_json_bandwidth(const struct report *report, struct buffer *out);

/* The part that a timeline carries, without a final newline. */
void render_json_header(const struct report *report, struct buffer *out);

#endif
