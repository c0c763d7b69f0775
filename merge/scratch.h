/* Bytes that are put aside for later in one run: in memory up to a limit, and from then on in a
 * temporary file that has no name. The first failure is kept, so that a user checks once. */
#ifndef MERGE_SCRATCH_H
#define MERGE_SCRATCH_H

#include "merge/sorter.h"

struct scratch;

/* It may use `percent` of the budget. NULL when out of memory. */
struct scratch *scratch_create(const struct sort_budget *budget, int percent);
void scratch_destroy(struct scratch *scratch);

/* Where the next addition will lie. */
int64_t scratch_size(const struct scratch *scratch);

/* Returns where they lie. Additions whose sizes are multiples of 8 stay aligned. */
int64_t scratch_add(struct scratch *scratch, const void *bytes, size_t size_bytes);

/* These take what one addition put there, or a part of it. The pointer is valid until the next
 * call, and NULL after a failure. */
const void *scratch_get(struct scratch *scratch, int64_t offset, size_t size_bytes);
void scratch_replace(struct scratch *scratch, int64_t offset, const void *bytes, size_t size_bytes);

/* The same for text or a record that carries its own size. */
int64_t scratch_add_sized(struct scratch *scratch, const void *bytes, size_t size_bytes);
const void *scratch_get_sized(struct scratch *scratch, int64_t offset, size_t *size_bytes);

void scratch_add_event(struct scratch *scratch, const struct event *event);

/* Reads the event at *offset and moves that on. False after a failure. */
bool scratch_next_event(struct scratch *scratch, int64_t *offset, struct event *event);

int scratch_check(const struct scratch *scratch, struct error *err);

#endif
