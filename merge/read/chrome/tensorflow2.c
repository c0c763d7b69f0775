/* The trace.json.gz and xplane.pb of TensorFlow 2 and JAX. Each is one host. */
#include "base/file.h"
#include "base/text.h"
#include "merge/codec/xplane_fields.h"
#include "merge/read/chrome/chrome.h"
#include "merge/read/protobuf/to_json.h"

static bool detect_process(const char *name)
{
    return strstr(name, "/host:CPU") || strstr(name, "/device:GPU:");
}

/* Names differ between CUDA and ROCm, and a kernel may be called memcpy128. */
static enum category category_of_work(const struct json_value *args, const char *name)
{
    if (json_member(args, "memcpy_details"))
        return CATEGORY_GPU_MEMCPY;
    if (json_member(args, "memset_details"))
        return CATEGORY_GPU_MEMSET;
    if (json_member(args, "kernel_details"))
        return CATEGORY_KERNEL;
    return strcasestr(name, "memcpy") == name   ? CATEGORY_GPU_MEMCPY
           : strcasestr(name, "memset") == name ? CATEGORY_GPU_MEMSET
                                                : CATEGORY_KERNEL;
}

static void take_gpu_work(struct chrome *chrome, struct chrome_event *event, int64_t device,
                          int64_t stream)
{
    const struct json_value *args = event->entry->args;
    const char *name = chrome_text(chrome, event->entry->name);
    struct event *made = &event->event;

    made->category = category_of_work(args, name);
    fields_set(&made->fields, FIELD_DEVICE, device);
    fields_set(&made->fields, FIELD_STREAM, stream);
    if (made->category == CATEGORY_KERNEL)
        return;
    const char *details = chrome_text(
        chrome, json_member(args, made->category == CATEGORY_GPU_MEMCPY ? "memcpy_details"
                                                                        : "memset_details"));
    int64_t bytes =
        MAX(text_number_after(details, "size:"), text_number_after(details, "num_bytes:"));

    if (bytes >= 0)
        fields_set(&made->fields, FIELD_BYTES, bytes);
}

static void take_host_work(struct chrome_event *event)
{
    const struct json_value *args = event->entry->args;
    int64_t step = json_number_or(json_member(args, "step_num"), -1);

    /* Every event of a step has its group_id, and only the step itself a name. */
    if (step < 0 && json_member(args, "step_name"))
        step = json_number_or(json_member(args, "step_name"),
                              json_number_or(json_member(args, "group_id"), -1));
    if (step >= 0)
        fields_set(&event->event.fields, FIELD_STEP, step);
    event->event.category = fields_has(&event->event.fields, FIELD_CORRELATION)
                                ? CATEGORY_CUDA_RUNTIME
                            : step >= 0 ? CATEGORY_USER_ANNOTATION
                                        : CATEGORY_CPU_OP;
}

/* A GPU's other lines, such as "TensorFlow Ops", repeat its streams' work. */
static bool take_event(struct chrome *chrome, struct chrome_event *event)
{
    const char *process = chrome_process_name(chrome, event->process);
    int64_t device = text_number_after(process, "/device:GPU:");
    int64_t stream =
        text_number_after(chrome_thread_name(chrome, event->process, event->thread), "Stream #");
    int64_t correlation = json_number_or(json_member(event->entry->args, "correlation_id"), -1);

    if (event->event.shape != SHAPE_SLICE || event->entry->cat)
        return true;
    if (correlation >= 0)
        fields_set(&event->event.fields, FIELD_CORRELATION, correlation);
    if (!strstr(process, "/device:"))
        take_host_work(event);
    else if (device >= 0 && stream >= 0)
        take_gpu_work(chrome, event, device, stream);
    return true;
}

static void take_host(struct chrome *chrome, const char *key, const struct json_value *value)
{
    (void)key;
    import_main_process(chrome->import)->host = json_name(&chrome->import->trace->names, value);
}

/* The profiler names the file after its host. */
static void finish(struct chrome *chrome)
{
    const char *name = path_last_part(chrome->import->source->path);
    const char *ending = strstr(name, chrome->dialect->keys ? XPLANE_EXTENSION : ".trace.json");
    struct worker *worker = import_main_process(chrome->import);

    if (worker->host)
        return;
    if (ending)
        worker->host =
            string_table_add(&chrome->import->trace->names, name, (size_t)(ending - name));
    worker->host_is_from_name = true;
}

static const struct chrome_dialect json_dialect = {
    .needs_names_first = true,
    .on_event = take_event,
    .on_end = finish,
};

/* The converter adds the key host_name. */
static const struct chrome_dialect xplane_dialect = {
    .keys = (const char *const[]){"host_name", NULL},
    .on_key = take_host,
    .needs_names_first = true,
    .on_event = take_event,
    .on_end = finish,
};

const struct trace_format tensorflow2_format = {
    .name = "TensorFlow 2",
    .detect_process = detect_process,
    .import = chrome_import,
    .dialect = &json_dialect,
};

const struct trace_format xplane_format = {
    .name = "XSpace",
    .extension = XPLANE_EXTENSION,
    .detect_head = xplane_is_foreign,
    .to_json = xplane_to_json_open,
    .import = chrome_import,
    .dialect = &xplane_dialect,
};
