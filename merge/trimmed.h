/* Recognises the tracer's markers for trimmed time: intervals whose detailed events were dropped,
 * so that at most steps and collectives remain. Analyses must not take such a time for idle. */
#ifndef MERGE_TRIMMED_H
#define MERGE_TRIMMED_H

#include "merge/trace.h"

/* Values of FIELD_CAUSE in a "lost events" slice, for events dropped by a size cap. */
#define TRIMMED_BY_SPOOL "the spool was full"
#define TRIMMED_BY_STORE "the store was full"

/* The name of the slice that covers a time whose detail --keep-last never sent. */
#define TRIMMED_BY_CHOICE "detail not kept"

/* Whether the event marks a time that was trimmed by the spool's or the store's size cap. */
bool trimmed_is_by_cap(const struct trace *trace, const struct event *event);

/* Whether the event marks a trimmed time, whether by a size cap or by --keep-last. */
bool trimmed_is_gap(const struct trace *trace, const struct event *event);

#endif
