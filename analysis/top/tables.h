/* Chooses and orders the rows of `top`, and writes them. */
#ifndef ANALYSIS_TOP_TABLES_H
#define ANALYSIS_TOP_TABLES_H

#include "analysis/top/sums.h"

/* Fails with -EINVAL, and says why, if the text is no regular expression. */
int top_tables_check_match(const char *match, struct error *err);

int top_answer(const struct top_table *table, const struct top_request *request, bool brief,
               struct buffer *out, struct error *err);

#endif
