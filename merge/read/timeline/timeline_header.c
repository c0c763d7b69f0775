/* Parses the header of one of our timelines, which is the top-level key "clustertrace". */
#include <stdlib.h>

#include "merge/read/timeline/timeline_parts.h"

struct header_search {
    struct trace *trace;
    int64_t schema, base_ns;
};

/* Returns a member that is a number from 0 to EVENT_MAX_NS, or else `otherwise`. */
static int64_t amount_or(const struct json_value *row, const char *key, int64_t otherwise)
{
    int64_t value = json_number_or(json_member(row, key), -1);
    return value < 0 || value > EVENT_MAX_NS ? otherwise : value;
}

static int choice_or(const struct json_value *value, const char *const *names, int count,
                     int otherwise)
{
    for (int i = 0; i < count; i++) {
        if (json_text_is(value, names[i]))
            return i;
    }
    return otherwise;
}

static uint32_t name_at(struct trace *trace, const struct json_value *row, const char *key)
{
    return json_name(&trace->names, json_member(row, key));
}

static void read_clock(const struct json_value *row, struct trace *trace)
{
    const struct json_value *named = json_member(row, "host");
    struct buffer scratch = {0};
    const char *name =
        json_text(&scratch, json_is(named, JSON_STRING) ? named : json_member(row, "name"));
    int at = *name ? trace_host(trace, name) : -1;

    buffer_free(&scratch);
    if (at < 0)
        return;
    struct host *host = &trace->hosts.items[at];

    host->anonymous = !json_is(named, JSON_STRING);
    host->method =
        choice_or(json_member(row, "method"), clock_method_names, METHOD_COUNT, METHOD_NONE);
    host->error_ns = amount_or(row, "error_ns", UNKNOWN);
    host->drift_ppb = json_number_or(json_member(row, "drift_ppb"), UNKNOWN);
}

static int host_of(const struct json_value *row, struct trace *trace)
{
    const struct map_slot *named = map_find(&trace->host_by_name, name_at(trace, row, "host"));
    int64_t clock = named ? (int64_t)named->number - 1 : amount_or(row, "clock", -1);

    return clock < (int64_t)trace->hosts.count ? (int)clock : -1;
}

/* Finds or adds a rank. Ranks that are added on the way count as left out, until a row describes
 * them. */
static struct rank *reach_rank(struct trace *trace, int64_t number)
{
    size_t known = trace->ranks.count;
    struct rank *rank = trace_rank(trace, number);

    while (known < trace->ranks.count)
        trace->ranks.items[known++].left_out = true;
    return rank;
}

static void read_rank(const struct json_value *row, struct trace *trace)
{
    struct rank *rank = reach_rank(trace, amount_or(row, "rank", -1));
    uint32_t exception = name_at(trace, row, "exception");

    if (rank)
        *rank = (struct rank){
            .host = host_of(row, trace),
            .end = choice_or(json_member(row, "end"), rank_end_names, RANK_END_COUNT, RANK_UNKNOWN),
            .code = json_number_or(json_member(row, "end_code"), UNKNOWN),
            .lost = amount_or(row, "lost", 0) % (INT64_C(1) << 42),
            .heard_unix_ns = json_number_or(json_member(row, "heard_ns"), UNKNOWN),
            .was_stopped = json_is(json_member(row, "stopped"), JSON_TRUE),
            .was_dismissed = json_is(json_member(row, "dismissed"), JSON_TRUE),
            .raised_unix_ns = json_number_or(json_member(row, "raised_ns"), UNKNOWN),
            .exception = exception,
            .exception_kind = exception_kind_of(trace_name(trace, exception)),
        };
}

static int64_t unix_time_of(const struct trace *trace, const struct rank *rank, int64_t time_ns)
{
    bool is_known = !rank->left_out && time_ns >= -EVENT_MAX_NS && time_ns <= EVENT_MAX_NS;

    return is_known ? time_ns + trace->base_unix_ns : 0;
}

/* Converts the ranks' end times to Unix time. That waits until now because baseTimeNanoseconds may
 * come after the header. */
static void add_base(struct trace *trace)
{
    for (struct rank *rank = trace->ranks.items; rank < ARRAY_END(trace->ranks); rank++) {
        rank->heard_unix_ns = unix_time_of(trace, rank, rank->heard_unix_ns);
        rank->raised_unix_ns = unix_time_of(trace, rank, rank->raised_unix_ns);
    }
}

static void read_note(const struct json_value *row, struct trace *trace)
{
    struct note note = {.text = name_at(trace, row, "text"), .ranks = name_at(trace, row, "ranks")};

    note.is_remark = json_is(json_member(row, "warning"), JSON_FALSE);
    trace->failed |= !ARRAY_PUSH(trace->notes, note);
}

static void read_ours(const struct json_value *ours, struct trace *trace)
{
    const struct json_value *clocks = json_member(ours, "clocks"),
                            *ranks = json_member(ours, "ranks"),
                            *notes = json_member(ours, "notes");

    trace->job = name_at(trace, ours, "job");
    trace->attempt = amount_or(ours, "attempt", 0);
    trace->capture = amount_or(ours, "capture", 0);
    trace->reference_host = name_at(trace, ours, "reference_host");
    trace->duration_ns = amount_or(ours, "duration_ns", 0);
    trace->partial = json_is(json_member(ours, "partial"), JSON_TRUE);
    JSON_EACH (row, clocks)
        read_clock(row, trace);
    JSON_EACH (row, ranks)
        read_rank(row, trace);
    JSON_EACH (row, notes)
        read_note(row, trace);
    if (!trace->gpus.size && json_is(json_member(ours, "gpus"), JSON_ARRAY))
        json_add_value(&trace->gpus, json_member(ours, "gpus"));
    trace->failed |= trace->gpus.failed;
    if (trace->ranks.count && json_is(json_member(ours, "reduced"), JSON_OBJECT)) {
        json_add_value(&trace->reduced, json_member(ours, "reduced"));
        json_add_value(&trace->whole_ranks, ranks);
        trace->failed |= trace->reduced.failed || trace->whole_ranks.failed;
    }
    if (trace->ranks.count)
        reach_rank(trace, amount_or(ours, "world_size", 0) - 1);
}

/* Stops as soon as it has both keys. We write them before the events, but another program may have
 * reordered the file since. */
static int take_key(void *context, const char *key, struct json *json, struct error *err)
{
    struct header_search *search = context;

    (void)err;
    if (!strcmp(key, "clustertrace") && !search->schema) {
        const struct json_value *ours = json_read(json, JSON_MAX_DEPTH);

        search->schema = amount_or(ours, "schema", 0);
        read_ours(ours, search->trace);
    } else if (!strcmp(key, "baseTimeNanoseconds")) {
        search->base_ns = json_number_or(json_read(json, 0), 0);
    } else {
        json_copy(json, NULL, 0);
    }
    return search->schema && search->base_ns != UNKNOWN ? CHROME_STOP : 0;
}

int timeline_header_read(const struct input_file *file, struct trace *trace, struct error *err)
{
    struct header_search search = {trace, 0, UNKNOWN};
    struct damage damage = {0};
    struct chrome_visitor visitor = {&search, &damage, .on_key = take_key};
    const char *path = file->path;
    int rc = chrome_walk_file(path, file->format, &visitor, err);

    if (rc < 0)
        return rc;
    trace->base_unix_ns =
        llabs(MAX(search.base_ns, -EVENT_MAX_NS)) < EVENT_MAX_NS ? search.base_ns : 0;
    add_base(trace);
    if (search.schema > TRACE_SCHEMA)
        return error_set(err, -ENOTSUP,
                         "%s has schema %lld, and this clustertrace reads up to %d; upgrade it",
                         path, (long long)search.schema, TRACE_SCHEMA);
    if (search.schema < 1 || !trace->ranks.count)
        return error_set(err, -EBADMSG,
                         "cannot read the header of the timeline %s: %s; 'collector merge' can "
                         "make it again from its store or traces",
                         path,
                         damage_explain(&damage) ? damage_explain(&damage) : "it has no ranks");
    return 0;
}
