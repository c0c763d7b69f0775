#include "merge/read/timeline_header.h"

#include "merge/read/json.h"

static int64_t number_or(struct json *json, int64_t otherwise)
{
    int64_t value;
    return json_scaled(json, 0, &value) ? value : otherwise;
}

static int64_t amount_or(struct json *json, int64_t otherwise)
{
    int64_t value = number_or(json, -1);
    return value < 0 || value > EVENT_MAX_NS ? otherwise : value;
}

static int choice_or(struct json *json, const char *const *names, int count, int otherwise)
{
    const char *name = json_string(json);

    for (int i = 0; i < count; i++) {
        if (!strcmp(names[i], name))
            return i;
    }
    return otherwise;
}

static int read_host(struct json *json, struct trace *trace)
{
    const char *name = json_string(json);
    return *name ? trace_host(trace, name) : -1;
}

static uint32_t read_name(struct json *json, struct trace *trace)
{
    return names_add_string(&trace->names, json_string(json));
}

static void read_rank(struct json *json, struct trace *trace)
{
    struct rank found = {.host = -1, .code = UNKNOWN};
    int64_t number = -1;

    while (json_key(json)) {
        if (json_text_is(json, "rank"))
            number = number_or(json, -1);
        else if (json_text_is(json, "host"))
            found.host = read_host(json, trace);
        else if (json_text_is(json, "lost"))
            found.lost = amount_or(json, 0) % (INT64_C(1) << 42);
        else if (json_text_is(json, "end"))
            found.end = choice_or(json, rank_end_names, RANK_END_COUNT, RANK_UNKNOWN);
        else if (json_text_is(json, "end_code"))
            found.code = number_or(json, UNKNOWN);
        else
            json_skip(json, json_next(json));
    }
    struct rank *rank = trace_rank(trace, number);
    if (rank)
        *rank = found;
}

static void read_clock(struct json *json, struct trace *trace)
{
    struct host found = {0, METHOD_NONE, UNKNOWN, UNKNOWN};
    int host = -1;

    while (json_key(json)) {
        if (json_text_is(json, "host"))
            host = read_host(json, trace);
        else if (json_text_is(json, "method"))
            found.method = choice_or(json, clock_method_names, METHOD_COUNT, METHOD_NONE);
        else if (json_text_is(json, "error_ns"))
            found.error_ns = amount_or(json, UNKNOWN);
        else if (json_text_is(json, "drift_ppb"))
            found.drift_ppb = number_or(json, UNKNOWN);
        else
            json_skip(json, json_next(json));
    }
    if (host >= 0) {
        found.name = trace->hosts.items[host].name;
        trace->hosts.items[host] = found;
    }
}

static void read_note(struct json *json, struct trace *trace)
{
    struct note note = {0};

    while (json_key(json)) {
        if (json_text_is(json, "text"))
            note.text = read_name(json, trace);
        else if (json_text_is(json, "ranks"))
            note.ranks = read_name(json, trace);
        else
            json_skip(json, json_next(json));
    }
    trace->failed |= !ARRAY_PUSH(trace->notes, note);
}

static void read_rows(struct json *json, struct trace *trace,
                      void (*read_row)(struct json *, struct trace *))
{
    for (bool inside = json_enter(json, JSON_ARRAY); inside && json_next_object(json);)
        read_row(json, trace);
}

/* Returns the schema. */
static int64_t read_ours(struct json *json, struct trace *trace)
{
    int64_t schema = 0;

    for (bool inside = json_enter(json, JSON_OBJECT); inside && json_key(json);) {
        if (json_text_is(json, "schema"))
            schema = number_or(json, 0);
        else if (json_text_is(json, "job"))
            trace->job = read_name(json, trace);
        else if (json_text_is(json, "attempt"))
            trace->attempt = amount_or(json, 0);
        else if (json_text_is(json, "reference_host"))
            trace->reference_host = read_name(json, trace);
        else if (json_text_is(json, "duration_ns"))
            trace->duration_ns = amount_or(json, 0);
        else if (json_text_is(json, "ranks"))
            read_rows(json, trace, read_rank);
        else if (json_text_is(json, "clocks"))
            read_rows(json, trace, read_clock);
        else if (json_text_is(json, "notes"))
            read_rows(json, trace, read_note);
        else
            json_skip(json, json_next(json));
    }
    return schema;
}

/* We write both before the events, but another program may have saved the file since. */
static int64_t read_top_level(struct json *json, struct trace *trace)
{
    int64_t schema = 0, base_ns = UNKNOWN;

    for (bool inside = json_next(json) == JSON_OBJECT;
         inside && (!schema || base_ns == UNKNOWN) && json_key(json);) {
        if (json_text_is(json, "clustertrace"))
            schema = read_ours(json, trace);
        else if (json_text_is(json, "baseTimeNanoseconds"))
            base_ns = number_or(json, 0);
        else
            json_skip(json, json_next(json));
    }
    trace->base_unix_ns = base_ns == UNKNOWN ? 0 : base_ns;
    return schema;
}

int timeline_header_read(const char *path, struct trace *trace, struct error *err)
{
    struct json json;
    int rc = json_open(&json, path, err);
    int64_t schema = rc == 0 ? read_top_level(&json, trace) : 0;

    if (rc == 0 && json.problem)
        rc = error_set(err, -EBADMSG,
                       "cannot read %s: %s, at byte %lld of its text; 'collector merge' can "
                       "make a timeline again from its store",
                       path, json.problem, (long long)json_offset(&json));
    else if (rc == 0 && schema > TRACE_SCHEMA)
        rc = error_set(err, -ENOTSUP,
                       "%s has schema %lld, and this clustertrace reads up to %d; upgrade it", path,
                       (long long)schema, TRACE_SCHEMA);
    else if (rc == 0 && (schema < 1 || !trace->ranks.count))
        rc = error_set(err, -EINVAL,
                       "%s is JSON, but no timeline that clustertrace wrote; other tools' "
                       "traces cannot be read, so record the job with gpuagent",
                       path);
    json_close(&json);
    return rc;
}
