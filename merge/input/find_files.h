/* Expands the paths that the user gave into a list of files, each with its format. */
#ifndef MERGE_INPUT_FIND_FILES_H
#define MERGE_INPUT_FIND_FILES_H

#include "merge/input/detect_format.h"

struct found_file {
    char *path;
    enum input_kind kind;
    const struct trace_format *format; /* NULL for the first two kinds */
    char *why;                         /* why it cannot be used, or NULL */
};

/* A growing array that works with the ARRAY macros. All zeroes is empty. */
struct found_files {
    struct found_file *items;
    size_t count, capacity;
    struct string_table unread; /* one trace from each subfolder that was not read */
    bool search_was_cut;        /* the search for those hit its limit, so there may be more */
};

void found_files_free(struct found_files *files);

/* Adds a file, or the inputs in a folder, sorted by name. A folder's timelines are skipped if it
 * also holds the stores or traces that they were made from. Its subfolders are read only if it has
 * no such input itself. A file that cannot be used is added with the reason, and is no failure. */
int found_files_add(struct found_files *files, const char *path, struct error *err);

/* Returns a trace in a skipped subfolder that the user did not name separately either, or NULL. */
const char *found_files_unread(const struct found_files *files);

#endif
