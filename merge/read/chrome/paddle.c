/* PaddlePaddle, as paddle.profiler exports it and as the older tools/timeline.py does. */
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

static int category_for(const char *name)
{
    static const struct {
        const char *name;
        enum category category;
    } ours[] = {
        {"Kernel", CATEGORY_KERNEL},     {"Memcpy", CATEGORY_GPU_MEMCPY},
        {"Memset", CATEGORY_GPU_MEMSET}, {"CudaRuntime", CATEGORY_CUDA_RUNTIME},
        {"Operator", CATEGORY_CPU_OP},   {"ProfileStep", CATEGORY_USER_ANNOTATION},
    };

    for (size_t i = 0; i < ARRAY_LEN(ours); i++) {
        if (!strcmp(ours[i].name, name))
            return (int)ours[i].category;
    }
    return -1;
}

/* A span's name ends in its length, such as "[35.125 us]". */
static uint32_t without_length(struct chrome *chrome, const struct chrome_event *event)
{
    const char *name = chrome_text(chrome, event->entry->name), *bracket = strrchr(name, '[');
    const char *unit = bracket ? bracket + 1 + strspn(bracket + 1, "0123456789.") : "";

    if (!bracket || unit == bracket + 1 || *unit != ' ' || strlen(unit) > 4 ||
        !text_ends_with(unit, "s]"))
        return event->event.name;
    return string_table_add(&chrome->import->trace->names, name, (size_t)(bracket - name));
}

static bool take_profiler_event(struct chrome *chrome, struct chrome_event *event)
{
    int64_t correlation = json_number_or(json_member(event->entry->args, "correlation id"), -1);

    if (event->event.shape == SHAPE_SLICE)
        event->event.name = without_length(chrome, event);
    if (correlation >= 0)
        fields_set(&event->event.fields, FIELD_CORRELATION, correlation);
    if (event->event.category == CATEGORY_CPU_OP)
        chrome->import->workers.items[event->worker].pid = json_number_or(event->entry->pid, 0);
    return !chrome_is_launch_flow(event);
}

const struct chrome_dialect chrome_paddle_profiler = {
    .name = "PaddlePaddle",
    .category = category_for,
    .on_event = take_profiler_event,
};

/* Processes are "LABEL:cpu:block:0", "LABEL:cuda_api", "LABEL:gpu:0" and "memory usage on LABEL:…",
 * with a label for each trainer. */
static size_t trainer_of(struct chrome *chrome, uint32_t process)
{
    struct import *import = chrome->import;
    const char *name = chrome_process_name(chrome, process),
               *rest = text_after(name, "memory usage on ");

    name = rest ? rest : name;
    size_t size = strcspn(name, ":"), digits = size;

    while (digits && json_scan_is_digit(name[digits - 1]))
        digits--;
    const char *number = name + digits;
    int64_t rank = text_after(name, "trainer") ? text_take_number(&number) : -1;
    uint32_t label = import_namef(import, "%.*s", (int)size, name);
    size_t at = import_worker(import, label);

    import->workers.items[at].label = label;
    import->workers.items[at].rank = rank < JOB_MAX_RANKS ? rank : -1;
    return at;
}

static bool take_timeline_event(struct chrome *chrome, struct chrome_event *event)
{
    struct event *made = &event->event;

    event->worker = trainer_of(chrome, event->process);
    const char *process = chrome_process_name(chrome, event->process);
    int64_t device = text_number_after(process, ":gpu:");
    int64_t bytes = json_number_or(json_member(event->entry->args, "mem_bytes"), -1);

    if (made->shape == SHAPE_COUNTER && *process)
        made->name = import_namef(chrome->import, "%s", process);
    if (made->shape != SHAPE_SLICE)
        return true;
    if (device < 0) {
        made->category =
            text_ends_with(process, ":cuda_api") ? CATEGORY_CUDA_RUNTIME : CATEGORY_CPU_OP;
        return true;
    }
    made->category = text_after(chrome_text(chrome, event->entry->name), "MEMSET")
                         ? CATEGORY_GPU_MEMSET
                     : bytes >= 0 ? CATEGORY_GPU_MEMCPY
                                  : CATEGORY_KERNEL;
    fields_set(&made->fields, FIELD_DEVICE, device);
    if (bytes >= 0)
        fields_set(&made->fields, FIELD_BYTES, bytes);
    return true;
}

const struct chrome_dialect chrome_paddle_timeline = {
    .name = "PaddlePaddle timeline",
    .in_ns = true,
    .on_survey = chrome_survey_names,
    .on_event = take_timeline_event,
};
