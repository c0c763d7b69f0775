/* An event's fields, as the arguments of a timeline. */
#ifndef MERGE_WRITE_ARGS_H
#define MERGE_WRITE_ARGS_H

#include "merge/trace.h"

/* Appends a comma and the member "args", or nothing if there are no fields. */
void args_add(struct buffer *out, const struct trace *trace, const struct fields *fields);

/* The value of a field of TYPE_REAL. */
void args_add_real(struct buffer *out, int64_t bits);

#endif
