#include "store/trim/compact.h"

#include <stdlib.h>

#include "base/hash.h"
#include "store/trim/drop_detail.h"
#include "store/trim/step_log.h"

/* The repeated members of a batch that are kept. */
enum batch_list {
    LIST_LAUNCHES,
    LIST_PROCESSES,
    LIST_NOTES,
    LIST_THREAD_NAMES,
    LIST_PINGS,
    LIST_GAPS,
    LIST_WINDOWS,
    LIST_COUNT,
};

struct message_list {
    ARRAY(void *) all;
    struct map places; /* maps a key, chosen for each list, to an index in `all` plus one */
};

struct unpaired_half {
    uint64_t process, id;
    struct event event;
};

struct kept_stream {
    Ct__Batch *head; /* the latest batch, without its lists and events */
    uint64_t first_number, replaces;
    bool follows_idle;
    struct message_list lists[LIST_COUNT];
    struct map halves;
    struct map logs; /* a step_log for each process */
};

struct compaction {
    batch_visitor *write;
    void *context;
    bool keeps_final;
    ARRAY(struct kept_stream *) streams; /* in the order of their first batches */
    struct map by_id;
    struct string_table names;
    struct buffer bytes;
    const Ct__Batch *batch;
    struct kept_stream *stream;
};

/* Returns the list's copy of the message with this key. An existing copy is overwritten only with
 * `replace`. NULL when out of memory. */
static void *keep(struct compaction *c, enum batch_list list, uint64_t key, const void *message,
                  bool replace)
{
    struct message_list *messages = &c->stream->lists[list];
    struct map_slot *slot = map_insert(&messages->places, key);

    if (!slot || (!slot->number && !ARRAY_PUSH(messages->all, NULL)))
        return NULL;
    slot->number = slot->number ? slot->number : messages->all.count;

    void **kept = &messages->all.items[slot->number - 1];
    if (replace || !*kept) {
        message_free(*kept);
        *kept = message_copy(message);
    }
    return *kept;
}

static bool widen_gap(struct compaction *c, const Ct__Gap *more)
{
    Ct__Gap empty = CT__GAP__INIT;

    empty.process = more->process;
    empty.cause = more->cause;
    Ct__Gap *gap = keep(c, LIST_GAPS, hash_pair(more->process, more->cause), &empty, false);

    if (gap)
        drop_detail_widen_gap(gap, more->first_ns, more->last_ns, more->events);
    return gap;
}

static struct event join_halves(const struct event *one, const struct event *other)
{
    struct event whole = one->shape == SHAPE_OPEN ? *one : *other;
    const struct event *close = one->shape == SHAPE_OPEN ? other : one;

    whole.shape = SHAPE_SLICE;
    whole.end_ns = close->end_ns;
    fields_merge(&whole.fields, &close->fields);
    return whole;
}

static bool drop_event(struct compaction *c, uint64_t process, const struct event *event)
{
    const char *name = string_table_get(&c->names, event->name);
    Ct__Gap gap = CT__GAP__INIT;

    if (step_log_covers(event, name) &&
        !step_logs_add_event(&c->stream->logs, process, event, name))
        return false;
    gap.process = process;
    gap.cause = CT__GAP_CAUSE__GAP_STORE_FULL;
    drop_detail_widen_gap(&gap, event->start_ns, event->end_ns, 1);
    return !event_is_counted(event) || widen_gap(c, &gap);
}

static int take_row(void *context, uint32_t position, uint64_t id, struct event *event,
                    struct error *err)
{
    struct compaction *c = context;
    uint64_t process = c->batch->processes[position]->id, key = hash_pair(process, id);

    if (!event_is_half(event))
        return drop_event(c, process, event) ? 0 : error_no_memory(err);
    struct unpaired_half *half = map_pointer(&c->stream->halves, key);

    if (!half) {
        if (!(half = map_find_or_add(&c->stream->halves, key, sizeof(*half))))
            return error_no_memory(err);
        *half = (struct unpaired_half){process, id, *event};
        return 0;
    }
    if (half->event.shape == event->shape)
        return 0;
    struct event whole = join_halves(&half->event, event);

    map_delete(&c->stream->halves, key);
    free(half);
    return drop_event(c, process, &whole) ? 0 : error_no_memory(err);
}

/* The latest record that the stream has of this process, or NULL. */
static const Ct__Process *find_process(const struct kept_stream *stream, uint64_t id)
{
    const struct message_list *processes = &stream->lists[LIST_PROCESSES];
    const struct map_slot *place = map_find(&processes->places, id);

    return place ? processes->all.items[place->number - 1] : NULL;
}

static bool take_process(struct compaction *c, const Ct__Process *process)
{
    const Ct__Process *before = find_process(c->stream, process->id);
    uint64_t events = process->events + (before ? before->events : 0);
    Ct__Process *kept = keep(c, LIST_PROCESSES, process->id, process, !c->batch->is_recalled);

    if (kept)
        kept->events = events;
    return kept;
}

static bool take_lists(struct compaction *c, const Ct__Batch *b)
{
    bool done = true;

    for (size_t i = 0; i < b->n_launches; i++)
        done = done && keep(c, LIST_LAUNCHES, b->launches[i]->id, b->launches[i], true);
    for (size_t i = 0; i < b->n_processes; i++)
        done = done && take_process(c, b->processes[i]);
    for (size_t i = 0; i < b->n_notes; i++)
        done = done &&
               keep(c, LIST_NOTES, hash_pair(b->notes[i]->source, hash_string(b->notes[i]->text)),
                    b->notes[i], false);
    for (size_t i = 0; i < b->n_thread_names; i++)
        done = done && keep(c, LIST_THREAD_NAMES,
                            hash_pair(b->thread_names[i]->process, b->thread_names[i]->thread),
                            b->thread_names[i], true);
    for (size_t i = 0; i < b->n_pings; i++)
        done = done && keep(c, LIST_PINGS, b->pings[i]->reference, b->pings[i], true);
    for (size_t i = 0; i < b->n_gaps; i++)
        done = done && widen_gap(c, b->gaps[i]);
    for (size_t i = 0; i < b->n_windows; i++)
        done = done && keep(c, LIST_WINDOWS, b->windows[i]->capture, b->windows[i], true);
    return done;
}

static bool take_head(struct compaction *c, const Ct__Batch *batch)
{
    struct kept_stream *stream = map_find_or_add(&c->by_id, batch->stream, sizeof(*stream));
    Ct__Batch head = CT__BATCH__INIT;

    if (!stream || (!stream->replaces && !ARRAY_PUSH(c->streams, stream)))
        return false;
    if (!stream->replaces) {
        stream->first_number = batch->first_number ? batch->first_number : batch->number;
        stream->follows_idle = batch->follows_idle;
    }
    stream->replaces += batch->first_number ? MAX(batch->replaces, 1) : 1;
    head.version = WIRE_VERSION;
    head.job = batch->job;
    head.stream = batch->stream;
    head.number = batch->number;
    head.host = batch->host;
    head.clock = batch->clock;
    head.raw_ns = batch->raw_ns;
    head.unix_ns = batch->unix_ns;
    head.origin = batch->origin;
    head.shard = batch->shard;
    message_free(stream->head);
    c->stream = stream;
    return (stream->head = message_copy(&head));
}

static int take_batch(void *context, const Ct__Batch *batch, struct error *err)
{
    struct compaction *c = context;

    if (batch->origin == CT__ORIGIN__ORIGIN_STEPS)
        return c->keeps_final ? c->write(c->context, batch, err) : 0;
    c->batch = batch;
    if (!take_head(c, batch) || !take_lists(c, batch))
        return error_no_memory(err);
    for (size_t i = 0; i < batch->n_steps; i++) {
        int rc = step_logs_add_rows(&c->stream->logs, batch->steps[i], err);

        if (rc < 0)
            return rc;
    }
    return columns_read(batch, &c->names, take_row, c, err);
}

static int encode_halves(struct compaction *c, const struct kept_stream *stream, struct error *err)
{
    const struct message_list *processes = &stream->lists[LIST_PROCESSES];
    struct columns_writer *columns = columns_writer_create();
    bool done = columns;

    /* With `rows` at 0, the timeline starts at the first complete event instead of at these
     * halves. */
    for (size_t i = 0; i < processes->all.count; i++)
        ((Ct__Process *)processes->all.items[i])->rows = 0;
    MAP_EACH (slot, &stream->halves) {
        const struct unpaired_half *half = slot->pointer;
        uint64_t place = map_find(&processes->places, half->process)->number;

        done = done &&
               columns_writer_copy(columns, (uint32_t)place - 1, half->id, &half->event, &c->names);
    }
    int rc = done ? columns_writer_encode(columns, &c->bytes, err) : error_no_memory(err);

    columns_writer_destroy(columns);
    return rc;
}

/* Encodes the step summaries: into `final` if they can no longer change, and otherwise into `open`,
 * for the next compaction to continue. */
static bool encode_steps(const struct kept_stream *stream, step_messages *final,
                         step_messages *open)
{
    MAP_EACH (slot, &stream->logs) {
        const Ct__Process *process = find_process(stream, slot->key);
        struct step_log *log = slot->pointer;

        if (!step_log_finish(log, true) || !step_log_write_final(log, slot->key, final) ||
            !step_log_write(log, slot->key, process && process->end ? final : open))
            return false;
    }
    return true;
}

/* Each batch is a stream of its own, so that a reader takes it only once, whichever files it is
 * in. */
static int write_final_steps(const struct compaction *c, const step_messages *final,
                             struct error *err)
{
    Ct__Batch batch = CT__BATCH__INIT;
    int rc = 0;

    batch.version = WIRE_VERSION;
    batch.job = c->stream->head->job;
    batch.number = 1;
    batch.origin = CT__ORIGIN__ORIGIN_STEPS;
    batch.is_thinned = true;
    batch.n_steps = 1;
    for (size_t i = 0; i < final->count && rc == 0; i++) {
        batch.stream = hash_random();
        batch.steps = &final->items[i];
        rc = c->write(c->context, &batch, err);
    }
    return rc;
}

static int write_stream(struct compaction *c, struct kept_stream *stream, struct error *err)
{
    Ct__Batch batch = *stream->head;
    step_messages final = {0}, open = {0};
    int rc =
        encode_steps(stream, &final, &open) ? encode_halves(c, stream, err) : error_no_memory(err);

    c->stream = stream;
    batch.is_thinned = true;
    batch.first_number = stream->first_number;
    batch.replaces = stream->replaces;
    batch.follows_idle = stream->follows_idle;
    batch.events = (ProtobufCBinaryData){c->bytes.size, (uint8_t *)c->bytes.data};
    BATCH_BORROW(batch, launches, stream->lists[LIST_LAUNCHES].all);
    BATCH_BORROW(batch, processes, stream->lists[LIST_PROCESSES].all);
    BATCH_BORROW(batch, notes, stream->lists[LIST_NOTES].all);
    BATCH_BORROW(batch, thread_names, stream->lists[LIST_THREAD_NAMES].all);
    BATCH_BORROW(batch, pings, stream->lists[LIST_PINGS].all);
    BATCH_BORROW(batch, gaps, stream->lists[LIST_GAPS].all);
    BATCH_BORROW(batch, windows, stream->lists[LIST_WINDOWS].all);
    BATCH_BORROW(batch, steps, open);
    if (rc == 0)
        rc = c->write(c->context, &batch, err);
    if (rc == 0)
        rc = write_final_steps(c, &final, err);
    step_messages_clear(&final);
    step_messages_clear(&open);
    return rc;
}

static void free_stream(struct kept_stream *stream)
{
    for (struct message_list *list = stream->lists; list < stream->lists + LIST_COUNT; list++) {
        for (size_t i = 0; i < list->all.count; i++)
            message_free(list->all.items[i]);
        free(list->all.items);
        map_free(&list->places);
    }
    map_free_with_values(&stream->halves);
    step_logs_clear(&stream->logs);
    message_free(stream->head);
    free(stream);
}

int compact_batches(struct batch_reader *files, bool keeps_final, batch_visitor *write,
                    void *context, struct error *err)
{
    struct compaction c = {write, context, .keeps_final = keeps_final};
    int rc = batch_reader_scan(files, take_batch, &c, err);

    for (size_t i = 0; i < c.streams.count && rc == 0; i++)
        rc = write_stream(&c, c.streams.items[i], err);
    MAP_EACH (slot, &c.by_id)
        free_stream(slot->pointer);
    map_free(&c.by_id);
    free(c.streams.items);
    string_table_free(&c.names);
    buffer_free(&c.bytes);
    return rc;
}
