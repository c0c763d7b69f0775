#include "store/condense.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/map.h"
#include "store/columns.h"
#include "store/thin.h"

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
};

struct condensing {
    ARRAY(struct stream *) streams; /* in the order in which they began */
    struct map by_id;
    struct names names;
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
        thin_widen_gap(gap, more->first_ns, more->last_ns, more->events);
    return gap;
}

static int take_row(void *context, uint32_t position, uint64_t id, struct event *event,
                    struct error *err)
{
    struct condensing *c = context;
    uint64_t process = c->batch->processes[position]->id, key = hash_pair(process, id);
    struct half *half = event_is_half(event) ? map_pointer(&c->stream->halves, key) : NULL;
    Ct__Gap gap = CT__GAP__INIT;

    if (event_is_half(event) && !half) {
        if (!(half = map_find_or_add(&c->stream->halves, key, sizeof(*half))))
            return error_no_memory(err);
        *half = (struct half){process, id, *event};
        return 0;
    }
    if (!event_is_counted(event) || (half && half->event.shape == event->shape))
        return 0;
    gap.process = process;
    gap.cause = CT__GAP_CAUSE__GAP_STORE_FULL;
    thin_widen_gap(&gap, event->start_ns, event->end_ns, 1);
    if (half) {
        thin_widen_gap(&gap, half->event.start_ns, half->event.end_ns, 0);
        map_delete(&c->stream->halves, key);
        free(half);
    }
    return widen_gap(c, &gap) ? 0 : error_no_memory(err);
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

    c->batch = batch;
    if (!take_head(c, batch) || !take_lists(c, batch))
        return error_no_memory(err);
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

static int write_stream(struct condensing *c, const struct stream *stream, batch_visitor *write,
                        void *context, struct error *err)
{
    Ct__Batch batch = *stream->head;
    int rc = encode_halves(c, stream, err);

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
    return rc < 0 ? rc : write(context, &batch, err);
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
    message_free(stream->head);
    free(stream);
}

int condense_batches(struct batch_files *files, batch_visitor *write, void *context,
                     struct error *err)
{
    struct condensing c = {0};
    int rc = batch_files_scan(files, take_batch, &c, err);

    for (size_t i = 0; i < c.streams.count && rc == 0; i++)
        rc = write_stream(&c, c.streams.items[i], write, context, err);
    MAP_EACH (slot, &c.by_id) {
        if (slot->pointer)
            free_stream(slot->pointer);
    }
    map_free(&c.by_id);
    free(c.streams.items);
    names_free(&c.names);
    buffer_free(&c.bytes);
    return rc;
}
