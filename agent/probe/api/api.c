#include "agent/probe/api/api.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

#include "agent/probe/capture.h"
#include "base/clock.h"
#include "base/model/step_name.h"
#include "include/clustertrace.h"

/* Half the name table of a ring of the default size, and enough for about 8,000 sets of shapes. */
#define ARGUMENTS_BYTES (1 << 20)

int clustertrace_probe_is_recording(void)
{
    return capture_is_on();
}

void clustertrace_probe_start(void)
{
    capture_start();
}

void clustertrace_probe_stop(void)
{
    clustertrace_probe_step_end();
    capture_stop();
}

void clustertrace_probe_reset(void)
{
    capture_reset();
}

static uint64_t begin(enum category category, const char *name, const struct fields *fields)
{
    if (!capture_may_be_on())
        return 0;
    return recorder_begin(category, &(struct label){.text = name}, clock_now_ns(), fields);
}

uint64_t api_begin_named(const char *name, struct fields *fields)
{
    name = name ? name : "";
    if (step_name_number(name) >= 0)
        api_steps_leave_to_program();
    bool ends_capture = capture_watches_ranges() && capture_enter_range(name, NULL, fields);

    return begin(CATEGORY_USER_ANNOTATION, name, fields) | (ends_capture ? ENDS_CAPTURE : 0);
}

uint64_t clustertrace_probe_begin(const char *name)
{
    struct fields fields;

    fields.present = 0;
    api_operator_expect_echo(name);
    return api_begin_named(name, &fields);
}

uint64_t clustertrace_probe_begin_async(const char *name)
{
    struct fields fields;

    fields_start(&fields, FIELD_ASYNC, 1);
    return api_begin_named(name, &fields);
}

uint64_t clustertrace_probe_begin_line(const char *line)
{
    return begin(CATEGORY_PYTHON_FUNCTION, line, NULL);
}

void clustertrace_probe_end(uint64_t range)
{
    recorder_end_now(range & ~ENDS_CAPTURE);
    if (range & ENDS_CAPTURE)
        capture_leave_range();
}

void clustertrace_probe_end_with_bytes(uint64_t range, int64_t bytes)
{
    struct fields fields;

    if (recorder_is_off())
        return;
    fields_start(&fields, FIELD_BYTES, bytes);
    recorder_end(range & ~ENDS_CAPTURE, clock_now_ns(), bytes < 0 ? NULL : &fields);
    if (range & ENDS_CAPTURE)
        capture_leave_range();
}

void clustertrace_probe_uncaught_exception(const char *text)
{
    recorder_exception(text);
}

void clustertrace_probe_mark(const char *name)
{
    if (capture_may_be_on())
        recorder_mark(CATEGORY_USER_ANNOTATION, &(struct label){.text = name ? name : ""},
                      clock_now_ns(), NULL);
}

struct label *api_intern_arguments(const char *members)
{
    static struct label_quota quota = {.limit_bytes = ARGUMENTS_BYTES};

    /* A value that is too long is left out, since a truncated one would not be valid JSON. */
    if (!*members || strlen(members) >= API_MAX_ARGUMENTS_BYTES)
        return NULL;
    struct label *label = label_intern(members, &quota);

    if (!label)
        NOTE_ONCE("some operators and modules lack their shapes or parameter counts: a process "
                  "keeps at most %d MiB of different ones",
                  ARGUMENTS_BYTES >> 20);
    return label;
}

uint64_t clustertrace_probe_begin_with(const char *name, const char *members)
{
    struct fields fields;

    if (!capture_may_be_on())
        return 0;
    fields.present = 0;
    recorder_set_name(&fields, FIELD_ARGS, api_intern_arguments(members));
    return begin(CATEGORY_USER_ANNOTATION, name, &fields);
}

void clustertrace_probe_on_collection(const wchar_t *phase, const void *details)
{
    /* Python collects garbage on one thread at a time. */
    static uint64_t range;

    (void)details;
    if (!wcscmp(phase, L"start")) {
        range = begin(CATEGORY_USER_ANNOTATION, "garbage collection", NULL);
    } else {
        clustertrace_probe_end(range);
        range = 0;
    }
}

int clustertrace_probe_set_rank(int rank, int size)
{
    struct job_place given = job_place();
    bool knows_better = given.rank < 0 || (given.size && size > given.size);

    if (knows_better)
        recorder_set_rank(rank, size);
    else
        recorder_set_rank(given.rank, given.size);
    return knows_better;
}

void clustertrace_probe_name_thread(const char *name)
{
    if (!recorder_is_off())
        recorder_name_thread((uint32_t)syscall(SYS_gettid), name);
}

void clustertrace_probe_note(const char *text)
{
    recorder_note("%s", text);
}

PROBE_EXPORT const struct clustertrace_calls clustertrace_calls_v1 = {
    .is_recording = clustertrace_probe_is_recording,
    .start = clustertrace_probe_start,
    .stop = clustertrace_probe_stop,
    .reset = clustertrace_probe_reset,
    .step = clustertrace_probe_step,
    .step_end = clustertrace_probe_step_end,
    .begin = clustertrace_probe_begin,
    .begin_async = clustertrace_probe_begin_async,
    .end = clustertrace_probe_end,
    .mark = clustertrace_probe_mark,
};
