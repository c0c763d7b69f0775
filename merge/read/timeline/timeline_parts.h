/* Joins the files of one timeline: either a single whole file, or one or more files for each
 * rank. */
#ifndef MERGE_READ_TIMELINE_TIMELINE_PARTS_H
#define MERGE_READ_TIMELINE_TIMELINE_PARTS_H

#include "merge/read/common/chrome_walk.h"

struct timeline_part {
    struct input_file file; /* its path is borrowed */
    int64_t rank;           /* -1 for a whole timeline */
    int64_t number;         /* among its rank's files, from 1; 0 if a rank has only one */
    struct damage damage;   /* for the reader */
};

typedef ARRAY(struct timeline_part) timeline_parts;

/* Sorts the files by rank, skips copies, and describes the run in `trace`. A rank without a file is
 * marked as left out. There must be at least one file. Free parts->items even if this fails. */
int timeline_parts_open(const struct input_file *files, size_t count, struct trace *trace,
                        timeline_parts *parts, struct error *err);

/* Fills in an empty trace, except for its tracks, from one file's header. Fails on JSON that
 * another tool wrote. */
int timeline_header_read(const struct input_file *file, struct trace *trace, struct error *err);

#endif
