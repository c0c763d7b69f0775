/* Turns the NVTX ranges of PyTorch's profiler into operators. In its NVTX mode, it pushes texts
 * like
 *
 *     aten::mm, seq = 4, op_id = 17, sizes = [[8, 64], [64, 32]], input_op_ids = [(9,0), (0,-1)]
 *
 * Every text is different, so storing them whole would be wasteful. They are recorded as in
 * PyTorch's own traces: the operator's name, with its shapes as "Input Dims". */
#include <stdlib.h>

#include "agent/probe/api/api.h"
#include "agent/probe/capture.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"

#define MAX_NAME_BYTES 512
#define SHAPES_KEY "\"Input Dims\":"

atomic_bool api_operators_taken;

/* The hash of the range name that the profiler is expected to repeat, or 0. */
static PROBE_THREAD_LOCAL uint64_t echo;

/* The nesting level of the outermost open operator plus one, or 0. */
static PROBE_THREAD_LOCAL int outermost;

bool api_operators_are_possible(void)
{
    return HAVE_NVTX && recorder_wants("nvtx") && getenv("NVTX_INJECTION64_PATH");
}

void api_operator_pushed(int level)
{
    if (!outermost)
        outermost = level + 1;
}

void api_operator_popped(int level)
{
    if (outermost == level + 1)
        outermost = 0;
}

bool api_operator_is_open(void)
{
    return outermost;
}

void api_operator_expect_echo(const char *name)
{
    if (name && api_takes_operators())
        echo = hash_bytes(name, strlen(name));
}

/* The length of the nested list of numbers at the start of the text, or 0 if there is none. */
static size_t measure_list(const char *text)
{
    size_t limit = strspn(text, "[], 0123456789");
    int depth = 0;

    for (size_t i = 0; i < limit && *text == '['; i++) {
        depth += (text[i] == '[') - (text[i] == ']');
        if (!depth)
            return i + 1;
    }
    return 0;
}

static void describe_shapes(const char *details, struct fields *fields)
{
    const char *sizes = strstr(details, ", sizes = ");
    char members[API_MAX_ARGUMENTS_BYTES];

    if (!sizes)
        return;
    sizes += strlen(", sizes = ");
    size_t size = measure_list(sizes);

    if (size <= strlen("[]") || strlen(SHAPES_KEY) + size >= sizeof(members))
        return;
    *(char *)mempcpy(stpcpy(members, SHAPES_KEY), sizes, size) = '\0';
    recorder_set_name(fields, FIELD_ARGS, api_intern_arguments(members));
}

static const char *find_details(const char *text)
{
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        if (text_after(comma, ", seq = ") || text_after(comma, ", op_id = "))
            return comma;
    }
    return NULL;
}

bool api_operator_begin(const char *text, uint64_t *range)
{
    if (!api_takes_operators() || !text)
        return false;
    const char *details = find_details(text);
    if (!details)
        return false;

    size_t size = (size_t)(details - text);
    bool is_echo = echo && echo == hash_bytes(text, size);
    char name[MAX_NAME_BYTES];
    struct fields fields;

    echo = 0;
    *range = 0;
    /* Skip Gloo's operations: the hooks already record them, as transfers. */
    if (is_echo || text_after(text, "gloo:") || !capture_may_be_on())
        return true;
    text_copy(name, size < sizeof(name) ? size + 1 : sizeof(name), text);
    fields.present = 0;
    describe_shapes(details, &fields);
    *range =
        recorder_begin(CATEGORY_CPU_OP, &(struct label){.text = name}, clock_now_ns(), &fields);
    return true;
}
