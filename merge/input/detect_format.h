/* Finds a file's format from its content, by asking the rows of merge/read/common/format.h. */
#ifndef MERGE_INPUT_DETECT_FORMAT_H
#define MERGE_INPUT_DETECT_FORMAT_H

#include "merge/read/common/format.h"

enum input_kind {
    INPUT_OTHER,    /* clearly no trace; in a folder it is skipped silently */
    INPUT_UNUSABLE, /* probably meant as a trace, but it cannot be read */
    INPUT_STORE,    /* a store or a spool */
    INPUT_TIMELINE, /* a timeline that we wrote */
    INPUT_FOREIGN,  /* another tool's trace */
};

/* Returns what kind of input the path is. For the first two kinds, `why` says what it seems to be
 * and what to do; for the others, *format is set unless `format` is NULL. */
enum input_kind detect_format(const char *path, const struct trace_format **format,
                              struct error *why);

/* Whether the file is named and begins like a Perfetto trace, whoever wrote it. */
bool detect_format_is_perfetto(const char *path);

#endif
