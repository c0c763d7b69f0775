/* Opens what the user names as input, and delivers its events. That can be the store and spools of
 * one run, other tools' traces of it, or both; or one of our timelines. A folder stands for the
 * inputs in it. */
#ifndef MERGE_INPUT_INPUT_H
#define MERGE_INPUT_INPUT_H

#include "merge/read/common/input_request.h"

struct input;

/* Describes the run in `trace`. Other tools' files are read here, and staged for input_read(). A
 * file that cannot be used only adds a note, unless no other is left. All arguments are borrowed
 * until input_close(). Close *out even if this fails. */
int input_open(const struct input_request *request, const struct sort_budget *budget,
               struct trace *trace, struct input **out, struct error *err);

/* Delivers the selected events with aligned times, in no particular order. It may add tracks and
 * notes to the trace. */
int input_read(struct input *input, const struct event_sink *sink, struct error *err);

void input_close(struct input *input);

#endif
