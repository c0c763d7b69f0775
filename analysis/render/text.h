/* The report as text for a terminal. */
#ifndef ANALYSIS_RENDER_TEXT_H
#define ANALYSIS_RENDER_TEXT_H

#include "analysis/report/report.h"

void render_text_report(const struct report *report, struct buffer *out);
void render_text_bandwidth(const struct report *report, struct buffer *out);

#endif
