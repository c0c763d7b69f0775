/* Opens whatever the user names as input: one run's store and spools, other tools' traces of it, or
 * both; or a timeline of ours. A folder stands for the inputs in it. */
#ifndef MERGE_INPUT_INPUT_H
#define MERGE_INPUT_INPUT_H

#include "merge/read/common/reader.h"

struct input;

/* Describes the run in `trace`. All arguments stay borrowed. Close *out even if this fails. */
int input_open(const struct input_request *request, const struct sort_budget *budget,
               struct trace *trace, struct input **out, struct error *err);

/* Delivers the selected events, aligned, and may add tracks and notes. */
int input_read(struct input *input, const struct event_sink *sink, struct error *err);

void input_close(struct input *input);

#endif
