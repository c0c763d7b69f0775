/* Finds the files that the user's inputs stand for. */
#ifndef MERGE_INPUT_FIND_FILES_H
#define MERGE_INPUT_FIND_FILES_H

#include "merge/input/detect_format.h"

struct found_file {
    char *path;
    enum input_kind kind;
    const struct trace_format *format; /* NULL for the first two kinds */
    char *why;                         /* it cannot be used; or NULL */
};

/* An ARRAY, and more. All zeroes is empty. */
struct found_files {
    struct found_file *items;
    size_t count, capacity;
    ARRAY(char *) unread; /* a trace from each subfolder that was passed over */
    bool search_was_cut;  /* so there may be more */
};

void found_files_free(struct found_files *files);

/* Adds a file, or what a folder holds, in the order of the names. A timeline there gives way to
 * what it was made from. Its subfolders are read only if it has nothing itself. */
int found_files_add(struct found_files *files, const char *path, struct error *err);

/* One of `unread` that is not among the files either, or NULL. */
const char *found_files_unread(const struct found_files *files);

#endif
