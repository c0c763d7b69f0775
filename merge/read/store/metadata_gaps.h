/* The times in which a store lacks events, and those that were captured on demand. */
#ifndef MERGE_READ_STORE_METADATA_GAPS_H
#define MERGE_READ_STORE_METADATA_GAPS_H

#include "merge/read/store/metadata.h"

/* Once the batch's processes have been taken. False when out of memory. */
bool metadata_gaps_take(struct metadata *survey, struct metadata_stream *stream,
                        const Ct__Batch *batch);

/* Before metadata_identify(): keeps to one capture unless that is 0, and counts what was lost. An
 * UNKNOWN attempt becomes the one that the capture saw. */
int metadata_gaps_choose(struct metadata *survey, int64_t capture, int64_t *attempt,
                         struct error *err);

/* After it, and before metadata_align(): settles the time that each process's events take. */
void metadata_gaps_settle(struct metadata *survey);

/* Whether an event that began at this time, on the process's clock, is to be read. */
static inline bool metadata_gaps_admit(const struct metadata *survey,
                                       const struct metadata_process *process, int64_t start_ns)
{
    const struct metadata_span *chosen = process->stream->chosen;

    return start_ns >= process->told.reset_ns &&
           (!survey->capture ||
            (chosen && start_ns >= chosen->first_ns && start_ns <= chosen->last_ns));
}

/* Whether the stream's detail of this time was asked for. */
bool metadata_gaps_have_window(const struct metadata_stream *stream, int64_t start_ns,
                               int64_t end_ns);

typedef int metadata_span_visitor(void *context, const struct metadata_process *process,
                                  struct event *event, struct error *err);

/* Makes a slice of each gap, and for each rank of each capture and of the times outside those under
 * --keep-last. */
int metadata_gaps_draw(struct metadata *survey, metadata_span_visitor *visit, void *context,
                       struct error *err);

#endif
