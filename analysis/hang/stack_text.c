#include "analysis/hang/stack_text.h"

#include <stdlib.h>

#include "analysis/render/columns.h"
#include "analysis/report/rank_list.h"
#include "base/text.h"

#define MAX_CULPRIT_STACKS 16
#define MAX_OTHER_STACKS 4

struct stack_group {
    const struct json_value *stack;
    struct rank_list ranks;
};

static void add_frames(const struct json_value *stack, struct buffer *out)
{
    struct buffer text = {0};

    json_add_text(&text, stack);
    buffer_string(&text);
    for (char *rest = text.failed ? NULL : text.data; rest;) {
        buffer_add_string(out, "  ");
        text_add_printable(out, strsep(&rest, "\n"));
        buffer_add_char(out, '\n');
    }
    buffer_free(&text);
}

static bool is_culprit(const struct json_value *answer, int rank)
{
    JSON_EACH (culprit, json_member(answer, "culprit_ranks")) {
        if (json_number_or(culprit, -1) == rank)
            return true;
    }
    return false;
}

static bool are_equal(const struct json_value *a, const struct json_value *b)
{
    return a->size == b->size && !memcmp(a->text, b->text, a->size);
}

/* Prints up to `limit` different stacks of the culprits, or of the other ranks. Returns whether
 * there are more. */
static bool add_ranks(const struct json_value *answer, bool culprits, size_t limit,
                      struct buffer *out)
{
    struct stack_group groups[MAX_CULPRIT_STACKS] = {0};
    bool has_more = false;

    JSON_EACH (row, json_member(answer, "activity")) {
        const struct json_value *stack = json_member(row, "stack");
        int rank = (int)json_number_or(json_member(row, "rank"), 0);
        size_t at = 0;

        if (!json_is(stack, JSON_STRING) || is_culprit(answer, rank) != culprits)
            continue;
        while (at < limit && groups[at].stack && !are_equal(groups[at].stack, stack))
            at++;
        has_more |= at == limit;
        if (at == limit)
            continue;
        groups[at].stack = stack;
        out->failed |= !ARRAY_PUSH(groups[at].ranks, rank);
    }
    for (size_t i = 0; i < limit && groups[i].stack; i++) {
        buffer_add_string(out, "\nPython stack of ");
        rank_list_add_text(out, &groups[i].ranks);
        buffer_add_string(out, " (innermost first)\n");
        add_frames(groups[i].stack, out);
        free(groups[i].ranks.items);
    }
    return has_more;
}

static bool add_other_threads(const struct json_value *answer, struct buffer *out)
{
    size_t count = 0;

    JSON_EACH (row, json_member(answer, "other_threads")) {
        if (count++ == MAX_OTHER_STACKS)
            return true;
        buffer_add_string(out, "\nAnother thread of rank ");
        columns_add_member(out, row, "rank");
        buffer_add_string(out, " (");
        columns_add_member(out, row, "track");
        buffer_add_string(out, ")\n");
        add_frames(json_member(row, "stack"), out);
    }
    return false;
}

void hang_add_stack_text(const struct json_value *answer, struct buffer *out)
{
    bool has_more = add_ranks(answer, true, MAX_CULPRIT_STACKS, out);

    has_more |= add_other_threads(answer, out);
    has_more |= add_ranks(answer, false, MAX_OTHER_STACKS, out);
    if (has_more)
        buffer_add_string(out, "\nThere are more stacks, which --format json lists.\n");
}
