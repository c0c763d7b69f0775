#include "collector/commands.h"

static void add_text(const struct report *report, const struct json_value *answer,
                     struct buffer *out)
{
    (void)report;
    top_add_text(answer, out);
}

const struct command top_command = {
    command_answer, {&top_question}, .table = "top", .add_text = add_text};
