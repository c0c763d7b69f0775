/* Reads one process's ring into batches. The job can scribble on its ring, so every size and
 * offset is copied out and checked before use. */
#ifndef AGENT_RING_READER_H
#define AGENT_RING_READER_H

#include "agent/draft_batch.h"

struct ring_reader;

/* Told of each note as it is read, besides its going into the batch. */
typedef void ring_note_handler(void *context, uint64_t launch, const char *text);

int ring_reader_open(const char *path, ring_note_handler *on_note, void *context,
                     struct ring_reader **out, struct error *err);

/* Removes the file too. */
void ring_reader_close(struct ring_reader *reader);

/* Moves records into the draft. Returns true if it stopped early because that is full. The draft
 * borrows from the reader until it is finished. */
bool ring_reader_drain(struct ring_reader *reader, struct draft_batch *draft);

/* Treats the process as ended from the next drain on, even if it lives. */
void ring_reader_abandon(struct ring_reader *reader);

/* Whether the process has ended and all its records have been drained. */
bool ring_reader_is_spent(const struct ring_reader *reader);

#endif
