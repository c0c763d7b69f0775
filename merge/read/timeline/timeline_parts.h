/* Makes one timeline of the files that were named: a whole one, or those of its ranks. */
#ifndef MERGE_READ_TIMELINE_TIMELINE_PARTS_H
#define MERGE_READ_TIMELINE_TIMELINE_PARTS_H

#include "merge/read/common/reader.h"

/* An ARRAY. All zeroes is empty. */
struct timeline_parts {
    struct timeline_part {
        char *path;
        int64_t rank;   /* -1 for a whole timeline */
        int64_t number; /* among its rank's files, from 1; or 0 if there can be no others */
    } * items;
    size_t count, capacity;
};

/* Passes over copies, and describes the run in `trace`. Ranks without a file are left out of it.
 * Free the parts even if this fails. */
int timeline_parts_open(const struct input_request *request, struct trace *trace,
                        struct timeline_parts *parts, struct error *err);
void timeline_parts_free(struct timeline_parts *parts);

#endif
