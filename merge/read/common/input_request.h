/* The inputs that a command is to read, and the options that choose among their contents. */
#ifndef MERGE_READ_COMMON_INPUT_REQUEST_H
#define MERGE_READ_COMMON_INPUT_REQUEST_H

#include "merge/selection.h"

struct input_request {
    char *const *paths;
    size_t count;
    int64_t attempt; /* UNKNOWN for the latest */
    struct selection selection;
    int64_t capture; /* the number of one capture, from 1; or 0 for all that was recorded */

    /* These apply only to other tools' traces. */
    int64_t run;            /* which run of several, from 1; or 0 if there must be only one */
    int64_t ranks_per_host; /* or 0 */
    const char *hosts;      /* comma-separated names, or the path of a file with names; or NULL */
    bool no_align;
};

#endif
