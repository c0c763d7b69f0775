/* Sorts and filters the rows of `top`, and writes them as JSON. */
#ifndef ANALYSIS_TOP_TABLES_H
#define ANALYSIS_TOP_TABLES_H

#include "analysis/top/sums.h"

/* Validates --match. Returns -EINVAL if it is not a regular expression. */
int top_tables_check_match(const char *match, struct error *err);

/* Appends the table "top", or "stacks" for folded output. Unless `brief`, the totals follow it. */
int top_tables_write(const struct top_table *table, const struct top_request *request, bool brief,
                     struct buffer *out, struct error *err);

#endif
