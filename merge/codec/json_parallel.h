/* Scans the objects of a long JSON array on worker threads, ahead of the parser. Each thread takes
 * one chunk of the text, and guesses where the first object in it begins. The parser asks for
 * objects by position, so a wrong guess is never used, and it scans for itself any object that was
 * not found. */
#ifndef MERGE_CODEC_JSON_PARALLEL_H
#define MERGE_CODEC_JSON_PARALLEL_H

#include "merge/codec/json_scan.h"

struct json_parallel;

/* Returns NULL if only one thread may be used, or when out of memory. */
struct json_parallel *json_parallel_create(int recorded_depth);
void json_parallel_destroy(struct json_parallel *parallel);

/* Returns the value that starts at `at`, as json_scan_value() would give it, or NULL if no thread
 * found one there. It is valid until the next call.
 *
 * Until json_parallel_stop(), `at` must only rise, and the padded text up to `end` must not
 * change. */
const struct json_value *json_parallel_find(struct json_parallel *parallel, const char *at,
                                            const char *end);

/* Waits until the threads no longer use the text. Accepts NULL. */
void json_parallel_stop(struct json_parallel *parallel);

#endif
