/* Reads one of our own timelines back, as JSON or through a converter. Its times are aligned
 * already. Matches, their arrows, our bandwidth and memory counters and derived slices are dropped,
 * since they are computed again from the other events. */
#include <stdlib.h>

#include "merge/read/common/args.h"
#include "merge/read/protobuf/to_json.h"
#include "merge/read/timeline/timeline_parts.h"
#include "merge/timeline_format.h"

#define FORMAT_NAME "clustertrace timeline"

struct timeline_in {
    timeline_parts parts;
    struct trace *trace;
    const struct event_sink *sink;
    struct args args;
    struct damage *damage; /* of the file being read */
    struct buffer text;
    struct map track_names;   /* name ids, by thread_key() */
    struct map track_threads; /* thread_key(), by track */
    struct map thread_kinds;  /* the track kind of the last slice, by thread_key() */
};

static void close_timeline(void *state)
{
    struct timeline_in *reader = state;

    free(reader->parts.items);
    args_free(&reader->args);
    buffer_free(&reader->text);
    map_free(&reader->track_names);
    map_free(&reader->track_threads);
    map_free(&reader->thread_kinds);
}

static int open_timeline(const struct input_request *request, const struct input_file *files,
                         size_t count, struct trace *trace, void *state, struct error *err)
{
    struct timeline_in *reader = state;

    reader->trace = trace;
    args_start(&reader->args, trace);

    int rc = timeline_parts_open(files, count, trace, &reader->parts, err);
    if (rc == 0 && request->attempt != UNKNOWN && request->attempt != trace->attempt)
        return error_set(err, -ENOENT, "%s holds only attempt %lld; its store has the others",
                         files[0].path, (long long)trace->attempt);
    return rc;
}

static uint64_t thread_key(const struct chrome_entry *entry)
{
    return (uint64_t)json_number_or(entry->pid, 0) << 32 ^ (uint64_t)json_number_or(entry->tid, 0);
}

/* The limit is this wide because a timeline can span decades, if a host was placed by a wall clock
 * that was never set. */
static bool read_time(const struct json_value *value, int64_t after_ns, int64_t *ns)
{
    return json_scaled(value, 3, ns) && *ns >= 0 && *ns <= EVENT_MAX_NS - after_ns;
}

/* Sets the event's track. An end of an arrow goes to the track of the slice before it. Returns
 * false when out of memory. */
static bool find_track(struct timeline_in *reader, uint32_t rank, uint64_t key, struct event *event)
{
    struct map_slot *kind = map_insert(&reader->thread_kinds, key);
    size_t known = reader->trace->tracks.count;

    if (kind && !event_is_flow(event))
        kind->number = trace_track_kind(event);
    int64_t track = kind ? trace_track(reader->trace, rank, kind->number, key) : -1;

    event->track = (uint32_t)track;
    return track >= 0 && ((size_t)track < known || map_set(&reader->track_threads, known, key));
}

static int take_of_rank(struct timeline_in *reader, const struct chrome_entry *entry,
                        enum shape shape, struct error *err)
{
    struct trace *trace = reader->trace;
    uint64_t rank = (uint64_t)json_number_or(entry->pid, 0) - TIMELINE_FIRST_PID;
    int64_t duration_ns = 0;
    struct event event;

    event.category = trace_category(trace, json_text(&reader->text, entry->cat));
    if (rank >= trace->ranks.count || trace->ranks.items[rank].left_out ||
        event.category == CATEGORY_SAMPLE) {
        damage_add(reader->damage, DAMAGE_STRANGE, entry->offset, 1);
        return 0;
    }
    if (!read_time(entry->ts, 0, &event.start_ns) ||
        (shape == SHAPE_SLICE && !read_time(entry->dur, event.start_ns, &duration_ns))) {
        damage_add(reader->damage, DAMAGE_NO_TIME, entry->offset, 1);
        return 0;
    }
    event.end_ns = event.start_ns + duration_ns;
    event.shape = shape;
    event.name = json_name(&trace->names, entry->name);
    event.fields.present = 0;
    args_take_ours(&reader->args, entry->args, &event);
    args_finish(&reader->args, &event);
    if (event_is_flow(&event))
        fields_set(&event.fields, FIELD_SEQ, json_number_or(json_member(entry->all, "id"), 0));
    if (fields_has(&event.fields, FIELD_DERIVED))
        return 0;
    event.fields.present &= ~(FIELD_BIT(FIELD_MATCH) | FIELD_BIT(FIELD_TRANSFER_NS));
    /* The wait of a network send was found by the store's reader, so matching would not restore
     * it. */
    if (event_op(&event) != OP_NETWORK)
        event.fields.present &= ~FIELD_BIT(FIELD_WAIT_NS);
    if (!find_track(reader, (uint32_t)rank, thread_key(entry), &event))
        return error_no_memory(err);
    return reader->sink->take(reader->sink->context, &event, err);
}

static int take_sample(struct timeline_in *reader, const struct chrome_entry *entry,
                       struct error *err)
{
    struct trace *trace = reader->trace;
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
        strtod(json_text(&reader->text, json_member(entry->args, field_key(FIELD_VALUE))), NULL));
    return reader->sink->take(reader->sink->context, &event, err);
}

static int take_naming(struct timeline_in *reader, const struct chrome_entry *entry,
                       struct error *err)
{
    if (!json_text_is(entry->name, "thread_name"))
        return 0;
    uint32_t name = json_name(&reader->trace->names, json_member(entry->args, "name"));

    return map_set(&reader->track_names, thread_key(entry), name) ? 0 : error_no_memory(err);
}

static int take_entry(void *context, const struct chrome_entry *entry, struct error *err)
{
    struct timeline_in *reader = context;

    switch (entry->phase) {
    case 'X':
        return take_of_rank(reader, entry, SHAPE_SLICE, err);
    case 'i':
        return take_of_rank(reader, entry, SHAPE_MARK, err);
    case 'C':
        return entry->cat ? take_of_rank(reader, entry, SHAPE_COUNTER, err)
                          : take_sample(reader, entry, err);
    case 's':
    case 'f':
        if (json_text_is(entry->cat, TIMELINE_LAUNCH_FLOW) ||
            json_text_is(entry->cat, TIMELINE_TRANSFER_FLOW))
            return 0;
        return take_of_rank(reader, entry, entry->phase == 's' ? SHAPE_FLOW_START : SHAPE_FLOW_END,
                            err);
    case 'M':
        return take_naming(reader, entry, err);
    default:
        return 0;
    }
}

/* Keeps the descriptions of the imported files that the timeline was made from. */
static int take_key(void *context, const char *key, struct json *json, struct error *err)
{
    struct timeline_in *reader = context;
    struct trace *trace = reader->trace;

    if (!trace->texts || strcmp(key, "sources") != 0 || !json_take(json, '[')) {
        json_copy(json, NULL, 0);
        return 0;
    }
    for (const struct json_value *source; json_more(json, ']') && (source = json_read(json, 0));) {
        reader->text.size = 0;
        json_add_value(&reader->text, source);
        if (reader->text.failed ||
            !ARRAY_PUSH(trace->sources,
                        spill_buffer_add_sized(trace->texts, reader->text.data, reader->text.size)))
            return error_no_memory(err);
    }
    return 0;
}

static int read_timeline(void *state, const struct sort_budget *budget,
                         const struct event_sink *sink, struct error *err)
{
    struct timeline_in *reader = state;
    size_t count = reader->parts.count;
    struct damaged_file *files = calloc(count, sizeof(*files));
    int rc = files ? 0 : error_no_memory(err);

    (void)budget;
    reader->sink = sink;
    for (size_t i = 0; i < count && rc == 0; i++) {
        struct timeline_part *part = &reader->parts.items[i];
        struct chrome_visitor visitor = {reader, &part->damage, take_key, .on_entry = take_entry};

        files[i] = (struct damaged_file){part->file.path, &part->damage};
        reader->damage = &part->damage;
        rc = chrome_walk_file(part->file.path, part->file.format, &visitor, err);
    }
    MAP_EACH (slot, &reader->track_threads)
        reader->trace->tracks.items[slot->key].name =
            (uint32_t)map_get(&reader->track_names, slot->number);
    if (rc == 0)
        damage_note(reader->trace, files, count);
    free(files);
    return rc;
}

static bool detect_key(const char *key, int value_start)
{
    (void)value_start;
    return !strcmp(key, "clustertrace") || !strcmp(key, TIMELINE_RANK_KEY);
}

static const struct native_reader native = {sizeof(struct timeline_in), open_timeline,
                                            read_timeline, close_timeline};

const struct trace_format timeline_json_format = {FORMAT_NAME, .detect_key = detect_key,
                                                  .reader = &native};

const struct trace_format timeline_pftrace_format = {FORMAT_NAME, .detect_head = pftrace_is_ours,
                                                     .to_json = pftrace_to_json_open,
                                                     .reader = &native};

const struct trace_format timeline_xplane_format = {
    FORMAT_NAME, .detect_head = xplane_is_ours, .to_json = xplane_to_json_open, .reader = &native};
