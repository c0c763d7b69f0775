/* Bytes that are put aside for later in one run: in memory up to a limit, and from then on in a
 * temporary file that has no name. The first failure is kept, so that a user checks once. */
#ifndef MERGE_SORT_SPILL_BUFFER_H
#define MERGE_SORT_SPILL_BUFFER_H

#include "merge/sort/sorter.h"

struct spill_buffer;

/* It may use `percent` of the budget. NULL when out of memory. */
struct spill_buffer *spill_buffer_create(const struct sort_budget *budget, int percent);
void spill_buffer_destroy(struct spill_buffer *scratch);

/* Where the next addition will lie. */
int64_t spill_buffer_size(const struct spill_buffer *scratch);

/* Returns where they lie. Additions whose sizes are multiples of 8 stay aligned. */
int64_t spill_buffer_add(struct spill_buffer *scratch, const void *bytes, size_t size_bytes);

/* These take what one addition put there, or a part of it. The pointer is valid until the next
 * call, and NULL after a failure. */
const void *spill_buffer_get(struct spill_buffer *scratch, int64_t offset, size_t size_bytes);
void spill_buffer_replace(struct spill_buffer *scratch, int64_t offset, const void *bytes,
                          size_t size_bytes);

/* The same for text or a record that carries its own size. */
int64_t spill_buffer_add_sized(struct spill_buffer *scratch, const void *bytes, size_t size_bytes);
const void *spill_buffer_get_sized(struct spill_buffer *scratch, int64_t offset,
                                   size_t *size_bytes);

void spill_buffer_add_event(struct spill_buffer *scratch, const struct event *event);

/* Reads the event at *offset and moves that on. False after a failure. */
bool spill_buffer_next_event(struct spill_buffer *scratch, int64_t *offset, struct event *event);

int spill_buffer_check(const struct spill_buffer *scratch, struct error *err);

#endif
