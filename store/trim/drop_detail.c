#include "store/trim/drop_detail.h"

#include <stdlib.h>

#include "base/model/step_name.h"
#include "store/trim/range_summary.h"
#include "store/trim/step_log.h"

struct thinning {
    Ct__GapCause cause;
    enum drop_detail_depth depth;
    batch_visitor *write;
    void *context;
    struct columns_writer *kept;
    struct string_table names;
    struct buffer events;
    ARRAY(Ct__Gap) gaps; /* one for each of the batch's processes */
    ARRAY(Ct__Gap *) listed;
    struct map logs; /* a step_log for each process, for this batch */
    struct range_summary ranges;
    Ct__Process *const *processes; /* of this batch */
};

void drop_detail_widen_gap(Ct__Gap *gap, int64_t first_ns, int64_t last_ns, uint64_t events)
{
    gap->first_ns = gap->events ? MIN(gap->first_ns, first_ns) : first_ns;
    gap->last_ns = MAX(gap->last_ns, last_ns);
    gap->events += events;
}

static int take_row(void *context, uint32_t process, uint64_t id, struct event *event,
                    struct error *err)
{
    struct thinning *t = context;
    const char *name = string_table_get(&t->names, event->name);
    Ct__Gap *gap = &t->gaps.items[process];

    if (t->depth == DROP_DETAIL_ONLY &&
        !range_summary_add(&t->ranges, t->processes, process, event, name))
        return error_no_memory(err);
    if (t->depth == DROP_DETAIL_TO_STEPS && event->category == CATEGORY_TRACER &&
        !strcmp(name, RANGE_SUMMARY))
        return 0;
    if (t->depth == DROP_DETAIL_TO_STEPS && step_log_covers(event, name)) {
        if (!step_logs_add_event(&t->logs, gap->process, event, name))
            return error_no_memory(err);
    } else if (!event_is_detail(event, name)) {
        return columns_writer_copy(t->kept, process, id, event, &t->names) ? 0
                                                                           : error_no_memory(err);
    }
    if (!event_is_python_stack(event))
        drop_detail_widen_gap(gap, event->start_ns, event->end_ns, 1);
    return 0;
}

static bool prepare(struct thinning *t, const Ct__Batch *batch)
{
    string_table_clear(&t->names);
    t->gaps.count = t->listed.count = 0;
    t->processes = batch->processes;
    for (size_t i = 0; i < batch->n_processes; i++) {
        Ct__Gap gap = CT__GAP__INIT;

        gap.process = batch->processes[i]->id;
        gap.cause = t->cause;
        if (!ARRAY_PUSH(t->gaps, gap))
            return false;
    }
    return true;
}

static bool list_gaps(struct thinning *t, const Ct__Batch *batch)
{
    bool done = true;

    for (size_t i = 0; i < batch->n_gaps; i++)
        done = done && ARRAY_PUSH(t->listed, batch->gaps[i]);
    for (size_t i = 0; i < t->gaps.count; i++)
        done = done && (!t->gaps.items[i].events || ARRAY_PUSH(t->listed, &t->gaps.items[i]));
    return done;
}

static bool encode_steps(struct thinning *t, step_messages *out)
{
    MAP_EACH (slot, &t->logs) {
        if (!step_log_finish(slot->pointer, false) ||
            !step_log_write(slot->pointer, slot->key, out))
            return false;
    }
    return true;
}

static int take_batch(void *context, const Ct__Batch *batch, struct error *err)
{
    struct thinning *t = context;
    Ct__Batch thinned = *batch;
    step_messages steps = {0};

    /* A batch with step summaries has already been thinned as far as possible, in the spool. */
    if (batch->n_steps)
        return t->write(t->context, batch, err);
    int rc =
        prepare(t, batch) ? columns_read(batch, &t->names, take_row, t, err) : error_no_memory(err);

    if (rc == 0 && !range_summary_write(&t->ranges, batch->processes, false, &t->names, t->kept))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = columns_writer_encode(t->kept, &t->events, err);
    if (rc == 0 && (!list_gaps(t, batch) || !encode_steps(t, &steps)))
        rc = error_no_memory(err);
    thinned.version = WIRE_VERSION;
    thinned.is_thinned = true;
    thinned.is_in_thinned_segment = t->cause == CT__GAP_CAUSE__GAP_STORE_FULL;
    BATCH_BORROW(thinned, gaps, t->listed);
    BATCH_BORROW(thinned, steps, steps);
    thinned.events = (ProtobufCBinaryData){t->events.size, (uint8_t *)t->events.data};
    if (rc == 0)
        rc = t->write(t->context, &thinned, err);
    step_messages_clear(&steps);
    step_logs_clear(&t->logs);
    return rc;
}

int drop_detail_batches(struct batch_reader *files, Ct__GapCause cause,
                        enum drop_detail_depth depth, batch_visitor *write, void *context,
                        struct error *err)
{
    struct thinning t = {cause, depth, write, context, .kept = columns_writer_create()};
    int rc = t.kept ? batch_reader_scan(files, take_batch, &t, err) : error_no_memory(err);

    columns_writer_destroy(t.kept);
    range_summary_free(&t.ranges);
    string_table_free(&t.names);
    buffer_free(&t.events);
    free(t.gaps.items);
    free(t.listed.items);
    return rc;
}
