/* How much memory each device held over time, and what held it at the peak. docs/memory.md defines
 * each figure. */
#ifndef ANALYSIS_MEMORY_MEMORY_H
#define ANALYSIS_MEMORY_MEMORY_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

/* All zeroes gives the defaults. */
struct memory_request {
    int64_t limit; /* of each device's holders */
};

extern const struct analysis memory_analysis;

void memory_add_text(const struct json_value *answer, struct buffer *out);

#endif
