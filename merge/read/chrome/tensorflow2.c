/* The trace.json.gz and the xplane.pb of TensorFlow 2 and JAX. The second is converted to the same
 * events as the first has, so they share this file. Each trace is one process. */
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "merge/codec/xplane_fields.h"
#include "merge/read/chrome/chrome.h"
#include "merge/read/protobuf/to_json.h"

struct tensorflow2 {
    bool has_gpus, has_devices;
    int64_t first_device; /* the lowest device_ordinal, if has_devices */
};

static bool detect_process(const char *name)
{
    return strstr(name, "/host:CPU") || strstr(name, "/device:GPU:");
}

/* The arguments come before the name, since names differ between CUDA and ROCm, and a kernel may be
 * called memcpy128. */
static enum category category_of_work(const struct json_value *args, const char *name)
{
    if (json_member(args, "memcpy_details"))
        return CATEGORY_GPU_MEMCPY;
    if (json_member(args, "memset_details"))
        return CATEGORY_GPU_MEMSET;
    if (json_member(args, "kernel_details"))
        return CATEGORY_KERNEL;
    if (strcasestr(name, "memcpy") == name)
        return CATEGORY_GPU_MEMCPY;
    return strcasestr(name, "memset") == name ? CATEGORY_GPU_MEMSET : CATEGORY_KERNEL;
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
    const char *key = made->category == CATEGORY_GPU_MEMCPY ? "memcpy_details" : "memset_details";
    const char *details = chrome_text(chrome, json_member(args, key));
    int64_t bytes =
        MAX(text_number_after(details, "size:"), text_number_after(details, "num_bytes:"));

    if (bytes >= 0)
        fields_set(&made->fields, FIELD_BYTES, bytes);
}

static void look_for_devices(struct chrome *chrome, const struct chrome_entry *entry)
{
    struct tensorflow2 *state = chrome->state;
    int64_t device = json_number_or(json_member(entry->args, "device_ordinal"), -1);

    if (device >= 0 && json_member(entry->args, "hlo_op")) {
        state->first_device = state->has_devices ? MIN(state->first_device, device) : device;
        state->has_devices = true;
    }
    if (entry->phase == 'M')
        state->has_gpus |=
            !!strstr(chrome_text(chrome, json_member(entry->args, "name")), "/device:GPU:");
}

/* Reads a collective that XLA ran on the CPU. Its instruction is named after the operation or after
 * JAX's primitive, perhaps with a number, and has that name in all processes. A process with
 * several devices takes part through its first. */
static void take_cpu_collective(struct chrome *chrome, struct chrome_event *event)
{
    static const struct {
        const char *start;
        enum op op;
    } instructions[] = {
        {"all-reduce", OP_ALLREDUCE},
        {"all-gather", OP_ALLGATHER},
        {"all_gather", OP_ALLGATHER},
        {"reduce-scatter", OP_REDUCE_SCATTER},
        {"reduce_scatter", OP_REDUCE_SCATTER},
        {"all-to-all", OP_ALLTOALL},
        {"all_to_all", OP_ALLTOALL},
        {"psum", OP_ALLREDUCE},
        {"pmax", OP_ALLREDUCE},
        {"pmin", OP_ALLREDUCE},
    };
    const struct tensorflow2 *state = chrome->state;
    const struct json_value *args = event->entry->args;
    const char *name = chrome_text(chrome, json_member(args, "hlo_op"));

    if (!*name || strstr(name, "fusion") ||
        json_number_or(json_member(args, "device_ordinal"), -1) != state->first_device)
        return;
    for (size_t i = 0; i < ARRAY_LEN(instructions) && !event->has_attrs; i++) {
        event->attrs = COMM_ATTRS_NONE;
        event->attrs.is_own = true;
        event->attrs.op = instructions[i].op;
        event->attrs.function = (uint32_t)hash_string(name);
        event->has_attrs = text_after(name, instructions[i].start);
    }
}

/* The Python tracer's calls begin with a dollar sign. */
static void take_host_work(struct chrome *chrome, struct chrome_event *event)
{
    const struct tensorflow2 *state = chrome->state;
    const struct json_value *args = event->entry->args;
    int64_t step = json_number_or(json_member(args, "step_num"), -1);

    /* Every event in a step has the step's group_id, but only the step itself has a step_name. */
    if (step < 0 && json_member(args, "step_name"))
        step = json_number_or(json_member(args, "step_name"),
                              json_number_or(json_member(args, "group_id"), -1));
    if (step >= 0)
        fields_set(&event->event.fields, FIELD_STEP, step);
    if (fields_has(&event->event.fields, FIELD_CORRELATION))
        event->event.category = CATEGORY_CUDA_RUNTIME;
    else if (step >= 0)
        event->event.category = CATEGORY_USER_ANNOTATION;
    else if (*trace_name(chrome->trace, event->event.name) == '$')
        event->event.category = CATEGORY_PYTHON_FUNCTION;
    else
        event->event.category = CATEGORY_CPU_OP;
    if (event->event.category == CATEGORY_CPU_OP && !state->has_gpus)
        take_cpu_collective(chrome, event);
}

/* Only a GPU's streams count as GPU work. Its other lines, such as "TensorFlow Ops", repeat
 * that. */
static bool take_event(struct chrome *chrome, struct chrome_event *event)
{
    const char *pid_name = chrome_process_name(chrome, event->pid);
    int64_t device = text_number_after(pid_name, "/device:GPU:");
    int64_t stream =
        text_number_after(chrome_thread_name(chrome, event->pid, event->tid), "Stream #");
    int64_t correlation = json_number_or(json_member(event->entry->args, "correlation_id"), -1);

    if (event->event.shape != SHAPE_SLICE || event->entry->cat)
        return true;
    if (correlation >= 0)
        fields_set(&event->event.fields, FIELD_CORRELATION, correlation);
    if (!strstr(pid_name, "/device:"))
        take_host_work(chrome, event);
    else if (device >= 0 && stream >= 0)
        take_gpu_work(chrome, event, device, stream);
    return true;
}

static void take_host(struct chrome *chrome, const char *key, const struct json_value *value)
{
    (void)key;
    import_main_process(chrome->import)->host = json_name(&chrome->trace->names, value);
}

/* If the trace does not name its host, takes that from the file's name, as the profiler chooses
 * it. */
static void finish(struct chrome *chrome)
{
    const char *name = path_last_part(chrome->import->source->path);
    bool is_xplane = chrome->import->source->format == xplane_format.name;
    const char *ending = strstr(name, is_xplane ? XPLANE_EXTENSION : ".trace.json");
    struct import_process *process = import_main_process(chrome->import);

    chrome->import->source->is_one_process = true;
    if (process->host)
        return;
    if (ending)
        process->host = string_table_add(&chrome->trace->names, name, (size_t)(ending - name));
    process->host_is_from_name = true;
}

/* Only an XSpace has a host_name, which its converter adds. */
static const struct chrome_dialect dialect = {
    .keys = (const char *const[]){"host_name", NULL},
    .on_key = take_host,
    .state_bytes = sizeof(struct tensorflow2),
    .needs_names_first = true,
    .on_first_pass = look_for_devices,
    .on_event = take_event,
    .on_end = finish,
};

const struct trace_format tensorflow2_format = {
    .name = "TensorFlow 2",
    .detect_process = detect_process,
    .dialect = &dialect,
};

const struct trace_format xplane_format = {
    .name = "XSpace",
    .extension = XPLANE_EXTENSION,
    .detect_head = xplane_is_foreign,
    .to_json = xplane_to_json_open,
    .dialect = &dialect,
};
