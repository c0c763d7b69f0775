#include "store/trim/compact.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/map.h"
#include "store/columns.h"
#include "store/trim/drop_detail.h"
#include "store/trim/step_log.h"

/* The repeated members of a batch that are kept. */
enum list {
    LIST_LAUNCHES,
    LIST_PROCESSES,
    LIST_NOTES,
    LIST_THREAD_NAMES,
    LIST_PINGS,
    LIST_GAPS,
    LIST_WINDOWS,
    LIST_COUNT,
};

struct messages {
    ARRAY(void *) all;
    struct map places; /* in `all`, from 1, by a key of the list's own */
};

struct half {
    uint64_t process, id;
    struct event event;
};

struct stream {
    Ct__Batch *head; /* the latest batch, without its lists and events */
    uint64_t first_number, replaces;
    bool follows_idle;
    struct messages lists[LIST_COUNT];
    struct map halves;
    struct map logs; /* of steps, by process */
};

struct condensing {
    batch_visitor *write;
    void *context;
    bool keeps_final;
    ARRAY(struct stream *) streams; /* in the order in which they began */
    struct map by_id;
    struct string_table names;
    struct buffer bytes;
    const Ct__Batch *batch;
    struct stream *stream;
};

/* Returns the list's copy under this key, which is replaced if asked. NULL when out of memory. */
static void *keep(struct condensing *c, enum list list, uint64_t key, const void *message,
                  bool replace)
{
    struct messages *messages = &c->stream->lists[list];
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

static bool widen_gap(struct condensing *c, const Ct__Gap *more)
{
    Ct__Gap empty = CT__GAP__INIT;

    empty.process = more->process;
    empty.cause = more->cause;
    Ct__Gap *gap = keep(c, LIST_GAPS, hash_pair(more->process, more->cause), &empty, false);

    if (gap)
        drop_detail_widen_gap(gap, more->first_ns, more->last_ns, more->events);
    return gap;
}

static struct step_log *log_of(const struct condensing *c, uint64_t process)
{
    return map_find_or_add(&c->stream->logs, process, sizeof(struct step_log));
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

static bool drop_event(struct condensing *c, uint64_t process, const struct event *event)
{
    const char *name = string_table_get(&c->names, event->name);
    Ct__Gap gap = CT__GAP__INIT;

    if (step_log_stands_for(event, name)) {
        struct step_log *log = log_of(c, process);

        if (!log || !step_log_add_event(log, event, name))
            return false;
    }
    gap.process = process;
    gap.cause = CT__GAP_CAUSE__GAP_STORE_FULL;
    drop_detail_widen_gap(&gap, event->start_ns, event->end_ns, 1);
    return !event_is_counted(event) || widen_gap(c, &gap);
}

static int take_row(void *context, uint32_t position, uint64_t id, struct event *event,
                    struct error *err)
{
    struct condensing *c = context;
    uint64_t process = c->batch->processes[position]->id, key = hash_pair(process, id);

    if (!event_is_half(event))
        return drop_event(c, process, event) ? 0 : error_no_memory(err);
    struct half *half = map_pointer(&c->stream->halves, key);

    if (!half) {
        if (!(half = map_find_or_add(&c->stream->halves, key, sizeof(*half))))
            return error_no_memory(err);
        *half = (struct half){process, id, *event};
        return 0;
    }
    if (half->event.shape == event->shape)
        return 0;
    struct event whole = join_halves(&half->event, event);

    map_delete(&c->stream->halves, key);
    free(half);
    return drop_event(c, process, &whole) ? 0 : error_no_memory(err);
}

static bool take_process(struct condensing *c, const Ct__Process *told)
{
    const struct messages *processes = &c->stream->lists[LIST_PROCESSES];
    const struct map_slot *place = map_find(&processes->places, told->id);
    const Ct__Process *before = place ? processes->all.items[place->number - 1] : NULL;
    uint64_t events = told->events + (before ? before->events : 0);
    Ct__Process *kept = keep(c, LIST_PROCESSES, told->id, told, !c->batch->is_recalled);

    if (kept)
        kept->events = events;
    return kept;
}

static bool take_lists(struct condensing *c, const Ct__Batch *b)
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

static bool take_head(struct condensing *c, const Ct__Batch *batch)
{
    struct stream *stream = map_find_or_add(&c->by_id, batch->stream, sizeof(*stream));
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
    struct condensing *c = context;

    if (batch->origin == CT__ORIGIN__ORIGIN_STEPS)
        return c->keeps_final ? c->write(c->context, batch, err) : 0;
    c->batch = batch;
    if (!take_head(c, batch) || !take_lists(c, batch))
        return error_no_memory(err);
    for (size_t i = 0; i < batch->n_steps; i++) {
        struct step_log *log = log_of(c, batch->steps[i]->process);
        int rc = log ? step_log_add_rows(log, batch->steps[i], err) : error_no_memory(err);

        if (rc < 0)
            return rc;
    }
    return columns_read(batch, &c->names, take_row, c, err);
}

static int encode_halves(struct condensing *c, const struct stream *stream, struct error *err)
{
    const struct messages *processes = &stream->lists[LIST_PROCESSES];
    struct columns_writer *columns = columns_writer_create();
    bool done = columns;

    /* With no rows counted, the timeline starts at the first event that is whole. */
    for (size_t i = 0; i < processes->all.count; i++)
        ((Ct__Process *)processes->all.items[i])->rows = 0;
    MAP_EACH (slot, &stream->halves) {
        const struct half *half = slot->pointer;
        uint64_t place = map_find(&processes->places, half->process)->number;

        done = done &&
               columns_writer_copy(columns, (uint32_t)place - 1, half->id, &half->event, &c->names);
    }
    int rc = done ? columns_writer_encode(columns, &c->bytes, err) : error_no_memory(err);

    columns_writer_destroy(columns);
    return rc;
}

static bool has_ended(const struct stream *stream, uint64_t process)
{
    const struct messages *processes = &stream->lists[LIST_PROCESSES];
    const struct map_slot *place = map_find(&processes->places, process);

    return place && ((const Ct__Process *)processes->all.items[place->number - 1])->end;
}

/* Sorts the summaries into those that are final and those that the next trim takes up. */
static bool encode_steps(const struct stream *stream, step_messages *final, step_messages *open)
{
    MAP_EACH (slot, &stream->logs) {
        struct step_log *log = slot->pointer;

        if (!step_log_settle(log, true) || !step_log_write_final(log, slot->key, final) ||
            !step_log_write(log, slot->key, has_ended(stream, slot->key) ? final : open))
            return false;
    }
    return true;
}

/* Each is a stream of its own, so that a reader takes it once wherever it lies. */
static int write_final_steps(const struct condensing *c, const step_messages *final,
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

static int write_stream(struct condensing *c, struct stream *stream, struct error *err)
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
    BATCH_LEND(batch, launches, stream->lists[LIST_LAUNCHES].all);
    BATCH_LEND(batch, processes, stream->lists[LIST_PROCESSES].all);
    BATCH_LEND(batch, notes, stream->lists[LIST_NOTES].all);
    BATCH_LEND(batch, thread_names, stream->lists[LIST_THREAD_NAMES].all);
    BATCH_LEND(batch, pings, stream->lists[LIST_PINGS].all);
    BATCH_LEND(batch, gaps, stream->lists[LIST_GAPS].all);
    BATCH_LEND(batch, windows, stream->lists[LIST_WINDOWS].all);
    BATCH_LEND(batch, steps, open);
    if (rc == 0)
        rc = c->write(c->context, &batch, err);
    if (rc == 0)
        rc = write_final_steps(c, &final, err);
    step_messages_clear(&final);
    step_messages_clear(&open);
    return rc;
}

static void free_stream(struct stream *stream)
{
    for (struct messages *list = stream->lists; list < stream->lists + LIST_COUNT; list++) {
        for (size_t i = 0; i < list->all.count; i++)
            message_free(list->all.items[i]);
        free(list->all.items);
        map_free(&list->places);
    }
    MAP_EACH (slot, &stream->halves)
        free(slot->pointer);
    map_free(&stream->halves);
    step_logs_clear(&stream->logs);
    message_free(stream->head);
    free(stream);
}

int compact_batches(struct batch_reader *files, bool keeps_final, batch_visitor *write,
                    void *context, struct error *err)
{
    struct condensing c = {write, context, .keeps_final = keeps_final};
    int rc = batch_reader_scan(files, take_batch, &c, err);

    for (size_t i = 0; i < c.streams.count && rc == 0; i++)
        rc = write_stream(&c, c.streams.items[i], err);
    MAP_EACH (slot, &c.by_id) {
        if (slot->pointer)
            free_stream(slot->pointer);
    }
    map_free(&c.by_id);
    free(c.streams.items);
    string_table_free(&c.names);
    buffer_free(&c.bytes);
    return rc;
}
