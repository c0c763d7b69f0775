/* Reads our own timeline back. Its times are aligned already. Matches, arrows, counters and derived
 * slices are left out, since they follow from the rest. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "merge/read/input.h"
#include "merge/read/json.h"
#include "merge/read/timeline_header.h"
#include "merge/write/timeline.h"

struct reading {
    struct path path;
    struct trace *trace;
    struct json json;
    struct map track_names;  /* name ids, by process and thread */
    struct map track_places; /* process and thread, by track */
    int64_t strange;         /* events that are not ours */
};

struct entry {
    struct event event;
    char phase;
    int category;
    int64_t pid, tid, duration_ns;
    uint32_t given_name; /* args.name, of metadata */
};

static bool detect(const char *path)
{
    struct json json = {0};
    struct error ignored;
    struct stat status;
    bool found = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                 json_open(&json, path, &ignored) == 0;

    if (found) {
        enum json_token first = json_next(&json);
        found = first == JSON_OBJECT || first == JSON_ARRAY;
    }
    json_close(&json);
    return found;
}

static void close_timeline(void *state)
{
    struct reading *reading = state;

    json_close(&reading->json);
    map_free(&reading->track_names);
    map_free(&reading->track_places);
    free(reading);
}

static int open_timeline(const struct input_request *request, struct trace *trace, void **state,
                         struct error *err)
{
    if (request->count > 1)
        return error_set(err, -EINVAL, "%s and %s are separate timelines; name one",
                         request->paths[0], request->paths[1]);
    struct reading *reading = calloc(1, sizeof(*reading));
    if (!reading)
        return error_no_memory(err);
    *state = reading;
    reading->path = path_format("%s", request->paths[0]);
    reading->trace = trace;

    int rc = timeline_header_read(reading->path.text, trace, err);
    if (rc == 0 && request->attempt != UNKNOWN && request->attempt != trace->attempt)
        return error_set(err, -ENOENT, "%s holds only attempt %lld; its store has the others",
                         reading->path.text, (long long)trace->attempt);
    return rc;
}

static bool read_triple(struct json *json, int64_t *value)
{
    uint32_t parts[3] = {1, 1, 1};
    size_t count = 0;

    if (!json_enter(json, JSON_ARRAY))
        return false;
    for (enum json_token token; (token = json_next(json)) != JSON_END; json_skip(json, token)) {
        if (token == JSON_NUMBER && count < 3)
            parts[count++] = (uint32_t)strtoul(json->text.data, NULL, 10);
    }
    *value = field_triple(parts[0], parts[1], parts[2]);
    return true;
}

static bool read_real(struct json *json, int64_t *value)
{
    enum json_token token = json_next(json);
    double real = strtod(json->text.data, NULL);

    json_skip(json, token);
    memcpy(value, &real, sizeof(real));
    return token == JSON_NUMBER || token == JSON_STRING;
}

static bool read_value(struct reading *reading, enum field_type type, int64_t *value)
{
    struct json *json = &reading->json;

    switch (type) {
    case TYPE_INT:
        return json_scaled(json, 0, value);
    case TYPE_FLAG:
        *value = 1;
        return json_enter(json, JSON_TRUE);
    case TYPE_ID:
        *value = (int64_t)strtoull(json_string(json), NULL, 16);
        return true;
    case TYPE_NAME:
        *value = names_add_string(&reading->trace->names, json_string(json));
        return true;
    case TYPE_REAL:
        return read_real(json, value);
    case TYPE_TRIPLE:
        return read_triple(json, value);
    case TYPE_OP:
        return (*value = op_find(json_string(json))) >= 0;
    }
    return false;
}

static void read_args(struct reading *reading, struct entry *entry)
{
    struct json *json = &reading->json;

    if (!json_enter(json, JSON_OBJECT))
        return;
    while (json_key(json)) {
        int field = field_find(json->text.data);
        int64_t value;

        if (field < 0 && json_text_is(json, "name"))
            entry->given_name = names_add_string(&reading->trace->names, json_string(json));
        else if (field < 0)
            json_skip(json, json_next(json));
        else if (read_value(reading, field_type(field), &value))
            fields_set(&entry->event.fields, field, value);
    }
}

static void read_entry(struct reading *reading, struct entry *entry)
{
    struct json *json = &reading->json;

    entry->event.start_ns = entry->pid = entry->category = -1;
    entry->event.fields.present = entry->event.name = entry->given_name = 0;
    entry->tid = entry->duration_ns = 0;
    entry->phase = '\0';
    while (json_key(json)) {
        if (json_text_is(json, "ph"))
            entry->phase = json_string(json)[0];
        else if (json_text_is(json, "cat"))
            entry->category = category_find(json_string(json));
        else if (json_text_is(json, "name"))
            entry->event.name = names_add_string(&reading->trace->names, json_string(json));
        else if (json_text_is(json, "pid"))
            json_scaled(json, 0, &entry->pid);
        else if (json_text_is(json, "tid"))
            json_scaled(json, 0, &entry->tid);
        else if (json_text_is(json, "ts"))
            json_scaled(json, 3, &entry->event.start_ns);
        else if (json_text_is(json, "dur"))
            json_scaled(json, 3, &entry->duration_ns);
        else if (json_text_is(json, "args"))
            read_args(reading, entry);
        else
            json_skip(json, json_next(json));
    }
}

static uint64_t place_of(const struct entry *entry)
{
    return (uint64_t)entry->pid << 32 ^ (uint64_t)entry->tid;
}

static int take_slice(struct reading *reading, struct entry *entry, const struct event_sink *sink,
                      struct error *err)
{
    struct event *event = &entry->event;
    int64_t rank = entry->pid - TIMELINE_FIRST_PID;

    if (entry->category < 0 || entry->category == CATEGORY_SAMPLE ||
        entry->pid < TIMELINE_FIRST_PID || (size_t)rank >= reading->trace->ranks.count ||
        event->start_ns < 0 || event->start_ns > EVENT_MAX_NS / 2 || entry->duration_ns < 0 ||
        entry->duration_ns > EVENT_MAX_NS / 2) {
        reading->strange++;
        return 0;
    }
    event->category = (uint32_t)entry->category;
    event->shape = entry->phase == 'X' ? SHAPE_SLICE : SHAPE_MARK;
    event->end_ns = event->start_ns + entry->duration_ns;
    event->fields.present &=
        ~(FIELD_BIT(FIELD_MATCH) | FIELD_BIT(FIELD_WAIT_NS) | FIELD_BIT(FIELD_TRANSFER_NS));

    size_t known = reading->trace->tracks.count;
    int64_t track =
        trace_track(reading->trace, (uint32_t)rank, trace_track_kind(event), place_of(entry));
    if (track < 0)
        return error_no_memory(err);
    if ((size_t)track == known) {
        struct map_slot *slot = map_insert(&reading->track_places, known);
        if (!slot)
            return error_no_memory(err);
        slot->number = place_of(entry);
    }
    event->track = (uint32_t)track;
    return sink->take(sink->context, event, err);
}

/* The other counters follow from the slices. */
static int take_sample(struct reading *reading, struct entry *entry, const struct event_sink *sink,
                       struct error *err)
{
    struct trace *trace = reading->trace;
    struct event *event = &entry->event;
    uint64_t host = (uint64_t)entry->pid - (uint64_t)timeline_host_pid(trace, 0);

    if (host >= trace->hosts.count || event->start_ns < 0 || event->start_ns > EVENT_MAX_NS / 2)
        return 0;
    int64_t track = trace_track(trace, (uint32_t)host, TRACK_SAMPLES, event->name);
    if (track < 0)
        return error_no_memory(err);
    event->track = (uint32_t)track;
    event->category = CATEGORY_SAMPLE;
    event->shape = SHAPE_MARK;
    event->end_ns = event->start_ns;
    return sink->take(sink->context, event, err);
}

static int take_entry(struct reading *reading, struct entry *entry, const struct event_sink *sink,
                      struct error *err)
{
    if ((entry->phase == 'X' || entry->phase == 'i') &&
        !fields_has(&entry->event.fields, FIELD_DERIVED))
        return take_slice(reading, entry, sink, err);
    if (entry->phase == 'C')
        return take_sample(reading, entry, sink, err);
    if (entry->phase != 'M' ||
        strcmp(trace_name(reading->trace, entry->event.name), "thread_name") != 0)
        return 0;
    struct map_slot *slot = map_insert(&reading->track_names, place_of(entry));

    if (!slot)
        return error_no_memory(err);
    slot->number = entry->given_name;
    return 0;
}

static void finish(struct reading *reading)
{
    MAP_EACH (slot, &reading->track_places) {
        const struct map_slot *name = map_find(&reading->track_names, slot->number);
        reading->trace->tracks.items[slot->key].name = name ? (uint32_t)name->number : 0;
    }
    if (reading->json.problem)
        trace_note(reading->trace, "",
                   "%s was read only up to byte %lld of its text, since %s; 'collector "
                   "merge' can make it again from its store",
                   reading->path.text, (long long)json_offset(&reading->json),
                   reading->json.problem);
    if (reading->strange)
        trace_note(reading->trace, "",
                   "%lld slices of %s were left out, since they have no valid rank, "
                   "category or time",
                   (long long)reading->strange, reading->path.text);
}

static int read_timeline(void *state, const struct sort_budget *budget,
                         const struct event_sink *sink, struct error *err)
{
    struct reading *reading = state;
    struct json *json = &reading->json;
    struct entry entry;
    int rc = json_open(json, reading->path.text, err);

    (void)budget;
    if (rc < 0 || !json_enter(json, JSON_OBJECT))
        return rc;
    while (rc == 0 && json_key(json)) {
        if (!json_text_is(json, "traceEvents")) {
            json_skip(json, json_next(json));
            continue;
        }
        for (bool inside = json_enter(json, JSON_ARRAY);
             inside && rc == 0 && json_next_object(json);) {
            read_entry(reading, &entry);
            if (!json->problem)
                rc = take_entry(reading, &entry, sink, err);
        }
    }
    /* Reading to the end has gzip's checksum checked. */
    json_next(json);
    finish(reading);
    return rc;
}

const struct reader timeline_reader = {detect, open_timeline, read_timeline, close_timeline};
