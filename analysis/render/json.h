/* The report as JSON. Each function appends one object. */
#ifndef ANALYSIS_RENDER_JSON_H
#define ANALYSIS_RENDER_JSON_H

#include "analysis/report/report.h"

enum report_part {
    PART_DESCRIPTION = 1 << 0, /* notes, ranks and clocks */
    PART_TRAFFIC = 1 << 1,     /* links and collectives */
    PART_FAILURE = 1 << 2,     /* the rank that failed first */
};

/* Those parts, and what the questions answered, but for the rows that long_table.h sets aside. */
void render_json_answer(struct report *report, unsigned parts, struct buffer *out);

/* The part that a timeline carries, without a final newline. */
void render_json_header(const struct report *report, struct buffer *out);

#endif
