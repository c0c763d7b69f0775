/* The `top` analysis: where the time goes, by kernel, operation, scope, source line or device.
 *
 * top.c collects the events, aggregate.h works out their nesting, sums.h holds the totals, and
 * tables.h sorts, filters and writes them. */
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
    int by;            /* enum top_by */
    int sort;          /* enum top_sort */
    bool cpu, gpu;     /* count only the CPU's time, or only the GPU's */
    const char *match; /* a POSIX extended regular expression */
    int64_t min_ns, depth, limit;
    bool folded;         /* write the table "stacks", for flame graphs, instead of "top" */
    const char *against; /* the run to compare with, which the command analyses first */

    /* To compare two runs, analyse both with the same table. The first has only_fills set, and
     * writes no result. The caller owns the table. */
    struct top_table *shared;
    bool only_fills;
};

/* Its options are a struct top_request. */
extern const struct analysis top_analysis;

/* These append the result as text: the full table, the report's short one, and folded stacks. */
void top_add_text(const struct json_value *result, struct buffer *out);
void top_add_brief_text(const struct json_value *result, struct buffer *out);
void top_add_folded(const struct json_value *result, struct buffer *out);

#endif
