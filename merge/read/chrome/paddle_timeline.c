/* The output of PaddlePaddle's older tools/timeline.py, which has all trainers in one file. Its
 * processes are named "LABEL:cpu:block:0", "LABEL:cuda_api", "LABEL:gpu:0" and "memory usage on
 * LABEL:...", with one label for each trainer. */
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

static bool detect_process(const char *name)
{
    return strstr(name, ":cpu:block:") || text_ends_with(name, ":cuda_api") ||
           text_after(name, "memory usage on ");
}

/* Finds or adds the trainer that a pid belongs to. The label "trainerN" gives it rank N. */
static size_t trainer_of(struct chrome *chrome, uint32_t pid)
{
    struct import *import = chrome->import;
    const char *name = chrome_process_name(chrome, pid),
               *rest = text_after(name, "memory usage on ");

    name = rest ? rest : name;
    size_t size = strcspn(name, ":"), digits = size;

    while (digits && json_scan_is_digit(name[digits - 1]))
        digits--;
    const char *number = name + digits;
    int64_t rank = text_after(name, "trainer") ? text_take_number(&number) : -1;
    uint32_t label = import_namef(import, "%.*s", (int)size, name);
    size_t at = import_process(import, label);

    import->processes.items[at].label = label;
    import->processes.items[at].rank = rank < JOB_MAX_RANKS ? rank : -1;
    return at;
}

static bool take_timeline_event(struct chrome *chrome, struct chrome_event *event)
{
    struct event *made = &event->event;

    event->process = trainer_of(chrome, event->pid);
    const char *pid_name = chrome_process_name(chrome, event->pid);
    int64_t device = text_number_after(pid_name, ":gpu:");
    int64_t bytes = json_number_or(json_member(event->entry->args, "mem_bytes"), -1);

    if (made->shape == SHAPE_COUNTER && *pid_name)
        made->name = import_namef(chrome->import, "%s", pid_name);
    if (made->shape != SHAPE_SLICE)
        return true;
    if (device < 0) {
        made->category =
            text_ends_with(pid_name, ":cuda_api") ? CATEGORY_CUDA_RUNTIME : CATEGORY_CPU_OP;
        return true;
    }
    made->category = bytes >= 0 ? CATEGORY_GPU_MEMCPY : CATEGORY_KERNEL;
    if (text_after(chrome_text(chrome, event->entry->name), "MEMSET"))
        made->category = CATEGORY_GPU_MEMSET;
    fields_set(&made->fields, FIELD_DEVICE, device);
    if (bytes >= 0)
        fields_set(&made->fields, FIELD_BYTES, bytes);
    return true;
}

static const struct chrome_dialect dialect = {
    .in_ns = true,
    .needs_names_first = true,
    .on_event = take_timeline_event,
};

const struct trace_format paddle_timeline_format = {
    .name = "PaddlePaddle timeline",
    .detect_process = detect_process,
    .dialect = &dialect,
};
