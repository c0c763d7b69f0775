#include "analysis/bandwidth/settings.h"

#include <stdlib.h>

#include "analysis/render/columns.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/rank_list.h"
#include "base/hash.h"
#include "base/model/nccl_events.h"
#include "base/model/settings.h"
#include "base/text.h"

#define MAX_TEXT_ROWS 32

/* A rank's value of one setting. */
struct setting {
    const char *name; /* a constant */
    char *value;      /* NULL if the variable is not set */
    int rank;
};

struct settings {
    struct report *report;
    struct map seen; /* the texts that each rank has had, and the tracks of samples */
    ARRAY(struct setting) all;
};

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    struct settings *settings = calloc(1, sizeof(*settings));

    (void)options;
    if (!settings)
        return error_no_memory(err);
    settings->report = context->report;
    *state = settings;
    return 0;
}

static void destroy(void *state)
{
    struct settings *settings = state;

    for (size_t i = 0; i < settings->all.count; i++)
        free(settings->all.items[i].value);
    free(settings->all.items);
    map_free(&settings->seen);
    free(settings);
}

/* The value ends with its line. */
static bool add(struct settings *settings, const char *name, const char *value, size_t rank)
{
    struct setting setting = {name, value ? strndup(value, strcspn(value, "\n")) : NULL, (int)rank};

    if ((setting.value || !value) && ARRAY_PUSH(settings->all, setting))
        return true;
    free(setting.value);
    return false;
}

/* The value in the line "NAME=VALUE", or NULL. */
static const char *value_in(const char *lines, const char *name)
{
    for (const char *line = lines; *line; line += strspn(line, "\n")) {
        const char *rest = text_after(line, name);

        if (rest && *rest == '=')
            return rest + 1;
        line += strcspn(line, "\n");
    }
    return NULL;
}

static bool add_nccl(struct settings *settings, const char *lines, size_t rank)
{
    bool done = true;

    for (size_t i = 0; i < ARRAY_LEN(nccl_settings) && done; i++) {
        const char *value = value_in(lines, nccl_settings[i]);

        /* A version that is missing is unknown, not different. */
        if (value || i)
            done = add(settings, nccl_settings[i], value, rank);
    }
    return done;
}

static bool add_sample(struct settings *settings, const char *track, int host)
{
    static const char *const names[] = {SETTING_GPU_MODEL, SETTING_GPU_DRIVER};
    const struct trace *trace = &settings->report->trace;
    bool done = true;

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *rest = text_after(track, names[i]);
        const char *value = rest ? text_after(rest, " is ") : NULL;

        for (size_t rank = 0; value && done && rank < trace->ranks.count; rank++) {
            if (trace->ranks.items[rank].host == host && !trace->ranks.items[rank].left_out)
                done = add(settings, names[i], value, rank);
        }
    }
    return done;
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct settings *settings = state;
    const struct trace *trace = &settings->report->trace;
    bool is_sample = event->category == CATEGORY_SAMPLE;

    if (!is_sample && (event->category != CATEGORY_NCCL || event->shape != SHAPE_MARK ||
                       strcmp(trace_name(trace, event->name), NCCL_CREATED) != 0))
        return 0;
    uint32_t owner = trace_rank_of(trace, event);
    uint64_t text =
        is_sample ? event->name : (uint64_t)fields_get(&event->fields, FIELD_SETTINGS, 0);
    uint64_t key = hash_pair(text, (uint64_t)owner << 1 | is_sample);

    if (map_find(&settings->seen, key))
        return 0;
    bool done = is_sample ? add_sample(settings, trace_name(trace, text), (int)owner)
                          : add_nccl(settings, trace_name(trace, text), owner);

    return done && map_insert(&settings->seen, key) ? 0 : error_no_memory(err);
}

static int compare_values(const struct setting *a, const struct setting *b)
{
    int order = strcmp(a->name, b->name);

    if (order || !a->value || !b->value)
        return order ? order : COMPARE(!a->value, !b->value);
    return strcmp(a->value, b->value);
}

static int compare_settings(const void *left, const void *right)
{
    const struct setting *a = left, *b = right;
    int order = compare_values(a, b);

    return order ? order : COMPARE(a->rank, b->rank);
}

/* Writes the row of the ranks that share the first one's value, and returns their end. */
static const struct setting *write_row(struct buffer *out, const struct setting *first,
                                       const struct setting *end, bool differs)
{
    const struct setting *each = first;
    struct rank_list ranks = {0};
    struct buffer text = {0};

    for (; each < end && !compare_values(each, first); each++)
        out->failed |= !ARRAY_PUSH(ranks, each->rank);
    rank_list_sort_unique(&ranks);
    text_add_ranges(&text, ranks.items, ranks.count);
    json_writer_row(out);
    json_writer_text(out, "setting", first->name);
    json_writer_key(out, "value");
    if (first->value)
        text_add_json(out, first->value);
    else
        buffer_add_string(out, "null");
    json_writer_text(out, "ranks", buffer_string(&text));
    json_writer_flag(out, "differs", differs);
    buffer_free(&text);
    free(ranks.items);
    return each;
}

/* Whether some rank lacks a value that another has. A rank can have several, such as the models of
 * its host's GPUs. */
static bool ranks_differ(const struct setting *first, const struct setting *end, bool *failed)
{
    struct map ranks = {0};
    size_t values = 0, pairs = 0;

    for (const struct setting *each = first; each < end; each++) {
        values += each == first || compare_values(each, each - 1);
        pairs += each == first || compare_settings(each, each - 1);
        *failed |= !map_insert(&ranks, (uint64_t)each->rank);
    }
    bool differ = pairs != values * ranks.count;

    map_free(&ranks);
    return differ;
}

static void write_rows(const struct settings *settings, bool that_differ)
{
    struct buffer *out = &settings->report->result;
    const struct setting *first = settings->all.items, *last = ARRAY_END(settings->all);

    for (const struct setting *end = first; first != last; first = end) {
        while (end < last && !strcmp(end->name, first->name))
            end++;
        /* Values come first, so without one the variable is set nowhere. */
        if (!first->value || ranks_differ(first, end, &out->failed) != that_differ)
            continue;
        while (first < end)
            first = write_row(out, first, end, that_differ);
    }
}

static int finish(void *state, struct error *err)
{
    struct settings *settings = state;

    (void)err;
    ARRAY_SORT(settings->all, compare_settings);
    json_writer_table(&settings->report->result, "settings");
    write_rows(settings, true);
    write_rows(settings, false);
    json_writer_end_table(&settings->report->result);
    return 0;
}

const struct analysis settings_analysis = {.skips_compute = true,
                                           .create = create,
                                           .destroy = destroy,
                                           .on_event = on_event,
                                           .finish = finish};

void settings_add_text(const struct json_value *result, struct buffer *out)
{
    columns_add_text(out, result, "settings", "GPUs, drivers and NCCL's settings",
                     "setting|value|ranks|differs", MAX_TEXT_ROWS);
}
