/* Reads one of our own timelines back, as JSON or through a converter. Its times are aligned
 * already. Matches, their arrows, our bandwidth and memory counters and derived slices are dropped,
 * since they are computed again from the other events. */
#include <stdlib.h>

#include "merge/read/common/args.h"
#include "merge/read/common/chrome_walk.h"
#include "merge/read/protobuf/to_json.h"
#include "merge/read/timeline/timeline_parts.h"
#include "merge/timeline_format.h"

#define FORMAT_NAME "clustertrace timeline"

struct reading {
    struct timeline_parts parts;
    struct trace *trace;
    const struct event_sink *sink;
    struct args args;
    struct damage *damage; /* of the file being read */
    struct buffer text;
    struct map track_names;  /* name ids, by process and thread */
    struct map track_places; /* process and thread, by track */
    struct map place_kinds;  /* of the last slice, by process and thread */
};

static void close_timeline(void *state)
{
    struct reading *reading = state;

    free(reading->parts.items);
    args_free(&reading->args);
    buffer_free(&reading->text);
    map_free(&reading->track_names);
    map_free(&reading->track_places);
    map_free(&reading->place_kinds);
    free(reading);
}

static int open_timeline(const struct input_request *request, const struct input_file *files,
                         size_t count, struct trace *trace, void **state, struct error *err)
{
    struct reading *reading = calloc(1, sizeof(*reading));
    if (!reading)
        return error_no_memory(err);
    *state = reading;
    reading->trace = trace;
    args_start(&reading->args, trace);

    int rc = timeline_parts_open(files, count, trace, &reading->parts, err);
    if (rc == 0 && request->attempt != UNKNOWN && request->attempt != trace->attempt)
        return error_set(err, -ENOENT, "%s holds only attempt %lld; its store has the others",
                         files[0].path, (long long)trace->attempt);
    return rc;
}

static const char *text_of(struct reading *reading, const struct json_value *value)
{
    reading->text.size = 0;
    json_add_text(&reading->text, value);
    return buffer_string(&reading->text);
}

static uint64_t place_of(const struct chrome_entry *entry)
{
    return (uint64_t)json_number_or(entry->pid, 0) << 32 ^ (uint64_t)json_number_or(entry->tid, 0);
}

/* A timeline spans decades if a host was placed by a wall clock that was never set. */
static bool read_time(const struct json_value *value, int64_t after_ns, int64_t *ns)
{
    return json_scaled(value, 3, ns) && *ns >= 0 && *ns <= EVENT_MAX_NS - after_ns;
}

/* The point of an arrow goes to the track of the slice that it follows. */
static bool find_track(struct reading *reading, uint32_t rank, uint64_t place, struct event *event)
{
    struct map_slot *kind = map_insert(&reading->place_kinds, place);
    size_t known = reading->trace->tracks.count;

    if (kind && !event_is_flow(event))
        kind->number = trace_track_kind(event);
    int64_t track = kind ? trace_track(reading->trace, rank, kind->number, place) : -1;

    event->track = (uint32_t)track;
    if (track < 0 || (size_t)track < known)
        return track >= 0;
    struct map_slot *slot = map_insert(&reading->track_places, known);

    if (slot)
        slot->number = place;
    return slot;
}

static int take_of_rank(struct reading *reading, const struct chrome_entry *entry, enum shape shape,
                        struct error *err)
{
    struct trace *trace = reading->trace;
    uint64_t rank = (uint64_t)json_number_or(entry->pid, 0) - TIMELINE_FIRST_PID;
    int64_t duration_ns = 0;
    struct event event;

    event.category = trace_category(trace, text_of(reading, entry->cat));
    if (rank >= trace->ranks.count || trace->ranks.items[rank].left_out ||
        event.category == CATEGORY_SAMPLE) {
        damage_add(reading->damage, DAMAGE_STRANGE, entry->offset, 1);
        return 0;
    }
    if (!read_time(entry->ts, 0, &event.start_ns) ||
        (shape == SHAPE_SLICE && !read_time(entry->dur, event.start_ns, &duration_ns))) {
        damage_add(reading->damage, DAMAGE_NO_TIME, entry->offset, 1);
        return 0;
    }
    event.end_ns = event.start_ns + duration_ns;
    event.shape = shape;
    event.name = json_name(&trace->names, entry->name);
    event.fields.present = 0;
    args_take_ours(&reading->args, entry->args, &event);
    args_finish(&reading->args, &event);
    if (event_is_flow(&event))
        fields_set(&event.fields, FIELD_SEQ, json_number_or(json_member(entry->all, "id"), 0));
    if (fields_has(&event.fields, FIELD_DERIVED))
        return 0;
    event.fields.present &= ~(FIELD_BIT(FIELD_MATCH) | FIELD_BIT(FIELD_TRANSFER_NS));
    /* A network send's wait is the store reader's finding, and not the matcher's. */
    if (event_op(&event) != OP_NETWORK)
        event.fields.present &= ~FIELD_BIT(FIELD_WAIT_NS);
    if (!find_track(reading, (uint32_t)rank, place_of(entry), &event))
        return error_no_memory(err);
    return reading->sink->take(reading->sink->context, &event, err);
}

static int take_sample(struct reading *reading, const struct chrome_entry *entry, struct error *err)
{
    struct trace *trace = reading->trace;
    uint64_t host = (uint64_t)json_number_or(entry->pid, 0) - (uint64_t)timeline_host_pid(trace, 0);
    struct event event = {.category = CATEGORY_SAMPLE, .shape = SHAPE_MARK};

    if (host >= trace->hosts.count || !read_time(entry->ts, 0, &event.start_ns))
        return 0;
    event.name = json_name(&trace->names, entry->name);
    int64_t track = trace_track(trace, (uint32_t)host, TRACK_SAMPLES, event.name);

    if (track < 0)
        return error_no_memory(err);
    event.track = (uint32_t)track;
    event.end_ns = event.start_ns;
    fields_set_real(
        &event.fields, FIELD_VALUE,
        strtod(text_of(reading, json_member(entry->args, field_key(FIELD_VALUE))), NULL));
    return reading->sink->take(reading->sink->context, &event, err);
}

static int take_naming(struct reading *reading, const struct chrome_entry *entry, struct error *err)
{
    if (!json_text_is(entry->name, "thread_name"))
        return 0;
    struct map_slot *slot = map_insert(&reading->track_names, place_of(entry));

    if (!slot)
        return error_no_memory(err);
    slot->number = json_name(&reading->trace->names, json_member(entry->args, "name"));
    return 0;
}

static int take_entry(void *context, const struct chrome_entry *entry, struct error *err)
{
    struct reading *reading = context;

    switch (entry->phase) {
    case 'X':
        return take_of_rank(reading, entry, SHAPE_SLICE, err);
    case 'i':
        return take_of_rank(reading, entry, SHAPE_MARK, err);
    case 'C':
        return entry->cat ? take_of_rank(reading, entry, SHAPE_COUNTER, err)
                          : take_sample(reading, entry, err);
    case 's':
    case 'f':
        if (json_text_is(entry->cat, TIMELINE_LAUNCH_FLOW) ||
            json_text_is(entry->cat, TIMELINE_TRANSFER_FLOW))
            return 0;
        return take_of_rank(reading, entry, entry->phase == 's' ? SHAPE_FLOW_START : SHAPE_FLOW_END,
                            err);
    case 'M':
        return take_naming(reading, entry, err);
    default:
        return 0;
    }
}

static int take_key(void *context, const char *key, struct json *json, struct error *err)
{
    struct reading *reading = context;
    struct trace *trace = reading->trace;

    if (!trace->texts || strcmp(key, "sources") != 0 || !json_take(json, '[')) {
        json_copy(json, NULL, 0);
        return 0;
    }
    for (const struct json_value *source; json_more(json, ']') && (source = json_read(json, 0));) {
        reading->text.size = 0;
        json_add_value(&reading->text, source);
        if (reading->text.failed ||
            !ARRAY_PUSH(trace->sources, spill_buffer_add_sized(trace->texts, reading->text.data,
                                                               reading->text.size)))
            return error_no_memory(err);
    }
    return 0;
}

static int read_timeline(void *state, const struct sort_budget *budget,
                         const struct event_sink *sink, struct error *err)
{
    struct reading *reading = state;
    size_t count = reading->parts.count;
    struct damage *damages = calloc(count, sizeof(*damages));
    struct damaged_file *files = calloc(count, sizeof(*files));
    int rc = damages && files ? 0 : error_no_memory(err);

    (void)budget;
    reading->sink = sink;
    for (size_t i = 0; i < count && rc == 0; i++) {
        const struct input_file *file = &reading->parts.items[i].file;
        struct chrome_visitor visitor = {reading, &damages[i], take_key, .on_entry = take_entry};

        files[i] = (struct damaged_file){file->path, &damages[i]};
        reading->damage = &damages[i];
        rc = chrome_walk_file(file->path, file->format, &visitor, err);
    }
    MAP_EACH (slot, &reading->track_places) {
        const struct map_slot *name = map_find(&reading->track_names, slot->number);
        reading->trace->tracks.items[slot->key].name = name ? (uint32_t)name->number : 0;
    }
    if (rc == 0)
        damage_note(reading->trace, files, count);
    free(damages);
    free(files);
    return rc;
}

static bool detect_key(const char *key, int value_start)
{
    (void)value_start;
    return !strcmp(key, "clustertrace") || !strcmp(key, TIMELINE_RANK_KEY);
}

static const struct native_reader reader = {open_timeline, read_timeline, close_timeline};

const struct trace_format timeline_json_format = {FORMAT_NAME, .detect_key = detect_key,
                                                  .reader = &reader};

const struct trace_format timeline_pftrace_format = {FORMAT_NAME, .detect_head = pftrace_is_ours,
                                                     .to_json = pftrace_to_json_open,
                                                     .reader = &reader};

const struct trace_format timeline_xplane_format = {
    FORMAT_NAME, .detect_head = xplane_is_ours, .to_json = xplane_to_json_open, .reader = &reader};
