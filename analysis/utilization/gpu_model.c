#include "analysis/utilization/gpu_model.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/model/settings.h"
#include "base/text.h"
#include "merge/codec/json_scan.h"

/* Deep enough for the members of header.deviceProperties[]. */
#define SOURCE_DEPTH 5

#define MAX_LISTED 256

static void add_name(struct gpu_model *model, const char *name)
{
    if (!*name || !strncmp(model->name, name, sizeof(model->name) - 1))
        return;
    if (!*model->name) {
        text_copy(model->name, sizeof(model->name), name);
        model->peaks = gpu_peaks_find(name);
    } else if (gpu_peaks_find(name) != model->peaks) {
        model->is_mixed = true;
        model->peaks = NULL;
    }
}

void gpu_model_add_sample(struct gpu_model *model, const struct trace *trace,
                          const struct event *event)
{
    const char *name = text_after(trace_name(trace, event->name), SETTING_GPU_MODEL " is ");

    if (name)
        add_name(model, name);
}

/* Appends a device's ordinal and name to the trace's `gpus`, unless `seen` has them. */
static void list_device(struct trace *trace, const struct json_value *device, struct map *seen)
{
    const struct json_value *name = json_member(device, "name");
    int64_t ordinal = json_number_or(json_member(device, "id"), -1);

    if (!json_is(name, JSON_STRING) || seen->count == MAX_LISTED)
        return;
    uint64_t key = hash_pair(hash_bytes(name->text, name->size), (uint64_t)ordinal);

    if (map_find(seen, key))
        return;
    trace->failed |= !map_insert(seen, key);
    buffer_add_string(&trace->gpus, trace->gpus.size ? ",{" : "[{");
    if (ordinal >= 0)
        buffer_printf(&trace->gpus, "\"id\":%lld,", (long long)ordinal);
    json_add_member(&trace->gpus, name);
    buffer_add_char(&trace->gpus, '}');
}

void gpu_model_list_sources(struct trace *trace)
{
    struct json_scan scan = {.recorded_depth = SOURCE_DEPTH};
    struct buffer source = {0};
    struct map seen = {0};

    if (trace->gpus.size || !trace->texts)
        return;
    for (size_t i = 0; i < trace->sources.count; i++) {
        size_t size;
        const char *text = spill_buffer_get_sized(trace->texts, trace->sources.items[i], &size);

        source.size = 0;
        buffer_add(&source, text, text ? size : 0);
        if (!json_scan_buffer(&scan, &source))
            continue;
        const struct json_value *header = json_member(scan.values.items, "header");
        const struct json_value *list = json_member(header, "deviceProperties");

        JSON_EACH (device, list)
            list_device(trace, device, &seen);
    }
    if (trace->gpus.size)
        buffer_add_char(&trace->gpus, ']');
    trace->failed |= source.failed || trace->gpus.failed || scan.fault == JSON_NO_MEMORY;
    free(scan.values.items);
    buffer_free(&source);
    map_free(&seen);
}

void gpu_model_add_sources(struct gpu_model *model, struct trace *trace, uint64_t devices)
{
    struct json_scan scan = {.recorded_depth = SOURCE_DEPTH};
    struct buffer name = {0};

    gpu_model_list_sources(trace);
    if (trace->gpus.size && json_scan_buffer(&scan, &trace->gpus)) {
        JSON_EACH (device, scan.values.items) {
            uint64_t ordinal = (uint64_t)json_number_or(json_member(device, "id"), -1);

            if (ordinal >= 64 || devices >> ordinal & 1)
                add_name(model, json_text(&name, json_member(device, "name")));
        }
    }
    trace->failed |= name.failed || scan.fault == JSON_NO_MEMORY;
    free(scan.values.items);
    buffer_free(&name);
}
