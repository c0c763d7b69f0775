/* Reads what one of our timelines says about its run. */
#ifndef MERGE_READ_TIMELINE_TIMELINE_HEADER_H
#define MERGE_READ_TIMELINE_TIMELINE_HEADER_H

#include "merge/trace.h"

/* Fills in an empty trace, but for its tracks. Fails on JSON that another tool wrote. */
int timeline_header_read(const char *path, struct trace *trace, struct error *err);

#endif
