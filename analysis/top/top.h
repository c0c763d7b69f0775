/* Where the time goes: by kernel, operation, scope, source line or device. docs/top.md defines each
 * figure. */
#ifndef ANALYSIS_TOP_TOP_H
#define ANALYSIS_TOP_TOP_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

#define TOP_BY_NAMES "auto|kernel|op|scope|line|device"

enum top_by {
    TOP_BY_AUTO,
    TOP_BY_KERNEL,
    TOP_BY_OP,
    TOP_BY_SCOPE,
    TOP_BY_LINE,
    TOP_BY_DEVICE,
};

#define TOP_SORT_NAMES "auto|total|self|calls|min|max|mean|share|gpu|bytes|flops|spread|change|name"

enum top_sort {
    TOP_SORT_AUTO,
    TOP_SORT_TOTAL,
    TOP_SORT_SELF,
    TOP_SORT_CALLS,
    TOP_SORT_MIN,
    TOP_SORT_MAX,
    TOP_SORT_MEAN,
    TOP_SORT_SHARE,
    TOP_SORT_GPU,
    TOP_SORT_BYTES,
    TOP_SORT_FLOPS,
    TOP_SORT_SPREAD,
    TOP_SORT_CHANGE,
    TOP_SORT_NAME,
};

struct top_table;

/* All zeroes gives the defaults. */
struct top_request {
    int by;   /* enum top_by */
    int sort; /* enum top_sort */
    bool cpu, gpu;
    const char *match; /* a POSIX extended regular expression */
    int64_t min_ns, depth, limit;
    bool folded;         /* the table "stacks" in place of "top" */
    const char *against; /* for the command, which reads that run first */

    /* To compare, both runs get one table. The first only fills it, and the second answers. */
    struct top_table *shared;
    bool only_fills;
};

extern const struct analysis top_analysis;

/* Only sets the report's `flops`. */
extern const struct analysis flops_analysis;

void top_add_text(const struct json_value *answer, struct buffer *out);
void top_add_brief_text(const struct json_value *answer, struct buffer *out); /* in the report */
void top_add_folded(const struct json_value *answer, struct buffer *out);

#endif
