/* What is asked of the inputs, and the form of a reader of our own files. */
#ifndef MERGE_READ_COMMON_READER_H
#define MERGE_READ_COMMON_READER_H

#include "merge/selection.h"

struct input_request {
    char *const *paths;
    size_t count;
    int64_t attempt; /* UNKNOWN for the latest */
    struct selection selection;
    int64_t capture; /* from 1; 0 for all that was recorded */

    /* For other tools' traces. */
    int64_t run;            /* from 1; 0 if there must be only one */
    int64_t ranks_per_host; /* or 0 */
    const char *hosts;      /* names with commas between, or a file of them; or NULL */
    bool no_align;
};

#endif
