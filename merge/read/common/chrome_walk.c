#include "merge/read/common/chrome_walk.h"

#include "merge/read/protobuf/to_json.h"

/* The parser records an entry's members and those of its "args". */
#define ENTRY_DEPTH 2

static const char *const entry_keys[] = {"ph",  "cat", "name", "pid", "tid", "ts",
                                         "dur", "id",  "args", "s",   "bp",  NULL};

/* Top-level keys that tools write after traceEvents. Recovery from an error looks for them. */
static const char *const later_keys[] = {
    "traceName", "displayTimeUnit", "baseTimeNanoseconds", "distributedInfo", "schemaVersion",
    "metadata",  "ExtraInfo",       "otherData",           "clustertrace",    "sources",
    NULL,
};

static const char *const events_key[] = {"traceEvents", NULL};

struct walk {
    struct json *json;
    const char *path;
    struct chrome_visitor *visitor;
    struct error *err;
    bool ended; /* no more text can be read */
};

static size_t read_text(void *context, void *out, size_t capacity, enum json_fault *fault)
{
    static const enum json_fault faults[] = {
        [DECOMPRESSOR_FINE] = JSON_FINE,
        [DECOMPRESSOR_CUT_SHORT] = JSON_CUT_SHORT,
        [DECOMPRESSOR_DAMAGED] = JSON_DAMAGED,
        [DECOMPRESSOR_UNREADABLE] = JSON_UNREADABLE,
    };
    const struct chrome_file *file = context;
    size_t size;

    if (file->converter) {
        size = to_json_read(file->converter, out, capacity);
        *fault = file->converter->text.failed ? JSON_NO_MEMORY : faults[file->converter->fault];
    } else {
        size = decompressor_read(file->bytes, out, capacity);
        *fault = faults[decompressor_fault(file->bytes)];
    }
    return size;
}

int chrome_file_open(struct chrome_file *file, const char *path, const struct trace_format *format,
                     struct error *err)
{
    *file = (struct chrome_file){.path = path};
    int rc = format->to_json ? format->to_json(path, &file->converter, err)
                             : decompressor_open(path, &file->bytes, err);

    return rc < 0 ? rc : json_open(&file->json, read_text, file, err);
}

void chrome_file_close(struct chrome_file *file)
{
    json_close(&file->json);
    to_json_close(file->converter);
    decompressor_close(file->bytes);
}

/* Records the parser's fault as damage. Only an exceeded limit or a lack of memory is an error. */
static int take_fault(struct walk *walk)
{
    static const enum damage_cause causes[] = {
        [JSON_SYNTAX] = DAMAGE_SYNTAX,
        [JSON_CUT_SHORT] = DAMAGE_CUT_SHORT,
        [JSON_DAMAGED] = DAMAGE_COMPRESSION,
        [JSON_UNREADABLE] = DAMAGE_UNREADABLE,
    };
    const struct json *json = walk->json;

    if (json->fault == JSON_NO_MEMORY)
        return error_no_memory(walk->err);
    if (json->fault >= JSON_TOO_DEEP)
        return error_set(walk->err, -E2BIG,
                         "%s is refused, since at byte %lld %s; no profiler writes that, so check "
                         "that it is the right file",
                         walk->path, (long long)json->fault_offset, json_fault_text(json->fault));
    if (json->fault)
        damage_add(walk->visitor->damage, causes[json->fault], json->fault_offset, 1);
    walk->ended |= json->fault > JSON_SYNTAX;
    return 0;
}

static void take_flags(struct damage *damage, unsigned flags, int64_t offset)
{
    if (flags & JSON_BAD_BYTES)
        damage_add(damage, DAMAGE_ENCODING, offset, 1);
    if (flags & (JSON_BARE_WORD | JSON_NO_VALUE))
        damage_add(damage, DAMAGE_BARE_WORD, offset, 1);
    if (flags & JSON_BARE_QUOTES)
        damage_add(damage, DAMAGE_QUOTES, offset, 1);
}

static void find_members(const struct json_value *object, struct chrome_entry *entry)
{
    JSON_EACH (member, object) {
        if (json_key_is(member, "ph"))
            entry->phase = (char)(member->size ? *member->text : '\0');
        else if (json_key_is(member, "ts"))
            entry->ts = member;
        else if (json_key_is(member, "pid"))
            entry->pid = member;
        else if (json_key_is(member, "tid"))
            entry->tid = member;
        else if (json_key_is(member, "cat"))
            entry->cat = member;
        else if (json_key_is(member, "dur"))
            entry->dur = member;
        else if (json_key_is(member, "name"))
            entry->name = member;
        else if (json_key_is(member, "args") && member->type == JSON_OBJECT)
            entry->args = member;
        else
            entry->has_others = true;
    }
}

bool chrome_entry_holds(const struct chrome_entry *entry, const struct json_value *member)
{
    return member == entry->ts || member == entry->pid || member == entry->tid ||
           member == entry->cat || member == entry->dur || member == entry->name ||
           member == entry->args || json_key_is(member, "ph");
}

static const struct json_value *read_entry(struct json *json)
{
    const struct json_value *value = json_read_element(json, ENTRY_DEPTH);
    enum json_fault fault = json->fault;
    int64_t fault_offset = json->fault_offset;

    /* After a syntax error, try again with unescaped quotes allowed in strings. A stray quote can
     * also make a string run to the end of the file, which looks like truncation. */
    if (value || (fault != JSON_SYNTAX && fault != JSON_CUT_SHORT) ||
        (value = json_read_repairing(json, ENTRY_DEPTH, entry_keys)))
        return value;
    json->fault = fault;
    json->fault_offset = fault_offset;
    return NULL;
}

static int take_entry(struct walk *walk)
{
    struct json *json = walk->json;
    struct chrome_entry entry = {.offset = json_offset(json)};

    if (json_peek(json) != '{') {
        json->fault = JSON_SYNTAX;
        json->fault_offset = entry.offset;
    }
    if (json->fault || !(entry.all = read_entry(json))) {
        int rc = take_fault(walk);

        if (rc == 0 && !walk->ended)
            json_recover(json, entry_keys, later_keys);
        walk->ended |= json_peek(json) == JSON_EOF;
        return rc;
    }
    if (entry.all->flags & JSON_MALFORMED)
        take_flags(walk->visitor->damage, entry.all->flags, entry.offset);
    find_members(entry.all, &entry);
    /* Some writers end the array with an empty object. */
    return json_first(entry.all) && walk->visitor->on_entry
               ? walk->visitor->on_entry(walk->visitor->context, &entry, walk->err)
               : 0;
}

/* Reads the array of entries. The format allows a document that is only this array to lack its
 * closing bracket, which `may_stay_open` says. */
static int take_entries(struct walk *walk, bool may_stay_open)
{
    int rc = 0;

    walk->visitor->has_events = true;
    while (rc == 0 && !walk->ended && json_more(walk->json, ']'))
        rc = take_entry(walk);
    if (rc || walk->ended)
        return rc;
    walk->ended = walk->json->fault;
    return may_stay_open && !json_end_fault(walk->json) ? 0 : take_fault(walk);
}

/* Reads one top-level key and its value. A fault in the text is left in `json`, and 0 returned. */
static int take_key(struct walk *walk, struct buffer *key)
{
    struct json *json = walk->json;

    key->size = 0;
    if (!json_read_key(json, key))
        return 0;
    if (!strcmp(buffer_string(key), *events_key) && json_take(json, '[')) {
        int rc = take_entries(walk, false);

        json->fault = JSON_FINE;
        return rc;
    }
    if (walk->visitor->on_key)
        return walk->visitor->on_key(walk->visitor->context, buffer_string(key), json, walk->err);
    json_copy(json, NULL, 0);
    return 0;
}

static int take_object(struct walk *walk)
{
    struct json *json = walk->json;
    struct buffer key = {0};
    int rc = 0;

    walk->visitor->is_object = true;
    while (rc == 0 && !walk->ended && (json_more(json, '}') || json->fault)) {
        if (!json->fault)
            rc = take_key(walk, &key);
        if (rc || !json->fault || (rc = take_fault(walk)) || walk->ended)
            continue;
        json_recover_key(json, walk->visitor->has_events ? later_keys : events_key);
        walk->ended = json_peek(json) == JSON_EOF;
    }
    buffer_free(&key);
    return rc;
}

int chrome_walk(struct chrome_file *file, struct chrome_visitor *visitor, struct error *err)
{
    const struct to_json *conv = file->converter;
    struct json *json = &file->json;
    struct walk walk = {json, file->path, visitor, err, false};
    int rc = 0;

    if (json_take(json, '['))
        rc = take_entries(&walk, true);
    else if (json_take(json, '{'))
        rc = take_object(&walk);
    if (rc == 0 && !walk.ended && json_peek(json) == JSON_EOF) {
        /* A wrong gzip checksum shows only at the end of the file. */
        json->fault = json_end_fault(json);
        json->fault_offset = conv ? conv->fault_offset : json_offset(json);
        rc = take_fault(&walk);
    }
    if (rc == 0 && conv && conv->skipped)
        damage_add(visitor->damage, DAMAGE_PROTOBUF, conv->first_skipped_offset, conv->skipped);
    if (walk.ended)
        json_give_up(json);
    return rc;
}

int chrome_walk_file(const char *path, const struct trace_format *format,
                     struct chrome_visitor *visitor, struct error *err)
{
    struct chrome_file file;
    int rc = chrome_file_open(&file, path, format, err);

    if (rc == 0)
        rc = chrome_walk(&file, visitor, err);
    chrome_file_close(&file);
    return rc;
}

bool chrome_walk_has_more(struct json *json, struct damage *damage)
{
    while (json_take(json, '\0'))
        continue;
    int c = json_peek(json);

    if (c != JSON_EOF && c != '{' && c != '[')
        damage_add(damage, DAMAGE_SYNTAX, json_offset(json), 1);
    return c == '{' || c == '[';
}
