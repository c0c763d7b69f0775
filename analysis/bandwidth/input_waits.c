#include "analysis/bandwidth/input_waits.h"

#include <stdio.h>
#include <stdlib.h>

#include "analysis/links/rate.h"
#include "analysis/report/json_writer.h"

#define UNIFIED_MEMORY "unified memory"

struct wait_row {
    uint32_t name, origin;             /* ids in the trace's names, and in `origins` */
    const char *name_text, *from_text; /* set only at the end, since additions move the text */
    int64_t count, wait_ns, late_ns;
    int64_t max_ns, start_ns, rank; /* of the longest wait */
    bool async;
};

struct input_wait {
    const struct event *event;
    const char *from; /* empty if unknown */
    int64_t start_ns, wait_ns;
};

void input_waits_free(struct input_waits *waits)
{
    free(waits->rows.items);
    map_free(&waits->by_key);
    string_table_free(&waits->origins);
}

static struct wait_row *row_for(struct input_waits *waits, const struct input_wait *wait)
{
    struct wait_row fresh = {wait->event->name,
                             string_table_add_string(&waits->origins, wait->from),
                             .late_ns = UNKNOWN, .max_ns = -1};
    struct map_slot *slot = map_insert(&waits->by_key, (uint64_t)fresh.name << 32 | fresh.origin);

    if (slot && !slot->number && ARRAY_PUSH(waits->rows, fresh))
        slot->number = waits->rows.count;
    return slot && slot->number && !waits->origins.text.failed
               ? &waits->rows.items[slot->number - 1]
               : NULL;
}

static bool is_longest(const struct wait_row *row, const struct input_wait *wait, int64_t rank)
{
    if (wait->wait_ns != row->max_ns)
        return wait->wait_ns > row->max_ns;
    return wait->start_ns != row->start_ns ? wait->start_ns < row->start_ns : rank < row->rank;
}

/* `late_ns` is the part of the wait before the partner had begun, or UNKNOWN. */
static int count(struct input_waits *waits, const struct trace *trace, struct input_wait wait,
                 int64_t late_ns, struct error *err)
{
    struct wait_row *row = row_for(waits, &wait);
    int64_t rank = trace_rank_of(trace, wait.event);

    if (!row)
        return error_no_memory(err);
    row->count++;
    row->async |= fields_has(&wait.event->fields, FIELD_ASYNC);
    rate_accumulate(&row->wait_ns, wait.wait_ns);
    if (late_ns != UNKNOWN) {
        row->late_ns = MAX(row->late_ns, 0);
        rate_accumulate(&row->late_ns, late_ns);
    }
    if (is_longest(row, &wait, rank)) {
        row->max_ns = wait.wait_ns;
        row->start_ns = wait.start_ns;
        row->rank = rank;
    }
    return 0;
}

static const char *text_of(const struct trace *trace, const struct event *event, enum field field)
{
    return trace_name(trace, (uint64_t)fields_get(&event->fields, field, 0));
}

/* Whether the event is a timed operation that receives data from another rank. */
static bool takes_input(const struct event *event)
{
    const struct fields *fields = &event->fields;
    enum op op = event_op(event);

    if (!event_communicates(event) || op == OP_SEND || op == OP_PUT ||
        fields->present & (FIELD_BIT(FIELD_CANCELLED) | FIELD_BIT(FIELD_ERROR)))
        return false;
    /* An NCCL operation without times only marks when it was enqueued. */
    if (event->category == CATEGORY_NCCL && fields_get(fields, FIELD_SLACK_NS, 0) == SLACK_UNKNOWN)
        return false;
    return op_family(op) != FAMILY_COLLECTIVE || fields_get(fields, FIELD_GROUP_SIZE, 0) != 1;
}

/* Whether the event will come back in a match, and is counted then. */
static bool goes_to_matcher(const struct event *event)
{
    return event_op(event) != OP_GET && fields_has(&event->fields, FIELD_GROUP) &&
           fields_has(&event->fields, FIELD_SEQ);
}

/* `src` is the sending rank, or a number out of range if that is unknown. */
static int count_input(struct input_waits *waits, const struct trace *trace,
                       const struct event *event, int64_t src, int64_t late_ns, struct error *err)
{
    int64_t took_ns = event->end_ns - event->start_ns;
    char label[32] = "";
    struct input_wait wait = {
        event, label, event->start_ns,
        CLAMP(fields_get(&event->fields, FIELD_DONE_NS, took_ns), 0, took_ns)};

    if (op_family(event_op(event)) == FAMILY_COLLECTIVE) {
        if (fields_has(&event->fields, FIELD_GROUP))
            snprintf(label, sizeof(label), "group %s",
                     report_group_name((uint64_t)event->fields.value[FIELD_GROUP]).text);
    } else if ((uint64_t)src >= trace->ranks.count) {
        waits->fetches_without_owner += event_op(event) == OP_GET;
    } else if (trace_host_of(trace, (size_t)src)) {
        wait.from = trace_host_of(trace, (size_t)src);
    } else {
        snprintf(label, sizeof(label), "rank %lld", (long long)src);
    }
    return count(waits, trace, wait, late_ns, err);
}

/* Whether the event is a GPU page fault, or an on-demand migration, that could not be attributed to
 * one kernel. */
static bool is_stall_without_kernel(const struct trace *trace, const struct event *event)
{
    if (fields_has(&event->fields, FIELD_STALLED))
        return false;
    if (event_op(event) == OP_MIGRATE)
        return !strcmp(text_of(trace, event, FIELD_CAUSE), "coherence");
    return event_op(event) == OP_FAULT && fields_has(&event->fields, FIELD_DEVICE);
}

int input_waits_add_event(struct input_waits *waits, const struct trace *trace,
                          const struct event *event, struct error *err)
{
    if (event->shape != SHAPE_SLICE)
        return 0;
    if (takes_input(event) && !goes_to_matcher(event))
        return count_input(waits, trace, event, fields_get(&event->fields, FIELD_SRC, -1), UNKNOWN,
                           err);
    if (!is_stall_without_kernel(trace, event))
        return 0;
    const char *owner = text_of(trace, event, FIELD_SRC_DEVICE);
    struct input_wait wait = {event, *owner ? owner : UNIFIED_MEMORY, event->start_ns,
                              event->end_ns - event->start_ns};

    return count(waits, trace, wait, UNKNOWN, err);
}

/* Counts the stalls of the kernel at index `at`. Faults overlap the migrations that serve them, so
 * the kernel's wait is their union. */
static int count_stalls(struct input_waits *waits, const struct trace *trace,
                        const struct match *launch, size_t at, struct error *err)
{
    const struct event *kernel = &launch->members[at].event;
    struct input_wait wait = {kernel, NULL, kernel->start_ns, 0};
    int64_t until_ns = kernel->start_ns;

    while (at && launch->members[at - 1].event.start_ns == kernel->start_ns)
        at--;
    for (; at < launch->count && launch->members[at].event.start_ns < kernel->end_ns; at++) {
        const struct event *stall = &launch->members[at].event;
        int64_t end_ns = MIN(stall->end_ns, kernel->end_ns);

        if (!fields_has(&stall->fields, FIELD_STALLED) ||
            fields_get(&stall->fields, FIELD_DEVICE, 0) !=
                fields_get(&kernel->fields, FIELD_DEVICE, 0))
            continue;
        const char *owner = text_of(trace, stall, FIELD_SRC_DEVICE);

        wait.wait_ns += MAX(end_ns - MAX(stall->start_ns, until_ns), 0);
        until_ns = MAX(until_ns, end_ns);
        if (*owner)
            wait.from = !wait.from || !strcmp(wait.from, owner) ? owner : UNIFIED_MEMORY;
    }
    wait.from = wait.from ? wait.from : UNIFIED_MEMORY;
    return wait.wait_ns ? count(waits, trace, wait, UNKNOWN, err) : 0;
}

static int count_member(struct input_waits *waits, const struct trace *trace,
                        const struct match *match, size_t at, struct error *err)
{
    const struct event *event = &match->members[at].event;
    bool joined = fields_has(&event->fields, FIELD_MATCH);
    int64_t src = joined && match->kind == MATCH_MESSAGE && match->count == 2
                      ? trace_rank_of(trace, &match->members[!at].event)
                      : fields_get(&event->fields, FIELD_SRC, -1);

    return count_input(waits, trace, event, src,
                       joined ? fields_get(&event->fields, FIELD_WAIT_NS, UNKNOWN) : UNKNOWN, err);
}

int input_waits_add_match(struct input_waits *waits, const struct trace *trace,
                          const struct match *match, struct error *err)
{
    bool stalled = false;
    int rc = 0;

    for (size_t i = 0; i < match->count && match->kind == MATCH_LAUNCH; i++)
        stalled |= fields_has(&match->members[i].event.fields, FIELD_STALLED);
    for (size_t i = 0; i < match->count && rc == 0; i++) {
        const struct event *event = &match->members[i].event;

        if (stalled && event->category == CATEGORY_KERNEL)
            rc = count_stalls(waits, trace, match, i, err);
        else if (match->kind != MATCH_LAUNCH && takes_input(event) && goes_to_matcher(event))
            rc = count_member(waits, trace, match, i, err);
    }
    return rc;
}

static int compare_rows(const void *left, const void *right)
{
    const struct wait_row *a = left, *b = right;
    int order = COMPARE(b->wait_ns, a->wait_ns);

    order = order ? order : strcmp(a->name_text, b->name_text);
    return order ? order : strcmp(a->from_text, b->from_text);
}

static void add_row(const struct wait_row *row, struct buffer *out)
{
    json_writer_row(out);
    json_writer_text(out, "name", row->name_text);
    json_writer_text(out, "from", row->from_text);
    json_writer_number(out, "count", row->count);
    json_writer_number(out, "wait_ns", row->wait_ns);
    json_writer_number(out, "late_ns", row->late_ns);
    json_writer_number(out, "mean_ns", row->wait_ns / row->count);
    json_writer_number(out, "max_ns", row->max_ns);
    json_writer_number(out, "rank", row->rank);
    json_writer_number(out, "start_ns", row->start_ns);
    json_writer_flag(out, "async", row->async);
}

void input_waits_write(struct input_waits *waits, struct report *report)
{
    for (struct wait_row *row = waits->rows.items; row < ARRAY_END(waits->rows); row++) {
        row->name_text = trace_name(&report->trace, row->name);
        row->from_text = string_table_get(&waits->origins, row->origin);
    }
    ARRAY_SORT(waits->rows, compare_rows);
    json_writer_table(&report->result, "input_waits");
    for (size_t i = 0; i < waits->rows.count; i++)
        add_row(&waits->rows.items[i], &report->result);
    json_writer_end_table(&report->result);
    if (!waits->rows.count)
        report_add_missing(report,
                           "No operation waited for input: the trace has no timed receive, "
                           "collective, remote fetch or page fault; record the job with gpuagent.");
    if (waits->fetches_without_owner)
        report_add_missing(
            report,
            "The owner of %lld remote fetch%s is unknown; TensorFlow's traces show it only "
            "in a job of two tasks.",
            (long long)waits->fetches_without_owner, waits->fetches_without_owner == 1 ? "" : "es");
}
