#include "agent/probe/python/communication.h"

#include <stdlib.h>

#include "agent/probe/capture.h"
#include "agent/probe/group_name.h"
#include "agent/probe/python/hooks.h"
#include "base/clock.h"
#include "base/text.h"

/* Every operation carries its group's members and name, so any part of a trace has them. */
struct process_group {
    uint64_t id;
    int size;
    struct label *members;
    struct label *_Atomic name;
};

struct process_group *clustertrace_probe_add_group(uint64_t id, const int *members, int size)
{
    struct process_group *group = recorder_is_off() ? NULL : calloc(1, sizeof(*group));
    struct buffer list = {0};

    if (!group)
        return NULL;
    text_add_strided_ranges(&list, members, (size_t)size);
    group->id = id;
    group->size = size;
    group->members = recorder_intern(buffer_string(&list));
    buffer_free(&list);
    return group;
}

void clustertrace_probe_name_group(struct process_group *group, const char *description)
{
    /* Release: pairs with the acquire in clustertrace_probe_begin_operation(). */
    if (group)
        atomic_store_explicit(&group->name, group_name_intern(description), memory_order_release);
}

static void set_if_known(struct fields *fields, enum field field, int64_t value)
{
    if (value >= 0)
        fields_set(fields, field, value);
}

uint64_t clustertrace_probe_begin_operation(struct process_group *group, const char *name,
                                            const char *op, int64_t seq, int64_t bytes, int root,
                                            int src, int dst, int tag, int is_async)
{
    struct fields fields;

    if (!group || !capture_may_be_on())
        return 0;
    int found = op_find(op);

    fields_start(&fields, FIELD_OP, found < 0 ? OP_COLLECTIVE : found);
    fields_set(&fields, FIELD_GROUP, (int64_t)group->id);
    fields_set(&fields, FIELD_GROUP_SIZE, group->size);
    recorder_set_name(&fields, FIELD_MEMBERS, group->members);
    /* Acquire: pairs with clustertrace_probe_name_group(). */
    recorder_set_name(&fields, FIELD_GROUP_NAME,
                      atomic_load_explicit(&group->name, memory_order_acquire));
    set_if_known(&fields, FIELD_SEQ, seq);
    set_if_known(&fields, FIELD_BYTES, found == OP_BARRIER ? 0 : bytes);
    set_if_known(&fields, FIELD_ROOT, root);
    set_if_known(&fields, FIELD_SRC, src);
    set_if_known(&fields, FIELD_DST, dst);
    set_if_known(&fields, FIELD_TAG, tag);
    if (hooks_is_background_thread())
        fields_set(&fields, FIELD_BACKGROUND, 1);
    if (is_async) {
        fields_set(&fields, FIELD_ASYNC, 1);
        /* The call only hands the operation to the backend. */
        fields_set(&fields, FIELD_CALL_NS, 0);
    }
    return recorder_begin(CATEGORY_USER_ANNOTATION, &(struct label){.text = name}, clock_now_ns(),
                          &fields);
}

int64_t clustertrace_probe_now_ns(void)
{
    return clock_now_ns();
}

void clustertrace_probe_end_operation(uint64_t range, int64_t end_ns, int has_failed,
                                      int64_t slack_ns, int src, int64_t seq)
{
    struct fields fields;

    if (!range || recorder_is_off())
        return;
    fields.present = 0;
    if (has_failed)
        fields_set(&fields, FIELD_ERROR, 1);
    if (slack_ns)
        fields_set(&fields, FIELD_SLACK_NS, slack_ns);
    set_if_known(&fields, FIELD_SRC, src);
    set_if_known(&fields, FIELD_SEQ, seq);
    recorder_end(range, end_ns, &fields);
}
