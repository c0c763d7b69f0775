/* Scans the objects of a long array on other threads, ahead of its reader. Each takes a stretch of
 * the text and guesses where the first object there begins. The reader asks by position, so a wrong
 * guess is never used, and scans for itself whatever was not found. */
#ifndef MERGE_CODEC_JSON_PARALLEL_H
#define MERGE_CODEC_JSON_PARALLEL_H

#include "merge/codec/json_scan.h"

struct json_parallel;

/* NULL if there is only one thread, or no memory. */
struct json_parallel *json_parallel_create(int recorded_depth);
void json_parallel_destroy(struct json_parallel *scouts);

/* The value that starts at `at`, as json_scan_value() gives it, or NULL. Positions must rise, and
 * the padded text up to `end` stay as it is, until json_parallel_recall(). Valid until the next
 * call. */
const struct json_value *json_parallel_find(struct json_parallel *scouts, const char *at,
                                            const char *end);

/* Takes NULL. */
void json_parallel_recall(struct json_parallel *scouts);

#endif
