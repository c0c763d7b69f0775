/* The answer of `top` for a terminal, and as folded stacks. */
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

/* The name comes last, since a kernel's can be of any length. */
static void add_columns(const struct json_value *answer, struct buffer *columns)
{
    const struct json_value *rows = json_member(answer, "top"), *by = json_member(answer, "by");
    bool is_flat = json_text_is(by, "kernel") || json_text_is(by, "device");

    if (json_member(json_first(rows), "change_ns")) {
        buffer_add_string(columns, "change=change_ns|by=change_share|total=total_ns|"
                                   "against=against_ns|calls|against=against_calls|");
    } else {
        buffer_printf(columns, "total=total_ns|share|%s%s", is_flat ? "" : "self=self_ns|",
                      json_text_is(json_member(answer, "time"), "cpu") ? "GPU=gpu_ns|" : "");
        buffer_add_string(columns, "calls|mean=mean_ns|min=min_ns|max=max_ns|bytes|FLOPs=flops|");
        if (spans_ranks(rows))
            buffer_add_string(columns,
                              "rank min=rank_min_ns|rank max=rank_max_ns|slowest=slowest_rank|");
    }
    buffer_add_string(columns, json_text_is(by, "scope") ? "scope=label" : "name");
}

void top_add_text(const struct json_value *answer, struct buffer *out)
{
    const struct json_value *time = json_member(answer, "time"), *by = json_member(answer, "by");
    const struct json_value *flops = json_member(answer, "flops");
    int64_t left_out = json_number_or(json_member(answer, "rows_left_out"), 0);
    struct buffer heading = {0}, columns = {0};

    buffer_add_string(&heading, json_text_is(time, "gpu")   ? "GPU time by "
                                : json_text_is(time, "cpu") ? "CPU time by "
                                                            : "Time by ");
    json_add_text(&heading, by);
    buffer_printf(&heading, ": %s",
                  text_duration((double)json_number_or(json_member(answer, "total_ns"), 0)).text);
    if (json_is(flops, JSON_NUMBER))
        buffer_printf(&heading, " and %s", text_flops(strtod(flops->text, NULL)).text);
    buffer_add_string(&heading, " in all");
    add_columns(answer, &columns);
    columns_add_text(out, answer, "top", buffer_string(&heading), buffer_string(&columns),
                     SIZE_MAX);
    if (left_out)
        buffer_printf(out, "  and %lld more; raise --limit to see them\n", (long long)left_out);
    else if (!json_first(json_member(answer, "top")) && !json_first(json_member(answer, "lacks")))
        buffer_add_string(out, "No row passes the filters.\n");
    out->failed |= heading.failed || columns.failed;
    buffer_free(&heading);
    buffer_free(&columns);
}

void top_add_brief_text(const struct json_value *answer, struct buffer *out)
{
    struct buffer columns = {0};

    add_columns(answer, &columns);
    columns_add_text(out, answer, "top", "Top kernels or operations", buffer_string(&columns),
                     SIZE_MAX);
    out->failed |= columns.failed;
    buffer_free(&columns);
}

void top_add_folded(const struct json_value *answer, struct buffer *out)
{
    const struct json_value *stacks = json_member(answer, "stacks");
    struct buffer text = {0};

    JSON_EACH (row, stacks) {
        text.size = 0;
        json_add_text(&text, json_member(row, "stack"));
        text_add_printable(out, buffer_string(&text));
        buffer_printf(out, " %lld\n", (long long)json_number_or(json_member(row, "self_ns"), 0));
    }
    out->failed |= text.failed;
    buffer_free(&text);
}
