#include "merge/read/timeline/timeline_parts.h"

#include <assert.h>
#include <stdlib.h>

#include "base/text.h"
#include "merge/timeline_format.h"

/* Reads the next key and returns its number, if it is the `wanted` key. */
static int64_t take_number(struct json *json, const char *wanted, int64_t otherwise)
{
    struct buffer key = {0};
    bool is_there =
        json_more(json, '}') && json_read_key(json, &key) && !strcmp(buffer_string(&key), wanted);

    buffer_free(&key);
    return is_there ? json_number_or(json_read(json, 0), otherwise) : otherwise;
}

static int add_part(timeline_parts *parts, const struct input_file *input, struct error *err)
{
    struct timeline_part part = {*input, .rank = -1};
    struct chrome_file file;
    int rc = chrome_file_open(&file, input->path, input->format, err);

    if (rc == 0 && json_take(&file.json, '{') &&
        (part.rank = take_number(&file.json, TIMELINE_RANK_KEY, -1)) >= 0)
        part.number = take_number(&file.json, TIMELINE_PART_KEY, 0);
    chrome_file_close(&file);
    return rc < 0 || ARRAY_PUSH(*parts, part) ? rc : error_no_memory(err);
}

static int compare_parts(const void *left, const void *right)
{
    const struct timeline_part *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->number != b->number ? COMPARE(a->number, b->number)
                                  : strcmp(a->file.path, b->file.path);
}

static int check_same_run(const struct trace *trace, const char *first,
                          const struct timeline_part *part, struct error *err)
{
    struct trace other = {0};
    int rc = timeline_header_read(&part->file, &other, err);

    if (rc == 0 &&
        (part->rank < 0 || other.base_unix_ns != trace->base_unix_ns ||
         other.duration_ns != trace->duration_ns || other.ranks.count != trace->ranks.count ||
         strcmp(trace_name(&other, other.job), trace_name(trace, trace->job)) != 0))
        rc = error_set(err, -EINVAL, "%s and %s are separate timelines; name one", first,
                       part->file.path);
    trace_free(&other);
    return rc;
}

static void drop_copies(timeline_parts *parts, struct trace *trace)
{
    size_t kept = 0;

    for (size_t i = 0; i < parts->count; i++) {
        struct timeline_part part = parts->items[i];
        const struct timeline_part *last = kept ? &parts->items[kept - 1] : NULL;
        bool continues = last && last->rank == part.rank;

        if ((last && last->rank < 0) ||
            (continues && (!last->number || last->number == part.number)))
            continue;
        if (part.number > 1 && (!continues || last->number != part.number - 1))
            trace_note(trace, "",
                       "the file before %s is missing, so some of that rank's events are too",
                       part.file.path);
        parts->items[kept++] = part;
    }
    parts->count = kept;
}

static void leave_out_absent(const timeline_parts *parts, struct trace *trace)
{
    ARRAY(int) absent = {0};
    struct buffer list = {0};
    size_t at = 0;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        while (at < parts->count && parts->items[at].rank < (int64_t)i)
            at++;
        if ((at < parts->count && parts->items[at].rank == (int64_t)i) ||
            trace->ranks.items[i].host < 0)
            continue;
        trace->ranks.items[i] = (struct rank){.host = -1, .code = UNKNOWN, .left_out = true};
        trace->partial = true;
        trace->failed |= !ARRAY_PUSH(absent, (int)i);
    }
    text_add_ranges(&list, absent.items, absent.count);
    if (absent.count)
        trace_note(trace, buffer_string(&list),
                   "no file was given, so it is left out of the trace");
    buffer_free(&list);
    free(absent.items);
}

int timeline_parts_open(const struct input_file *files, size_t count, struct trace *trace,
                        timeline_parts *parts, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; i < count && rc == 0; i++)
        rc = add_part(parts, &files[i], err);
    if (rc < 0)
        return rc;
    assert(parts->count);
    ARRAY_SORT(*parts, compare_parts);
    rc = timeline_header_read(&parts->items[0].file, trace, err);
    for (size_t i = 1; i < parts->count && rc == 0; i++)
        rc = check_same_run(trace, parts->items[0].file.path, &parts->items[i], err);
    if (rc < 0)
        return rc;
    bool is_whole = parts->items[0].rank < 0;

    drop_copies(parts, trace);
    if (!is_whole)
        leave_out_absent(parts, trace);
    return 0;
}
