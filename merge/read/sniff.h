/* Tells what a file is by its content. */
#ifndef MERGE_READ_SNIFF_H
#define MERGE_READ_SNIFF_H

#include "merge/read/chrome.h"

enum input_kind {
    INPUT_OTHER,    /* plainly no trace, which a folder may well hold */
    INPUT_UNUSABLE, /* it may have been meant as one */
    INPUT_STORE,
    INPUT_TIMELINE,
    INPUT_CHROME,
    INPUT_DATABASE,
};

/* Sets *dialect for INPUT_CHROME. For the first two kinds, `why` says what it seems to be and what
 * to do. */
enum input_kind sniff(const char *path, const struct chrome_dialect **dialect, struct error *why);

/* Whether it is named and begins like a trace in Perfetto's format, whoever wrote it. */
bool sniff_is_perfetto(const char *path);

#endif
