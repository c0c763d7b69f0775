/* The tracer's slices for times of which a trace has only steps and collectives, or less. */
#ifndef MERGE_TRIMMED_H
#define MERGE_TRIMMED_H

#include "merge/trace.h"

/* In FIELD_CAUSE of a slice "lost events". */
#define TRIMMED_BY_SPOOL "the spool was full"
#define TRIMMED_BY_STORE "the store was full"

/* The name of a slice for a time whose detail --keep-last never sent. */
#define TRIMMED_BY_CHOICE "detail not kept"

/* Whether a cap has taken the events of the slice's time. */
bool trimmed_is_by_cap(const struct trace *trace, const struct event *event);

/* Whether the slice's time lacks its detail, for that reason or the other. */
bool trimmed_is_gap(const struct trace *trace, const struct event *event);

#endif
