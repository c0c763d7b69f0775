#include "analysis/report/groups.h"

#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "analysis/report/rank_list.h"
#include "base/hash.h"
#include "base/text.h"

struct group {
    uint64_t id;
    uint32_t name, members; /* ids of names, or 0 */
    int64_t named_ns;
    bool communicates;
    struct rank_list ranks;
};

struct groups {
    struct report *report;
    ARRAY(struct group) all;
    struct map numbers; /* indexes plus one, by id */
    struct map seen;    /* pairs of a group and a rank */
};

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    struct groups *groups = calloc(1, sizeof(*groups));

    (void)options;
    if (!groups)
        return error_no_memory(err);
    groups->report = context->report;
    *state = groups;
    return 0;
}

static void destroy(void *state)
{
    struct groups *groups = state;

    for (size_t i = 0; i < groups->all.count; i++)
        free(groups->all.items[i].ranks.items);
    free(groups->all.items);
    map_free(&groups->numbers);
    map_free(&groups->seen);
    free(groups);
}

/* Finds or adds the group, and makes the event's rank a member. NULL when out of memory. */
static struct group *join(struct groups *groups, uint64_t id, const struct event *event)
{
    uint32_t rank = trace_rank_of(&groups->report->trace, event);
    struct map_slot *slot = map_insert(&groups->numbers, id);
    struct map_slot *seen = map_insert(&groups->seen, hash_pair(id, rank));

    if (!slot || !seen || (!slot->number && !ARRAY_PUSH(groups->all, (struct group){.id = id})))
        return NULL;
    if (!slot->number)
        slot->number = groups->all.count;
    struct group *group = &groups->all.items[slot->number - 1];

    if (!seen->number++ && !ARRAY_PUSH(group->ranks, (int)rank))
        return NULL;
    group->members = (uint32_t)fields_get(&event->fields, FIELD_MEMBERS, group->members);
    return group;
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    const struct fields *fields = &event->fields;
    enum op_family family = op_family(event_op(event));
    bool communicates = family == FAMILY_MESSAGE || family == FAMILY_COLLECTIVE;
    enum field field = communicates ? FIELD_GROUP : FIELD_NEW_GROUP;

    if (!fields_has(fields, field))
        return 0;
    struct group *group = join(state, (uint64_t)fields->value[field], event);

    if (!group)
        return error_no_memory(err);
    group->communicates |= communicates;
    /* The latest name counts, since a device mesh renames the default group. */
    if (fields_has(fields, FIELD_GROUP_NAME) && event->start_ns >= group->named_ns) {
        group->name = (uint32_t)fields->value[FIELD_GROUP_NAME];
        group->named_ns = event->start_ns;
    }
    return 0;
}

/* Adds the members that have recorded nothing in the group, as far as the job has them. */
static bool add_silent_members(const struct trace *trace, struct group *group)
{
    const char *list = trace_name(trace, group->members);
    bool is_world = (group->id & GROUP_WORLD_MASK) == GROUP_WORLD_MASK;
    size_t left = trace->ranks.count;
    bool ok = true;

    for (size_t rank = 0; is_world && !*list && rank < trace->ranks.count; rank++)
        ok &= ARRAY_PUSH(group->ranks, (int)rank);
    for (size_t ranges = left; *list && ranges; ranges--) {
        struct text_range range = text_take_range(&list);
        int64_t last = MIN(range.last, (int64_t)trace->ranks.count - 1);

        for (int64_t rank = range.first; rank <= last && left; rank += range.stride, left--)
            ok &= ARRAY_PUSH(group->ranks, (int)rank);
    }
    rank_list_sort_unique(&group->ranks);
    return ok;
}

/* The largest first. */
static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left, *b = right;

    if (a->ranks.count != b->ranks.count)
        return COMPARE(b->ranks.count, a->ranks.count);
    for (size_t i = 0; i < a->ranks.count; i++) {
        if (a->ranks.items[i] != b->ranks.items[i])
            return COMPARE(a->ranks.items[i], b->ranks.items[i]);
    }
    return COMPARE(a->id, b->id);
}

static int finish(void *state, struct error *err)
{
    struct groups *groups = state;
    const struct trace *trace = &groups->report->trace;
    struct buffer *out = &groups->report->result;

    for (struct group *group = groups->all.items; group < ARRAY_END(groups->all); group++) {
        if (group->communicates && !add_silent_members(trace, group))
            return error_no_memory(err);
    }
    ARRAY_SORT(groups->all, compare_groups);
    json_writer_table(out, "groups");
    for (const struct group *group = groups->all.items; group < ARRAY_END(groups->all); group++) {
        if (!group->communicates)
            continue;
        json_writer_row(out);
        json_writer_text(out, "group", report_group_name(group->id).text);
        json_writer_text(out, "name", trace_name(trace, group->name));
        json_writer_numbers(out, "ranks", group->ranks.items, group->ranks.count);
    }
    json_writer_end_table(out);
    return 0;
}

const struct analysis groups_analysis = {
    .skips_compute = true,
    .create = create,
    .destroy = destroy,
    .on_event = on_event,
    .finish = finish,
};
