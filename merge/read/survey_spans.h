/* The times in which a store lacks events, and those that were captured on demand. */
#ifndef MERGE_READ_SURVEY_SPANS_H
#define MERGE_READ_SURVEY_SPANS_H

#include "merge/read/survey.h"

/* Once the batch's processes have been taken. False when out of memory. */
bool survey_spans_take(struct survey *survey, struct survey_stream *stream, const Ct__Batch *batch);

/* Before survey_identify(): keeps to one capture unless that is 0, and counts what was lost. An
 * UNKNOWN attempt becomes the one that the capture saw. */
int survey_spans_choose(struct survey *survey, int64_t capture, int64_t *attempt,
                        struct error *err);

/* After it, and before survey_align(): settles the time that each process's events take. */
void survey_spans_settle(struct survey *survey);

/* Whether an event that began at this time, on the process's clock, is to be read. */
static inline bool survey_spans_admit(const struct survey *survey,
                                      const struct survey_process *process, int64_t start_ns)
{
    const struct survey_span *chosen = process->stream->chosen;

    return start_ns >= process->told.reset_ns &&
           (!survey->capture ||
            (chosen && start_ns >= chosen->first_ns && start_ns <= chosen->last_ns));
}

/* Whether the stream's detail of this time was asked for. */
bool survey_spans_have_window(const struct survey_stream *stream, int64_t start_ns, int64_t end_ns);

typedef int survey_span_visitor(void *context, const struct survey_process *process,
                                struct event *event, struct error *err);

/* Makes a slice of each gap, and for each rank of each capture and of the times outside those under
 * --keep-last. */
int survey_spans_draw(struct survey *survey, survey_span_visitor *visit, void *context,
                      struct error *err);

#endif
