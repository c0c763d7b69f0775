#include "merge/read/chrome/chrome.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "merge/timeline_format.h"

#define MAX_METADATA_BYTES (16 << 20)

const char *chrome_process_name(const struct chrome *chrome, uint32_t pid)
{
    return trace_name(chrome->trace, map_get(&chrome->process_names, pid));
}

const char *chrome_thread_name(const struct chrome *chrome, uint32_t pid, uint32_t tid)
{
    return trace_name(chrome->trace, map_get(&chrome->thread_names, (uint64_t)pid << 32 | tid));
}

bool chrome_is_launch_flow(const struct chrome_event *event)
{
    const struct json_value *category = event->entry->cat;

    return event_is_flow(&event->event) &&
           (json_text_is(category, "ac2g") || json_text_is(category, "async_cpu_to_gpu") ||
            json_text_is(category, "async_gpu") || json_text_is(category, "async"));
}

/* Whether the value has the text that is cached. */
static inline bool recall(const struct chrome_recent *recent, const struct json_value *value)
{
    return value && value->size + 1 == recent->size &&
           !memcmp(recent->text, value->text, value->size);
}

static uint32_t remember(struct chrome_recent *recent, const struct json_value *value,
                         uint32_t result)
{
    if (value && value->size <= sizeof(recent->text)) {
        memcpy(recent->text, value->text, value->size);
        recent->size = value->size + 1;
        recent->value = result;
    }
    return result;
}

/* Returns a pid or tid as a name id, so that 7 and "7" are the same. */
static inline uint32_t id_of(struct chrome *chrome, struct chrome_recent *recent,
                             const struct json_value *value)
{
    return recall(recent, value) ? recent->value
                                 : remember(recent, value, json_name(&chrome->trace->names, value));
}

static uint32_t category_of(struct chrome *chrome, const struct json_value *value)
{
    if (recall(&chrome->recent_category, value))
        return chrome->recent_category.value;
    uint32_t name = json_name(&chrome->trace->names, value);
    const struct map_slot *known = map_find(&chrome->categories, name);

    if (known)
        return remember(&chrome->recent_category, value, (uint32_t)known->number);
    const struct chrome_category *row = chrome->dialect->categories;
    const char *text = chrome_text(chrome, value);

    while (row && row->name && strcmp(row->name, text) != 0)
        row++;
    uint32_t category = row && row->name ? row->category : import_category(chrome->import, text);

    import_map_set(chrome->import, &chrome->categories, name, category);
    return remember(&chrome->recent_category, value, category);
}

static void take_metadata(struct chrome *chrome, const struct chrome_entry *entry)
{
    struct trace *trace = chrome->trace;
    bool is_label = json_text_is(entry->name, "process_labels");
    uint64_t key = id_of(chrome, &chrome->recent_pid, entry->pid);
    struct map *names = is_label ? &chrome->process_labels : &chrome->process_names;

    if (json_text_is(entry->name, "thread_name")) {
        names = &chrome->thread_names;
        key = key << 32 | id_of(chrome, &chrome->recent_tid, entry->tid);
    } else if (!is_label && !json_text_is(entry->name, "process_name")) {
        return;
    }
    import_map_set(
        chrome->import, names, key,
        json_name(&trace->names, json_member(entry->args, is_label ? "labels" : "name")));
}

/* Viewers refuse a counter unless all its values are numbers. */
static bool has_only_numbers(const struct json_value *args)
{
    int64_t ignored;

    JSON_EACH (member, args) {
        if (member->type != JSON_NUMBER && !json_scaled(member, 0, &ignored))
            return false;
    }
    return json_first(args);
}

static enum shape shape_of(const struct chrome_entry *entry)
{
    switch (entry->phase) {
    case 'X':
        return SHAPE_SLICE;
    case 'B':
    case 'b':
    case 'S':
        return SHAPE_OPEN;
    case 'E':
    case 'e':
    case 'F':
        return SHAPE_CLOSE;
    case 'C':
        return has_only_numbers(entry->args) ? SHAPE_COUNTER : SHAPE_MARK;
    case 's':
        return SHAPE_FLOW_START;
    case 't':
        return SHAPE_FLOW_STEP;
    case 'f':
        return SHAPE_FLOW_END;
    default:
        return entry->dur ? SHAPE_SLICE : SHAPE_MARK;
    }
}

static uint64_t hash_text(uint64_t hash, const struct json_value *value)
{
    return value ? hash_pair(hash, hash_bytes(value->text, value->size)) : hash;
}

/* Returns a key that is the same for all parts of one flow or asynchronous range. */
static uint64_t scope_of(const struct chrome *chrome, const struct chrome_event *event)
{
    const struct json_value *all = event->entry->all, *id2 = json_member(all, "id2");
    uint64_t hash = hash_pair(chrome->import->sources.count, event->process);

    hash = hash_text(hash_text(hash, event->entry->cat), json_member(all, "scope"));
    if (json_member(id2, "local"))
        hash = hash_pair(hash, event->pid);
    return hash_text(hash, json_first(id2) ? json_first(id2) : json_member(all, "id"));
}

static bool is_async(char phase)
{
    return phase == 'b' || phase == 'e' || phase == 'S' || phase == 'F';
}

/* Keeps an entry's other members, and an unusual phase, as arguments, since our timeline has
 * nowhere else to put them. */
static void take_others(struct chrome *chrome, struct chrome_event *event)
{
    const struct chrome_entry *entry = event->entry;
    bool is_plain = strchr("iIX", entry->phase) || event->event.shape != SHAPE_MARK;

    if (!is_plain)
        args_add_text(&chrome->import->args, "ph", (char[]){entry->phase, '\0'});
    JSON_EACH (member, entry->all) {
        if (!chrome_entry_holds(entry, member) && !json_key_is(member, "s") &&
            !(event->event.shape == SHAPE_CLOSE && json_key_is(member, "id")))
            args_take_member(&chrome->import->args, member, &event->event, event->has_attrs);
    }
}

/* Fills in the device and stream from the pid and tid if no argument has given them, and the two
 * ends of a copy from its name. */
static void complete_gpu_event(struct chrome *chrome, struct chrome_event *event)
{
    struct fields *fields = &event->event.fields;
    const struct trace *trace = chrome->trace;
    const char *tid = trace_name(trace, event->tid);

    tid += strcspn(tid, "0123456789");
    if (!fields_has(fields, FIELD_DEVICE))
        fields_set(fields, FIELD_DEVICE, MAX(json_number_or(event->entry->pid, 0), 0));
    if (!fields_has(fields, FIELD_STREAM) && *tid && event->event.category != CATEGORY_CUDA_SYNC)
        fields_set(fields, FIELD_STREAM, text_take_number(&tid));
    if (event->event.category == CATEGORY_GPU_MEMCPY && !fields_has(fields, FIELD_SRC_DEVICE))
        import_describe_copy(chrome->import, &event->event, trace_name(trace, event->event.name));
}

static void take_args(struct chrome *chrome, struct chrome_event *event)
{
    const struct chrome_entry *entry = event->entry;
    bool communicates = event->has_attrs || fields_has(&event->event.fields, FIELD_OP) ||
                        (event->event.category == CATEGORY_KERNEL &&
                         trace_is_nccl_kernel(chrome->trace, event->event.name));

    JSON_EACH (member, entry->args)
        args_take_member(&chrome->import->args, member, &event->event, communicates);
    if (event->event.shape == SHAPE_COUNTER)
        return;
    if (entry->has_others || event->event.shape == SHAPE_MARK)
        take_others(chrome, event);
    if (trace_track_kind(&event->event) >= TRACK_GPU)
        complete_gpu_event(chrome, event);
}

static void add_flow_point(struct chrome *chrome, struct chrome_event *event)
{
    struct event *point = &event->event;

    if (json_text_is(event->entry->cat, TIMELINE_LAUNCH_FLOW) ||
        json_text_is(event->entry->cat, TIMELINE_TRANSFER_FLOW))
        point->category = CATEGORY_COUNT + import_namef(chrome->import, "%s" ARGS_RENAMED,
                                                        chrome_text(chrome, event->entry->cat));
    fields_set(&point->fields, FIELD_SEQ, (int64_t)scope_of(chrome, event));
    if (event->entry->phase == 'f' && !json_member(event->entry->all, "bp"))
        fields_set(&point->fields, FIELD_ASYNC, 1);
    import_event(chrome->import, point, NULL, event->entry->offset);
}

/* A slice with bind_id and flow_in or flow_out is itself an end of an arrow. */
static void add_bound_flow(struct chrome *chrome, const struct chrome_event *event)
{
    const struct json_value *all = event->entry->all, *id = json_member(all, "bind_id");
    bool arrives = json_is(json_member(all, "flow_in"), JSON_TRUE);
    bool leaves = json_is(json_member(all, "flow_out"), JSON_TRUE);
    struct event point = {event->event.start_ns, event->event.start_ns,
                          event->event.track,    import_name(chrome->import, "flow"),
                          CATEGORY_COUNT,        .shape = SHAPE_FLOW_START};

    if (arrives)
        point.shape = leaves ? SHAPE_FLOW_STEP : SHAPE_FLOW_END;
    fields_set(&point.fields, FIELD_SEQ, (int64_t)hash_text(chrome->import->sources.count, id));
    if (id && (arrives || leaves))
        import_event(chrome->import, &point, NULL, event->entry->offset);
}

static bool read_times(struct chrome *chrome, const struct chrome_entry *entry, struct event *event)
{
    int decimals = chrome->dialect->in_ns ? 0 : 3;
    int64_t duration_ns = 0;

    if (!json_scaled(entry->ts, decimals, &event->start_ns) ||
        llabs(event->start_ns) >= EVENT_MAX_NS)
        return false;
    if (event->shape == SHAPE_SLICE && !json_scaled(entry->dur, decimals, &duration_ns))
        duration_ns = -1;
    event->end_ns = event->start_ns + CLAMP(duration_ns, -1, EVENT_MAX_NS);
    return true;
}

static void find_thread(struct chrome *chrome, struct chrome_event *event)
{
    const struct import_thread *thread = &chrome->import->threads.items[chrome->recent_thread];

    if (thread->process != event->process || thread->pid != event->pid || thread->tid != event->tid)
        chrome->recent_thread =
            import_thread(chrome->import, event->process, event->pid, event->tid);
    event->event.track = chrome->recent_thread;
}

/* Makes a counter's name unique within its rank. Viewers tell counters apart by name, id and pid,
 * but our timeline has no ids and only one pid for a rank. */
static void name_counter(struct chrome *chrome, struct chrome_event *event)
{
    struct import *import = chrome->import;
    const struct json_value *all = event->entry->all, *id2 = json_first(json_member(all, "id2"));
    const char *id = chrome_text(chrome, id2 ? id2 : json_member(all, "id"));
    uint32_t *name = &event->event.name;

    if (*id)
        *name = import_namef(import, "%s[%s]", trace_name(import->trace, *name), id);
    uint64_t key = hash_pair(event->process, *name), owner = map_get(&chrome->counter_owners, key);

    if (!owner)
        import_map_set(import, &chrome->counter_owners, key, (uint64_t)event->pid + 1);
    else if (owner - 1 != event->pid)
        *name = import_namef(import, "%s (process %s)", trace_name(import->trace, *name),
                             trace_name(import->trace, event->pid));
}

static int deliver(struct chrome *chrome, struct chrome_event *event, struct error *err)
{
    const struct chrome_entry *entry = event->entry;

    find_thread(chrome, event);
    if (event_is_flow(&event->event)) {
        add_flow_point(chrome, event);
        return 0;
    }
    if (event->event.shape == SHAPE_COUNTER)
        name_counter(chrome, event);
    take_args(chrome, event);
    if (event->event.shape == SHAPE_OPEN || event->event.shape == SHAPE_CLOSE || event->in_order) {
        args_finish(&chrome->import->args, &event->event);
        return chrome_ranges_add(chrome, &event->event,
                                 is_async(entry->phase) ? scope_of(chrome, event) : 0,
                                 entry->offset, err);
    }
    import_event(chrome->import, &event->event, event->has_attrs ? &event->attrs : NULL,
                 entry->offset);
    if (entry->has_others && event->event.shape == SHAPE_SLICE)
        add_bound_flow(chrome, event);
    return 0;
}

static int take_entry(void *context, const struct chrome_entry *entry, struct error *err)
{
    struct chrome *chrome = context;
    struct import *import = chrome->import;
    struct chrome_event event;

    if (entry->phase == 'M') {
        take_metadata(chrome, entry);
        return 0;
    }
    event.event.shape = shape_of(entry);
    if (!read_times(chrome, entry, &event.event)) {
        damage_add(&import->source->damage, DAMAGE_NO_TIME, entry->offset, 1);
        return 0;
    }
    chrome->last_ns = MAX(chrome->last_ns, MAX(event.event.start_ns, event.event.end_ns));
    event.entry = entry;
    event.event.fields.present = 0;
    event.event.name = json_name(&import->trace->names, entry->name);
    event.event.category = category_of(chrome, entry->cat);
    event.pid = id_of(chrome, &chrome->recent_pid, entry->pid);
    event.tid = id_of(chrome, &chrome->recent_tid, entry->tid);
    event.process = import->source->first_process;
    event.has_attrs = event.in_order = false;
    if (chrome->dialect->on_event && !chrome->dialect->on_event(chrome, &event))
        return 0;
    return deliver(chrome, &event, err);
}

static bool is_wanted(const struct chrome *chrome, const char *key)
{
    for (const char *const *wanted = chrome->dialect->keys; wanted && *wanted; wanted++) {
        if (!strcmp(*wanted, key))
            return true;
    }
    return false;
}

/* Copies a top-level key into the source's description, and passes it to the dialect if that wants
 * it. */
static int take_key(void *context, const char *key, struct json *json, struct error *err)
{
    struct chrome *chrome = context;
    struct buffer *description = &chrome->import->description;
    size_t before = description->size;
    int64_t offset = json_offset(json);
    bool is_base = !strcmp(key, "baseTimeNanoseconds");

    if (!strcmp(key, "clustertrace"))
        return error_set(err, -EALREADY, "%s is a timeline that clustertrace wrote",
                         chrome->import->source->path);
    buffer_add_char(description, ',');
    text_add_json(description, key);
    buffer_add_char(description, ':');
    size_t keyed = description->size;

    if (is_base || is_wanted(chrome, key)) {
        const struct json_value *value = json_read(json, JSON_MAX_DEPTH);

        json_add_value(description, value);
        if (is_base)
            chrome->import->source->base_ns = json_number_or(value, 0);
        else if (value)
            chrome->dialect->on_key(chrome, key, value);
    } else if (json_copy(json, description, MAX_METADATA_BYTES - MIN(keyed, MAX_METADATA_BYTES)) &&
               description->size == keyed) {
        damage_add(&chrome->import->source->damage, DAMAGE_METADATA, offset, 1);
    }
    if (description->size == keyed)
        description->size = before;
    return 0;
}

static int first_pass_entry(void *context, const struct chrome_entry *entry, struct error *err)
{
    struct chrome *chrome = context;

    (void)err;
    if (entry->phase == 'M')
        take_metadata(chrome, entry);
    if (chrome->dialect->on_first_pass)
        chrome->dialect->on_first_pass(chrome, entry);
    return 0;
}

/* Whether the source's CPU threads have more than one pid. */
static bool has_several_processes(const struct import *import)
{
    const struct import_thread *first = NULL;

    for (size_t i = import->first_thread; i < import->threads.count; i++) {
        const struct import_thread *thread = &import->threads.items[i];

        if (thread->slice_kind >= TRACK_GPU)
            continue;
        if (first && first->pid != thread->pid)
            return true;
        first = thread;
    }
    return false;
}

void chrome_name_thread(struct chrome *chrome, struct import_thread *thread, bool with_process)
{
    struct trace *trace = chrome->trace;
    const char *process_name = chrome_process_name(chrome, thread->pid);
    const char *thread_name = chrome_thread_name(chrome, thread->pid, thread->tid);
    const char *label = trace_name(chrome->trace, map_get(&chrome->process_labels, thread->pid));
    const char *id = trace_name(trace, thread->tid);
    struct buffer *name = &chrome->text;

    name->size = 0;
    if (with_process && thread->pid) {
        buffer_add_string(name, *process_name ? process_name : trace_name(trace, thread->pid));
        buffer_printf(name, "%s%s", *label ? " " : "", label);
    }
    if (name->size && (*thread_name || *id))
        buffer_add_string(name, ": ");
    if (*thread_name)
        buffer_add_string(name, thread_name);
    else
        buffer_printf(name, "%s%s", json_scan_is_digit(*id) ? "thread " : "", id);
    while (name->size && name->data[name->size - 1] == ' ')
        name->size--;
    thread->name = string_table_add(&trace->names, name->data, name->size);
}

static void free_chrome(struct chrome *chrome)
{
    free(chrome->state);
    buffer_free(&chrome->text);
    map_free(&chrome->process_names);
    map_free(&chrome->process_labels);
    map_free(&chrome->thread_names);
    map_free(&chrome->categories);
    map_free(&chrome->counter_owners);
    sorter_destroy(chrome->ranges);
}

static int read_document(struct chrome *chrome, struct chrome_file *file, struct chrome_file *ahead,
                         bool *has_more, struct error *err)
{
    struct import *import = chrome->import;
    struct damage ignored = {0}, *damage = &import->source->damage;
    struct chrome_visitor first_pass = {chrome, &ignored, .on_entry = first_pass_entry};
    struct chrome_visitor visitor = {chrome, damage, take_key, .on_entry = take_entry};
    int rc = 0;

    if (chrome->dialect->needs_names_first && (rc = chrome_walk(ahead, &first_pass, err)) == 0)
        chrome_walk_has_more(&ahead->json, &ignored);
    if (rc == 0)
        rc = chrome_walk(file, &visitor, err);
    *has_more = rc == 0 && chrome_walk_has_more(&file->json, damage);
    if (rc == 0)
        rc = chrome_ranges_finish(chrome, err);
    bool with_process = has_several_processes(import);

    for (size_t i = import->first_thread; i < import->threads.count; i++)
        chrome_name_thread(chrome, &import->threads.items[i], with_process);
    if (chrome->dialect->on_end)
        chrome->dialect->on_end(chrome);
    return rc;
}

/* Files that were joined with cat hold several documents. Each becomes a source of its own. */
int chrome_import(struct import *import, const struct input_file *input, struct error *err)
{
    const struct chrome_dialect *dialect = input->format->dialect;
    struct chrome_file file, ahead = {0};
    int rc = chrome_file_open(&file, input->path, input->format, err);

    if (rc == 0 && dialect->needs_names_first)
        rc = chrome_file_open(&ahead, input->path, input->format, err);
    for (bool has_more = true; rc == 0 && has_more;) {
        struct chrome chrome = {import, import->trace, dialect, calloc(1, dialect->state_bytes + 1),
                                .last_ns = INT64_MIN};

        rc = chrome.state ? import_begin(import, input, err) : error_no_memory(err);
        if (rc == 0)
            rc = import_end(import, read_document(&chrome, &file, &ahead, &has_more, err), err);
        free_chrome(&chrome);
    }
    chrome_file_close(&ahead);
    chrome_file_close(&file);
    return rc;
}
