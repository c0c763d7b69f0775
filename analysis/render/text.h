/* Renders the tables that analyse() always computes (ranks, clocks, links and collectives) as text
 * for a terminal. Like every other format, the text is made from the JSON result. Each analysis
 * renders its own tables in the same way, mostly with columns.h. */
#ifndef ANALYSIS_RENDER_TEXT_H
#define ANALYSIS_RENDER_TEXT_H

#include "analysis/report/long_table.h"

/* Appends the tables of `parts` (enum report_part). `result` is the parsed output of
 * render_json_result() for those parts and PART_FOR_TEXT. `report` is only used to read back the
 * spilled rows of long tables, which can fail. Memory does not grow with the number of rows. */
int render_text(const struct report *report, const struct json_value *result, unsigned parts,
                struct buffer *out, struct error *err);

#endif
