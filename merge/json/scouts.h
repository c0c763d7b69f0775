/* Scans the objects of a long array on other threads, ahead of its reader. Each takes a stretch of
 * the text and guesses where the first object there begins. The reader asks by position, so a wrong
 * guess is never used, and scans for itself whatever was not found. */
#ifndef MERGE_JSON_SCOUTS_H
#define MERGE_JSON_SCOUTS_H

#include "merge/json/scan.h"

struct scouts;

/* NULL if there is only one thread, or no memory. */
struct scouts *scouts_create(int recorded_depth);
void scouts_destroy(struct scouts *scouts);

/* The value that starts at `at`, as scan_value() gives it, or NULL. Positions must rise, and the
 * padded text up to `end` stay as it is, until scouts_recall(). Valid until the next call. */
const struct json_value *scouts_find(struct scouts *scouts, const char *at, const char *end);

/* Takes NULL. */
void scouts_recall(struct scouts *scouts);

#endif
