/* Formats the JSON result of the hang analysis for a terminal. In the tables, consecutive ranks
 * that are in the same state share a row. */
#include <stdlib.h>

#include "analysis/hang/hang.h"
#include "analysis/hang/stack_text.h"
#include "analysis/render/columns.h"
#include "analysis/render/table.h"
#include "analysis/report/rank_list.h"
#include "base/text.h"

#define MAX_HANGS 8
#define MAX_ROWS 48
#define MAX_CELL_BYTES 60

struct hang_table {
    const char *key, *heading, *titles, *alignments;
    /* JSON keys; the ranks of one row may differ in their times. */
    const char *columns[TABLE_MAX_COLUMNS];
};

static const struct hang_table activity = {
    "activity",
    "What each rank is doing",
    "ranks|state|inside|for|range|last finished|ago",
    "lllrllr",
    {"rank", "state", "inside", "inside_ns", "range", "last", "last_ago_ns"},
};

static const struct hang_table communicators = {
    "communicators",
    "The last sequence number that each rank has reached",
    "group|library|counting|ranks|enqueued|started|finished",
    "llllrrr",
    {"group", "library", "op", "rank", "enqueued", "started", "finished"},
};

static bool are_alike(const struct hang_table *layout, const struct json_value *row,
                      const struct json_value *other)
{
    for (const char *const *key = layout->columns; *key; key++) {
        const struct json_value *a = json_member(row, *key), *b = json_member(other, *key);

        if (strcmp(*key, "rank") != 0 && !text_ends_with(*key, "_ns") &&
            (a->size != b->size || memcmp(a->text, b->text, a->size) != 0))
            return false;
    }
    return true;
}

static void add_cell(struct text_table *table, const char *key, const struct json_value *value,
                     const char *ranks)
{
    struct buffer text = {0};

    json_add_text(&text, value);
    if (!strcmp(key, "rank"))
        table_add(table, "%.*s%s", MAX_CELL_BYTES, ranks,
                  strlen(ranks) > MAX_CELL_BYTES ? "..." : "");
    else if (json_is(value, JSON_NULL))
        table_add(table, "-");
    else if (text_ends_with(key, "_ns"))
        table_add(table, "%s", text_duration((double)json_number_or(value, 0)).text);
    else
        table_add(table, "%.*s", strcmp(key, "group") ? MAX_CELL_BYTES : 8, buffer_string(&text));
    buffer_free(&text);
}

/* Adds one line for `row` and the like rows that follow it. Returns the first row that differs, or
 * NULL. */
static const struct json_value *add_run(struct text_table *table, const struct hang_table *layout,
                                        const struct json_value *rows, const struct json_value *row)
{
    const struct json_value *next = row;
    ARRAY(int) ranks = {0};
    struct buffer ranges = {0};

    for (; next && are_alike(layout, row, next); next = json_after(rows, next))
        table->cells.failed |=
            !ARRAY_PUSH(ranks, (int)json_number_or(json_member(next, "rank"), 0));
    text_add_ranges(&ranges, ranks.items, ranks.count);
    for (const char *const *key = layout->columns; *key; key++)
        add_cell(table, *key, json_member(row, *key), buffer_string(&ranges));
    buffer_free(&ranges);
    free(ranks.items);
    return next;
}

static void add_table(const struct hang_table *layout, const struct json_value *answer,
                      struct buffer *out)
{
    const struct json_value *rows = json_member(answer, layout->key), *row = json_first(rows);
    struct text_table table = {.alignments = layout->alignments};

    if (!row)
        return;
    table_add_titles(&table, layout->titles);
    for (int count = 0; row && count < MAX_ROWS; count++)
        row = add_run(&table, layout, rows, row);
    buffer_printf(out, "\n%s\n", layout->heading);
    table_finish(&table, out);
    if (row)
        buffer_add_string(out, "  and more, which --format json lists\n");
}

/* Prints the first MAX_HANGS hangs, and returns how many there are in all. */
static size_t add_hangs(const struct json_value *answer, struct buffer *out)
{
    size_t count = 0;

    JSON_EACH (row, json_member(answer, "hangs")) {
        bool is_root_cause = json_number_or(json_member(row, "first_cause"), -1) == (int64_t)count;

        if (count++ >= MAX_HANGS)
            continue;
        if (!is_root_cause)
            buffer_add_string(out, "  then (");
        else if (json_is(json_member(row, "may_have_ended"), JSON_TRUE))
            buffer_add_string(out, "Possible hang (");
        else
            buffer_add_string(out, "Hang (");
        columns_add_member(out, row, "cause");
        buffer_add_string(out, "): ");
        columns_add_member(out, row, "detail");
        buffer_add_char(out, '\n');
    }
    if (count > MAX_HANGS)
        buffer_printf(out, "  and %zu more, which --format json lists\n", count - MAX_HANGS);
    return count;
}

/* Prints a sentence that names the ranks under `key`. Returns false if there are none. */
static bool add_ranks_line(const struct json_value *answer, const char *key, const char *before,
                           const char *after, struct buffer *out)
{
    struct rank_list ranks = {0};

    JSON_EACH (rank, json_member(answer, key))
        out->failed |= !ARRAY_PUSH(ranks, (int)json_number_or(rank, 0));
    if (!ranks.count)
        return false;
    buffer_add_string(out, before);
    rank_list_add_text(out, &ranks);
    buffer_printf(out, "%s\n", after);
    free(ranks.items);
    return true;
}

/* Prints the hangs, or else why a hang cannot be ruled out. Returns false, having printed nothing,
 * if the trace shows no sign of one. */
static bool add_verdict(const struct json_value *answer, struct buffer *out)
{
    return add_hangs(answer, out) ||
           add_ranks_line(answer, "stuck_gpu_ranks", "Possible hang: GPU work has not ended on ",
                          ", as far as the trace shows: a forced flush found it unfinished, and "
                          "hides any later end. The trace does not show the cause. If a CUDA graph "
                          "contains NCCL operations, record with CLUSTERTRACE_NCCL_TIMING=1.",
                          out) ||
           add_ranks_line(answer, "unconfirmed_ranks",
                          "Cannot tell: the trace does not show whether the last NCCL operations "
                          "or graph replays ended on ",
                          ", so a hang looks like an idle job. Trace CUDA and run 'collector hang' "
                          "before the job is killed, or record with CLUSTERTRACE_NCCL_TIMING=1.",
                          out);
}

void hang_add_brief_text(const struct json_value *answer, struct buffer *out)
{
    if (add_verdict(answer, out))
        buffer_add_string(out, "'collector hang' shows what each rank is doing.\n\n");
}

void hang_add_text(const struct json_value *answer, struct buffer *out)
{
    const struct json_value *failure = json_member(answer, "first_failure");
    bool has_failed = json_is(failure, JSON_OBJECT), may_hang = add_verdict(answer, out);
    int64_t after_ns = json_number_or(json_member(answer, "hang_after_ns"), 0);

    if (!may_hang && has_failed)
        buffer_add_string(out, "No hang, but the job failed. ");
    else if (!may_hang)
        buffer_printf(
            out, "No hang: at the end of the trace, no call had been stuck for %s or longer.\n",
            text_duration((double)after_ns).text);
    if (has_failed) {
        buffer_add_string(out, "First failure: ");
        columns_add_member(out, failure, "detail");
        buffer_add_string(out, ".\n");
    }
    if (!may_hang)
        add_ranks_line(answer, "idle_timed_ranks",
                       "But the trace cannot show a wait in ncclCommDestroy, which channel timing "
                       "can cause. If that is what blocks ",
                       ", run without CLUSTERTRACE_NCCL_TIMING.", out);
    add_table(&activity, answer, out);
    add_table(&communicators, answer, out);
    hang_add_stack_text(answer, out);
}
