#include "analysis/memory.h"

static int create(const struct analysis_request *request, struct report *report,
                  const struct sort_budget *budget, void **state, struct error *err)
{
    (void)request, (void)report, (void)budget, (void)state, (void)err;
    return 0;
}

static void destroy(void *state)
{
    (void)state;
}

const struct question memory_question = {.create = create, .destroy = destroy};

void memory_add_text(const struct json_value *answer, struct buffer *out)
{
    (void)answer, (void)out;
}
