/* Makes slices of the beginnings and ends that a Chrome trace lists apart, in whatever order. */
#ifndef MERGE_READ_CHROME_CHROME_RANGES_H
#define MERGE_READ_CHROME_CHROME_RANGES_H

#include "merge/read/chrome/chrome.h"

/* Takes an event of SHAPE_OPEN, SHAPE_CLOSE or SHAPE_MARK. `scope` is 0 for those that nest on
 * their thread, and else what the parts of an asynchronous range share. */
int chrome_ranges_add(struct chrome *chrome, const struct event *event, uint64_t scope,
                      int64_t offset, struct error *err);

/* Imports them all. */
int chrome_ranges_finish(struct chrome *chrome, struct error *err);

void chrome_ranges_destroy(struct chrome_ranges *ranges);

#endif
