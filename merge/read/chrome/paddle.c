/* The Chrome JSON that PaddlePaddle's paddle.profiler exports. Each file is one rank. */
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

static const struct chrome_category categories[] = {{"Kernel", CATEGORY_KERNEL},
                                                    {"Memcpy", CATEGORY_GPU_MEMCPY},
                                                    {"Memset", CATEGORY_GPU_MEMSET},
                                                    {"CudaRuntime", CATEGORY_CUDA_RUNTIME},
                                                    {"Operator", CATEGORY_CPU_OP},
                                                    {"ProfileStep", CATEGORY_USER_ANNOTATION},
                                                    {0}};

static bool detect_key(const char *key, int value_start)
{
    return (!strcmp(key, "schemaVersion") && value_start == '"') || !strcmp(key, "span_indx") ||
           !strcmp(key, "ExtraInfo");
}

static bool detect_event(const struct chrome_entry *entry, const char *name)
{
    return json_member(entry->args, "start_time") && json_member(entry->args, "end_time") &&
           text_ends_with(name, "]");
}

/* Returns the event's name without the duration that ends it, such as "[35.125 us]". */
static uint32_t without_length(struct chrome *chrome, const struct chrome_event *event)
{
    const char *name = chrome_text(chrome, event->entry->name), *bracket = strrchr(name, '[');
    const char *unit = bracket ? bracket + 1 + strspn(bracket + 1, "0123456789.") : "";

    if (!bracket || unit == bracket + 1 || *unit != ' ' || strlen(unit) > 4 ||
        !text_ends_with(unit, "s]"))
        return event->event.name;
    return string_table_add(&chrome->trace->names, name, (size_t)(bracket - name));
}

static bool take_profiler_event(struct chrome *chrome, struct chrome_event *event)
{
    int64_t correlation = json_number_or(json_member(event->entry->args, "correlation id"), -1);

    if (event->event.shape == SHAPE_SLICE)
        event->event.name = without_length(chrome, event);
    if (correlation >= 0)
        fields_set(&event->event.fields, FIELD_CORRELATION, correlation);
    if (event->event.category == CATEGORY_CPU_OP)
        chrome->import->processes.items[event->process].pid = json_number_or(event->entry->pid, 0);
    return !chrome_is_launch_flow(event);
}

const struct trace_format paddle_format = {
    .name = "PaddlePaddle",
    .detect_key = detect_key,
    .detect_event = detect_event,
    .dialect =
        &(const struct chrome_dialect){.categories = categories, .on_event = take_profiler_event},
};
