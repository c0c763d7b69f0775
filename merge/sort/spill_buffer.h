/* An append-only store of bytes for the length of one command. They stay in memory up to a limit,
 * and then go to an unnamed temporary file. It keeps its first failure, so that the user need call
 * spill_buffer_check() only once. Not thread-safe, even for reading. */
#ifndef MERGE_SORT_SPILL_BUFFER_H
#define MERGE_SORT_SPILL_BUFFER_H

#include "merge/sort/sorter.h"

struct spill_buffer;

/* The buffer may use `percent` of the budget. Returns NULL when out of memory. */
struct spill_buffer *spill_buffer_create(const struct sort_budget *budget, int percent);
void spill_buffer_destroy(struct spill_buffer *spill);

/* Returns the offset that the next addition will have. */
int64_t spill_buffer_size(const struct spill_buffer *spill);

/* Appends bytes, and returns their offset. They stay aligned as long as all sizes are multiples of
 * 8. */
int64_t spill_buffer_add(struct spill_buffer *spill, const void *bytes, size_t size_bytes);

/* These read and overwrite all or part of one addition, and must not span two. The pointer is valid
 * until the next call, and is NULL after a failure. */
const void *spill_buffer_get(struct spill_buffer *spill, int64_t offset, size_t size_bytes);
void spill_buffer_replace(struct spill_buffer *spill, int64_t offset, const void *bytes,
                          size_t size_bytes);

/* The same, but the size is stored with the bytes. */
int64_t spill_buffer_add_sized(struct spill_buffer *spill, const void *bytes, size_t size_bytes);
const void *spill_buffer_get_sized(struct spill_buffer *spill, int64_t offset, size_t *size_bytes);

void spill_buffer_add_event(struct spill_buffer *spill, const struct event *event);

/* Reads the event at *offset, and advances that past it. Returns false after a failure. */
bool spill_buffer_next_event(struct spill_buffer *spill, int64_t *offset, struct event *event);

int spill_buffer_check(const struct spill_buffer *spill, struct error *err);

#endif
