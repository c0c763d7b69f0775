#include "agent/drain/batch_builder.h"

#include <stdlib.h>

int batch_builder_init(struct batch_builder *batch, const char *job, struct error *err)
{
    *batch = (struct batch_builder){.columns = columns_writer_create()};
    batch_source_init(&batch->source, job);
    return batch->columns ? 0 : error_no_memory(err);
}

#define FULL_TEXT_BYTES (1 << 20)

#define FREE_EACH(array)  \
    while ((array).count) \
    free((array).items[--(array).count])

static void clear(struct batch_builder *batch)
{
    FREE_EACH(batch->notes);
    FREE_EACH(batch->thread_names);
    FREE_EACH(batch->pings);
    FREE_EACH(batch->gaps);
    FREE_EACH(batch->windows);
    batch->text_bytes = 0;
    batch->holds_back = false;
    batch->launches.count = batch->processes.count = 0;
    batch->failed = false;
}

void batch_builder_free(struct batch_builder *batch)
{
    clear(batch);
    columns_writer_destroy(batch->columns);
    free(batch->launches.items);
    free(batch->processes.items);
    free(batch->notes.items);
    free(batch->thread_names.items);
    free(batch->pings.items);
    free(batch->gaps.items);
    free(batch->windows.items);
    buffer_free(&batch->events);
}

bool batch_builder_is_full(const struct batch_builder *batch)
{
    return columns_writer_is_full(batch->columns) || batch->text_bytes >= FULL_TEXT_BYTES;
}

/* Appends a new message to `array`, with extra_bytes after it for the data that it points to.
 * Evaluates to the message, or to NULL when out of memory. */
#define APPEND(batch, array, extra_bytes)                                                     \
    (ARRAY_RESERVE(array, 1) &&                                                               \
             ((array).items[(array).count] = malloc(sizeof(**(array).items) + (extra_bytes))) \
         ? (array).items[(array).count++]                                                     \
         : ((batch)->failed = true, NULL))

uint32_t batch_builder_list(struct batch_builder *batch, Ct__Process *process)
{
    uint32_t position = (uint32_t)batch->processes.count;

    process->rows = process->events = process->transfers = 0;
    process->first_ns = process->last_ns = 0;
    batch->failed |= !ARRAY_PUSH(batch->processes, process);
    return position;
}

void batch_builder_add_event(struct batch_builder *batch, uint32_t position, uint64_t id,
                             const struct event *event)
{
    if (batch->failed)
        return;
    Ct__Process *process = batch->processes.items[position];

    /* These are recorded even while paused, and must not make the trace longer. */
    if (event->category != CATEGORY_PYTHON_STACK)
        batch_count_row(process, event->start_ns, event->end_ns);
    process->events += event->shape != SHAPE_CLOSE && event_is_counted(event);
    if (fields_has(&event->fields, FIELD_OP))
        process->transfers += op_family(event_op(event)) != FAMILY_NONE;
    batch->failed = !columns_writer_add(batch->columns, position, id, event);
}

void batch_builder_add_note(struct batch_builder *batch, uint64_t source, const char *text,
                            bool is_guess)
{
    Ct__Note *note = *text ? APPEND(batch, batch->notes, strlen(text) + 1) : NULL;

    if (!note)
        return;
    batch->text_bytes += sizeof(*note) + strlen(text);
    ct__note__init(note);
    note->source = source;
    note->is_guess = is_guess;
    note->text = memcpy(note + 1, text, strlen(text) + 1);
}

void batch_builder_add_exception(struct batch_builder *batch, uint64_t process, int64_t raised_ns,
                                 const char *text)
{
    size_t at = batch->notes.count;

    batch_builder_add_note(batch, process, text, false);
    if (at < batch->notes.count)
        batch->notes.items[at]->raised_ns = raised_ns;
}

void batch_builder_name_thread(struct batch_builder *batch, uint64_t process, uint32_t thread,
                               const char *name)
{
    Ct__ThreadName *naming = APPEND(batch, batch->thread_names, strlen(name) + 1);

    if (!naming)
        return;
    batch->text_bytes += sizeof(*naming) + strlen(name);
    ct__thread_name__init(naming);
    naming->process = process;
    naming->thread = thread;
    naming->name = memcpy(naming + 1, name, strlen(name) + 1);
}

void batch_builder_add_pings(struct batch_builder *batch, uint64_t reference,
                             const struct ping *pings, size_t count)
{
    Ct__Pings *c = count ? APPEND(batch, batch->pings, count * sizeof(*pings)) : NULL;
    struct ping previous = {0};

    if (!c)
        return;
    ct__pings__init(c);
    c->reference = reference;
    c->n_sent_ns = c->n_received_ns = c->n_answered_ns = c->n_returned_ns = count;
    c->sent_ns = (int64_t *)(c + 1);
    c->received_ns = c->sent_ns + count;
    c->answered_ns = c->received_ns + count;
    c->returned_ns = c->answered_ns + count;
    for (size_t i = 0; i < count; previous = pings[i++]) {
        c->sent_ns[i] = pings[i].sent_ns - previous.sent_ns;
        c->received_ns[i] = pings[i].received_ns - previous.received_ns;
        c->answered_ns[i] = pings[i].answered_ns - previous.answered_ns;
        c->returned_ns[i] = pings[i].returned_ns - previous.returned_ns;
    }
}

void batch_builder_add_gap(struct batch_builder *batch, const Ct__Gap *gap)
{
    Ct__Gap *copy = APPEND(batch, batch->gaps, 0);

    if (copy)
        *copy = *gap;
}

void batch_builder_add_window(struct batch_builder *batch, const Ct__Window *window)
{
    Ct__Window *copy = APPEND(batch, batch->windows, 0);

    if (copy)
        *copy = *window;
}

int batch_builder_finish(struct batch_builder *batch, Ct__Origin origin, struct buffer *out,
                         struct error *err)
{
    Ct__Batch message = batch_next(&batch->source, origin);
    int rc = columns_writer_encode(batch->columns, &batch->events, err);

    message.follows_idle = batch->follows_idle;
    batch->follows_idle = origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;
    message.holds_back = batch->holds_back;
    message.flushed_id = batch->flushed_id;
    batch->flushed_id = 0;
    if (batch->stamp) {
        message.raw_ns = batch->stamp->raw_ns;
        message.unix_ns = batch->stamp->unix_ns;
    }
    BATCH_BORROW(message, launches, batch->launches);
    BATCH_BORROW(message, processes, batch->processes);
    BATCH_BORROW(message, notes, batch->notes);
    BATCH_BORROW(message, thread_names, batch->thread_names);
    BATCH_BORROW(message, pings, batch->pings);
    BATCH_BORROW(message, gaps, batch->gaps);
    BATCH_BORROW(message, windows, batch->windows);
    message.events = (ProtobufCBinaryData){batch->events.size, (uint8_t *)batch->events.data};
    if (rc == 0 && (batch->failed || !message_pack(&message, out)))
        rc = error_no_memory(err);
    clear(batch);
    batch->finished++;
    return rc;
}
