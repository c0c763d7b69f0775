/* Turns the report into the JSON result, from which text, CSV and HTML are made too. Each function
 * appends one JSON object; running out of memory sets out->failed. */
#ifndef ANALYSIS_RENDER_JSON_H
#define ANALYSIS_RENDER_JSON_H

#include "analysis/report/report.h"

/* The parts of the report that a command includes, besides its analyses' own tables. */
enum report_part {
    PART_DESCRIPTION = 1 << 0, /* notes, ranks and clocks */
    PART_TRAFFIC = 1 << 1,     /* links and collectives */
    PART_FAILURE = 1 << 2,     /* the rank that failed first */

    /* Members that only the text shows, such as the summary lines. Never given to users as JSON. */
    PART_FOR_TEXT = 1 << 3,
};

/* Appends the chosen parts and the analyses' results. The rows of long tables spill into the
 * report; see long_table.h. */
void render_json_result(struct report *report, unsigned parts, struct buffer *out);

/* Appends the header that a timeline carries: the run, notes, ranks and clocks. No row spills, and
 * there is no final newline. */
void render_json_header(const struct report *report, struct buffer *out);

#endif
