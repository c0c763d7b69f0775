/* Which operations are stuck at the end of a trace, who waits in them, and for whom.
 * docs/hangs.md defines each cause. */
#ifndef ANALYSIS_HANG_HANG_H
#define ANALYSIS_HANG_HANG_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

/* All zeroes gives the defaults. */
struct hang_request {
    int64_t after_ns; /* a call hangs after this long without progress */
};

extern const struct analysis hang_analysis;

/* For the top of a report: the hangs, or nothing if there are none. */
void hang_add_brief_text(const struct json_value *answer, struct buffer *out);

/* The same, with what each rank does and the communicators' numbers. */
void hang_add_text(const struct json_value *answer, struct buffer *out);

#endif
