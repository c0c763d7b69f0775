#include "analysis/report/slices.h"

#include <stdlib.h>

#include "base/text.h"
#include "merge/step.h"

/* Deep enough for a list of shapes. */
#define ARGS_DEPTH 4

void slices_free(struct slices *slices)
{
    free(slices->scan.values.items);
    buffer_free(&slices->text);
    buffer_free(&slices->path);
}

static const char *args_text(const struct trace *trace, const struct event *event, size_t *size)
{
    if (!trace->texts || !fields_has(&event->fields, FIELD_ARGS))
        return NULL;
    return spill_buffer_get_sized(trace->texts, event->fields.value[FIELD_ARGS], size);
}

bool slices_args_mention(const struct slices *slices, const struct event *event, const char *word)
{
    size_t size;
    const char *text = args_text(slices->trace, event, &size);

    return text && memmem(text, size, word, strlen(word));
}

const struct json_value *slices_args(struct slices *slices, const struct event *event)
{
    size_t size;
    const char *text = args_text(slices->trace, event, &size);

    if (!text)
        return NULL;
    slices->text.size = 0;
    buffer_add_char(&slices->text, '{');
    buffer_add(&slices->text, text, size);
    buffer_add_char(&slices->text, '}');
    slices->scan.recorded_depth = ARGS_DEPTH;
    if (json_scan_buffer(&slices->scan, &slices->text))
        return slices->scan.values.items;
    slices->trace->failed |= slices->text.failed || slices->scan.fault == JSON_NO_MEMORY;
    return NULL;
}

/* The length of a name without what emit_nvtx() appends. */
static size_t size_without_suffix(const char *name)
{
    static const char *const suffixes[] = {", seq = ", ", op_id = ", ", sizes = "};

    for (const char *at = name; (at = strchr(at, ',')); at++) {
        for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
            if (text_after(at, suffixes[i]))
                return (size_t)(at - name);
        }
    }
    return strlen(name);
}

uint32_t slices_label(const struct trace *trace, const struct event *event,
                      struct string_table *names)
{
    const char *name = trace_name(trace, event->name), *otherwise = "(unnamed)";
    size_t size = size_without_suffix(name);

    if (step_of(trace, event) >= 0) {
        while (size && json_scan_is_digit(name[size - 1]))
            size--;
        while (size && strchr(" #_:=-", name[size - 1]))
            size--;
        otherwise = "step";
    }
    return size ? string_table_add(names, name, size) : string_table_add_string(names, otherwise);
}

/* Whether a part of a module's path is the attribute in which a wrapper keeps the user's module. */
static bool is_wrapper(const char *part, bool is_first)
{
    return (is_first && !strcmp(part, "module")) || !strcmp(part, "_orig_mod") ||
           !strcmp(part, "_fsdp_wrapped_module") || !strcmp(part, "_checkpoint_wrapped_module");
}

const char *slices_module_path(struct slices *slices, const struct event *event)
{
    if (!slices_args_mention(slices, event, "\"module\""))
        return NULL;
    const struct json_value *value = json_member(slices_args(slices, event), "module");
    struct buffer *path = &slices->path;
    size_t size = 0;

    if (!json_is(value, JSON_STRING))
        return NULL;
    json_text(path, value);
    slices->trace->failed |= path->failed;
    /* The parts that stay are moved forward in place. */
    for (char *rest = path->failed ? NULL : path->data, *part; (part = strsep(&rest, "."));) {
        size_t length = strlen(part);

        if (is_wrapper(part, !size))
            continue;
        memmove(path->data + size, part, length);
        size += length;
        path->data[size++] = '.';
    }
    if (!size)
        return NULL;
    path->data[size - 1] = '\0';
    return path->data;
}

uint32_t slices_module_name(struct slices *slices, const struct event *event)
{
    const char *path = slices_module_path(slices, event);

    return path ? string_table_add_string(&slices->trace->names, path) : 0;
}

bool slices_is_on_host(const struct trace *trace, const struct event *event)
{
    return event->shape == SHAPE_SLICE && event_is_counted(event) &&
           trace->tracks.items[event->track].kind < TRACK_GPU &&
           (event->category < CATEGORY_COUNT ||
            strcmp(trace_category_name(trace, event->category), "Trace") != 0);
}

/* Lane N of a track is named "TRACK (N)", and comes N - 1 tracks after it. */
uint32_t slices_thread_of(const struct trace *trace, uint32_t track)
{
    const struct track *lane = &trace->tracks.items[track];
    const char *name = trace_name(trace, lane->name), *bracket = strrchr(name, '(');
    const char *rest = bracket ? bracket + 1 : "";
    int64_t number = text_take_number(&rest);

    if (number < 2 || number - 1 > track || strcmp(rest, ")") != 0)
        return track;
    const struct track *first = lane - (number - 1);

    rest = text_after(name, trace_name(trace, first->name));
    return rest && rest + 1 == bracket && first->rank == lane->rank && first->kind == lane->kind
               ? (uint32_t)(track - (number - 1))
               : track;
}

bool slices_repeat_gpu(const struct trace *trace, uint32_t track)
{
    const char *name = trace_name(trace, trace->tracks.items[track].name);

    return strstr(name, "/stream:") || text_after(name, "/device:GPU:");
}
