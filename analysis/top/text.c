/* Prints the result of `top` for a terminal, and as folded stacks for flame graphs. */
#include <stdlib.h>

#include "analysis/render/columns.h"
#include "analysis/top/top.h"
#include "base/text.h"

static bool spans_ranks(const struct json_value *rows)
{
    JSON_EACH (row, rows) {
        if (json_number_or(json_member(row, "ranks"), 0) > 1)
            return true;
    }
    return false;
}

/* Lists the columns for columns_add_text(). The name comes last, since a kernel's can be very
 * long. */
static void add_columns(const struct json_value *result, struct buffer *columns)
{
    const struct json_value *rows = json_member(result, "top"), *by = json_member(result, "by");
    bool is_flat = json_text_is(by, "kernel") || json_text_is(by, "device");

    if (json_member(json_first(rows), "change_ns")) {
        buffer_add_string(columns, "change=change_ns|by=change_share|total=total_ns|"
                                   "against=against_ns|calls|against=against_calls|");
    } else {
        buffer_printf(columns, "total=total_ns|share|%s%s", is_flat ? "" : "self=self_ns|",
                      json_text_is(json_member(result, "time"), "cpu") ? "GPU=gpu_ns|" : "");
        buffer_add_string(columns, "calls|mean=mean_ns|min=min_ns|max=max_ns|bytes|FLOPs=flops|");
        if (spans_ranks(rows))
            buffer_add_string(columns,
                              "rank min=rank_min_ns|rank max=rank_max_ns|slowest=slowest_rank|");
    }
    buffer_add_string(columns, json_text_is(by, "scope") ? "scope=label" : "name");
}

void top_add_text(const struct json_value *result, struct buffer *out)
{
    const struct json_value *time = json_member(result, "time"), *by = json_member(result, "by");
    const struct json_value *flops = json_member(result, "flops");
    int64_t left_out = json_number_or(json_member(result, "rows_left_out"), 0);
    struct buffer heading = {0}, columns = {0};

    if (json_text_is(time, "gpu"))
        buffer_add_string(&heading, "GPU time by ");
    else
        buffer_add_string(&heading, json_text_is(time, "cpu") ? "CPU time by " : "Time by ");
    json_add_text(&heading, by);
    buffer_printf(&heading, ": %s",
                  text_duration((double)json_number_or(json_member(result, "total_ns"), 0)).text);
    if (json_is(flops, JSON_NUMBER))
        buffer_printf(&heading, " and %s", text_flops(strtod(flops->text, NULL)).text);
    buffer_add_string(&heading, " in all");
    add_columns(result, &columns);
    columns_add_text(out, result, "top", buffer_string(&heading), buffer_string(&columns),
                     SIZE_MAX);
    if (left_out)
        buffer_printf(out, "  and %lld more; raise --limit to see them\n", (long long)left_out);
    else if (!json_first(json_member(result, "top")) && !json_first(json_member(result, "lacks")))
        buffer_add_string(out, "No row passes the filters.\n");
    out->failed |= heading.failed || columns.failed;
    buffer_free(&heading);
    buffer_free(&columns);
}

void top_add_brief_text(const struct json_value *result, struct buffer *out)
{
    struct buffer columns = {0};

    add_columns(result, &columns);
    columns_add_text(out, result, "top", "Top kernels or operations", buffer_string(&columns),
                     SIZE_MAX);
    out->failed |= columns.failed;
    buffer_free(&columns);
}

void top_add_folded(const struct json_value *result, struct buffer *out)
{
    const struct json_value *stacks = json_member(result, "stacks");

    JSON_EACH (row, stacks) {
        columns_add_member(out, row, "stack");
        buffer_printf(out, " %lld\n", (long long)json_number_or(json_member(row, "self_ns"), 0));
    }
}
