/* Tells what a file is by its content. */
#ifndef MERGE_INPUT_DETECT_FORMAT_H
#define MERGE_INPUT_DETECT_FORMAT_H

#include "merge/read/chrome/chrome.h"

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
bool detect_format_is_perfetto(const char *path);

#endif
