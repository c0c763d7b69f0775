/* Chooses and orders the rows of `top`, and writes them. */
#ifndef ANALYSIS_TOP_ANSWER_H
#define ANALYSIS_TOP_ANSWER_H

#include "analysis/top_table.h"

/* Fails with -EINVAL, and says why, if the text is no regular expression. */
int top_answer_check_match(const char *match, struct error *err);

int top_answer(const struct top_table *table, const struct top_request *request, bool brief,
               struct buffer *out, struct error *err);

#endif
