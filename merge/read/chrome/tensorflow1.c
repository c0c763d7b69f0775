/* The timeline of TensorFlow 1. It has a pid for each device, and all tasks of the job in one file.
 * Each task becomes a rank. */
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

enum device_role {
    ROLE_UNSEEN,
    ROLE_HOST,
    ROLE_KERNELS, /* these two collect the events that each stream's own pid also shows */
    ROLE_COPIES,
};

struct tf1_device {
    enum device_role role;
    size_t process;
    int64_t gpu;
};

struct tensorflow1 {
    struct map devices;  /* by pid */
    struct map tasks;    /* their ranks, by name */
    struct map received; /* the bytes of each RecvTensor, by fetch_key() */
};

static bool detect_process(const char *name)
{
    return *name == '/' && (text_ends_with(name, " Compute") || text_ends_with(name, " Tensors"));
}

/* Returns the task in a pid's name, such as "/job:ps/replica:0/task:1", as a name id; or 0. */
static uint32_t task_in(struct chrome *chrome, uint32_t pid)
{
    const char *name = chrome_process_name(chrome, pid), *task = strstr(name, "/task:");

    if (!text_after(name, "/job:") || !task)
        return 0;
    task += strlen("/task:");
    text_take_number(&task);
    return import_namef(chrome->import, "%.*s", (int)(task - name), name);
}

static uint64_t fetch_key(const struct chrome_entry *entry, int64_t end_ns)
{
    return hash_pair((uint64_t)end_ns, (uint64_t)json_number_or(entry->tid, 0));
}

/* Collects the sizes of fetched tensors. Only their memory snapshots give those, which the trace
 * has if it was made with show_memory. */
static void collect_fetch_size(struct chrome *chrome, const struct chrome_entry *entry)
{
    struct tensorflow1 *state = chrome->state;
    int64_t end_ns;

    if (entry->phase != 'O' || !json_text_is(entry->name, "RecvTensor") ||
        !json_scaled(entry->ts, 3, &end_ns))
        return;
    int64_t bytes = text_number_after(chrome_text(chrome, entry->args), "requested_bytes: ");

    if (bytes >= 0)
        import_map_set(chrome->import, &state->received, fetch_key(entry, end_ns), (uint64_t)bytes);
}

/* Puts parameter servers last, and each job's tasks in numerical order. */
static int compare_tasks(const void *left, const void *right, void *context)
{
    const char *a = trace_name(context, *(const uint32_t *)left);
    const char *b = trace_name(context, *(const uint32_t *)right);
    int order = COMPARE(!!text_after(a, "/job:ps/"), !!text_after(b, "/job:ps/"));

    return order ? order : strverscmp(a, b);
}

static void list_tasks(struct chrome *chrome)
{
    struct tensorflow1 *state = chrome->state;
    struct import *import = chrome->import;
    ARRAY(uint32_t) tasks = {0};

    MAP_EACH (slot, &chrome->process_names) {
        uint32_t task = task_in(chrome, (uint32_t)slot->key);

        if (task && !map_find(&state->tasks, task))
            import->trace->failed |= !map_insert(&state->tasks, task) || !ARRAY_PUSH(tasks, task);
    }
    if (tasks.count)
        qsort_r(tasks.items, tasks.count, sizeof(uint32_t), compare_tasks, import->trace);
    for (size_t i = 0; i < tasks.count; i++) {
        size_t at = import_process(import, i);

        map_find(&state->tasks, tasks.items[i])->number = i;
        if (tasks.count == 1)
            break;
        import->processes.items[at].rank = (int64_t)i;
        import->processes.items[at].host = tasks.items[i];
    }
    free(tasks.items);
}

static const struct tf1_device *device_of(struct chrome *chrome, uint32_t pid)
{
    struct tensorflow1 *state = chrome->state;

    if (!state->devices.count)
        list_tasks(chrome);
    struct tf1_device *device = map_find_or_add(&state->devices, pid, sizeof(*device));

    chrome->trace->failed |= !device;
    if (!device || device->role)
        return device;
    uint64_t task = map_get(&state->tasks, task_in(chrome, pid));
    const char *name = chrome_process_name(chrome, pid), *gpu = strcasestr(name, "gpu:");

    device->gpu = gpu ? MAX(text_number_after(gpu, ":"), 0) : 0;
    device->role = strstr(name, "/memcpy Compute") ? ROLE_COPIES : ROLE_HOST;
    if (strstr(name, "/stream:all Compute"))
        device->role = ROLE_KERNELS;
    device->process = import_process(chrome->import, task);
    return device;
}

/* Makes a RecvTensor a remote fetch. The event does not name the sender, so that is known only in a
 * job of two tasks. */
static void take_fetch(struct chrome *chrome, struct chrome_event *event)
{
    const struct tensorflow1 *state = chrome->state;
    const struct map_slot *size =
        map_find(&state->received, fetch_key(event->entry, event->event.end_ns));
    int64_t rank = chrome->import->processes.items[event->process].rank;
    struct fields *fields = &event->event.fields;

    event->event.category = CATEGORY_REMOTE_FETCH;
    fields_set(fields, FIELD_OP, OP_GET);
    /* It includes the wait for the tensor to be computed, so it is no measure of the transfer. */
    fields_set(fields, FIELD_SLACK_NS, event->event.end_ns - event->event.start_ns);
    if (rank >= 0)
        fields_set(fields, FIELD_DST, rank);
    if (state->tasks.count == 2)
        fields_set(fields, FIELD_SRC, !rank);
    if (size)
        fields_set(fields, FIELD_BYTES, (int64_t)size->number);
}

static bool take_event(struct chrome *chrome, struct chrome_event *event)
{
    const struct tf1_device *device = device_of(chrome, event->pid);
    struct event *made = &event->event;

    if (!device)
        return false;
    event->process = device->process;
    /* TensorFlow starts an arrow at the very end of its slice, where viewers would not bind it, and
     * writes the arrow's end as a step. */
    if (made->shape == SHAPE_FLOW_START)
        made->end_ns = --made->start_ns;
    else if (made->shape == SHAPE_FLOW_STEP)
        made->shape = SHAPE_FLOW_END;
    if (made->shape != SHAPE_SLICE)
        return true;
    if (json_text_is(event->entry->name, "RecvTensor") && device->role == ROLE_HOST) {
        take_fetch(chrome, event);
    } else if (device->role == ROLE_COPIES ||
               (device->role == ROLE_KERNELS &&
                !text_after(chrome_text(chrome, event->entry->name), "MEMCPY"))) {
        made->category = device->role == ROLE_COPIES ? CATEGORY_GPU_MEMCPY : CATEGORY_KERNEL;
        fields_set(&made->fields, FIELD_DEVICE, device->gpu);
        /* Its tid is only a lane of the display, and no stream. */
        event->tid = 0;
    }
    return true;
}

static void finish(struct chrome *chrome)
{
    struct tensorflow1 *state = chrome->state;

    /* A task's GPUs have no steps or collectives of their own. */
    chrome->import->source->keeps_gpus_together = true;
    map_free_with_values(&state->devices);
    map_free(&state->tasks);
    map_free(&state->received);
}

static const struct chrome_dialect dialect = {
    .state_bytes = sizeof(struct tensorflow1),
    .needs_names_first = true,
    .on_first_pass = collect_fetch_size,
    .on_event = take_event,
    .on_end = finish,
};

const struct trace_format tensorflow1_format = {
    .name = "TensorFlow 1",
    .detect_process = detect_process,
    .dialect = &dialect,
};
