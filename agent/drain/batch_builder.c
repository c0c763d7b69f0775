#include "agent/drain/batch_builder.h"

#include <stdlib.h>

int batch_builder_init(struct batch_builder *draft, const char *job, struct error *err)
{
    *draft = (struct batch_builder){.columns = columns_writer_create()};
    batch_source_init(&draft->source, job);
    return draft->columns ? 0 : error_no_memory(err);
}

#define FULL_TEXT_BYTES (1 << 20)

#define FREE_EACH(array)  \
    while ((array).count) \
    free((array).items[--(array).count])

static void clear(struct batch_builder *draft)
{
    FREE_EACH(draft->notes);
    FREE_EACH(draft->thread_names);
    FREE_EACH(draft->pings);
    FREE_EACH(draft->gaps);
    FREE_EACH(draft->stacks);
    FREE_EACH(draft->windows);
    draft->text_bytes = 0;
    draft->holds_back = false;
    draft->launches.count = draft->processes.count = 0;
    draft->failed = false;
}

void batch_builder_free(struct batch_builder *draft)
{
    clear(draft);
    columns_writer_destroy(draft->columns);
    free(draft->launches.items);
    free(draft->processes.items);
    free(draft->notes.items);
    free(draft->thread_names.items);
    free(draft->pings.items);
    free(draft->gaps.items);
    free(draft->stacks.items);
    free(draft->windows.items);
    buffer_free(&draft->events);
}

bool batch_builder_is_full(const struct batch_builder *draft)
{
    return columns_writer_is_full(draft->columns) || draft->text_bytes >= FULL_TEXT_BYTES;
}

/* Appends a message with room behind it for what it points to, and yields it or NULL. */
#define APPEND(draft, array, extra_bytes)                                                     \
    (ARRAY_RESERVE(array, 1) &&                                                               \
             ((array).items[(array).count] = malloc(sizeof(**(array).items) + (extra_bytes))) \
         ? (array).items[(array).count++]                                                     \
         : ((draft)->failed = true, NULL))

uint32_t batch_builder_list(struct batch_builder *draft, Ct__Process *process)
{
    uint32_t position = (uint32_t)draft->processes.count;

    process->rows = process->events = process->transfers = 0;
    process->first_ns = process->last_ns = 0;
    draft->failed |= !ARRAY_PUSH(draft->processes, process);
    return position;
}

void batch_builder_add_event(struct batch_builder *draft, uint32_t position, uint64_t id,
                             const struct event *event)
{
    if (draft->failed)
        return;
    Ct__Process *process = draft->processes.items[position];

    batch_count_row(process, event->start_ns, event->end_ns);
    process->events += event->shape != SHAPE_CLOSE && event_is_counted(event);
    if (fields_has(&event->fields, FIELD_OP))
        process->transfers += op_family(event_op(event)) != FAMILY_NONE;
    draft->failed = !columns_writer_add(draft->columns, position, id, event);
}

void batch_builder_add_note(struct batch_builder *draft, uint64_t source, const char *text,
                            bool is_guess)
{
    Ct__Note *note = *text ? APPEND(draft, draft->notes, strlen(text) + 1) : NULL;

    if (!note)
        return;
    draft->text_bytes += sizeof(*note) + strlen(text);
    ct__note__init(note);
    note->source = source;
    note->is_guess = is_guess;
    note->text = memcpy(note + 1, text, strlen(text) + 1);
}

void batch_builder_name_thread(struct batch_builder *draft, uint64_t process, uint32_t thread,
                               const char *name)
{
    Ct__ThreadName *naming = APPEND(draft, draft->thread_names, strlen(name) + 1);

    if (!naming)
        return;
    draft->text_bytes += sizeof(*naming) + strlen(name);
    ct__thread_name__init(naming);
    naming->process = process;
    naming->thread = thread;
    naming->name = memcpy(naming + 1, name, strlen(name) + 1);
}

void batch_builder_add_pings(struct batch_builder *draft, uint64_t reference,
                             const struct ping *pings, size_t count)
{
    Ct__Pings *c = count ? APPEND(draft, draft->pings, count * sizeof(*pings)) : NULL;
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

void batch_builder_add_gap(struct batch_builder *draft, const Ct__Gap *gap)
{
    Ct__Gap *copy = APPEND(draft, draft->gaps, 0);

    if (copy)
        *copy = *gap;
}

void batch_builder_add_stack(struct batch_builder *draft, const Ct__Stack *stack)
{
    size_t text_bytes = strlen(stack->text) + 1, problem_bytes = strlen(stack->problem) + 1;
    Ct__Stack *copy = APPEND(draft, draft->stacks, text_bytes + problem_bytes);

    if (!copy)
        return;
    *copy = *stack;
    copy->text = memcpy(copy + 1, stack->text, text_bytes);
    copy->problem = memcpy(copy->text + text_bytes, stack->problem, problem_bytes);
    draft->text_bytes += text_bytes + problem_bytes;
}

void batch_builder_add_window(struct batch_builder *draft, const Ct__Window *window)
{
    Ct__Window *copy = APPEND(draft, draft->windows, 0);

    if (copy)
        *copy = *window;
}

int batch_builder_finish(struct batch_builder *draft, Ct__Origin origin, struct buffer *out,
                         struct error *err)
{
    Ct__Batch batch = batch_next(&draft->source, origin);
    int rc = columns_writer_encode(draft->columns, &draft->events, err);

    batch.follows_idle = draft->follows_idle;
    draft->follows_idle = origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;
    batch.holds_back = draft->holds_back;
    batch.flushed_id = draft->flushed_id;
    draft->flushed_id = 0;
    if (draft->stamp) {
        batch.raw_ns = draft->stamp->raw_ns;
        batch.unix_ns = draft->stamp->unix_ns;
    }
    BATCH_LEND(batch, launches, draft->launches);
    BATCH_LEND(batch, processes, draft->processes);
    BATCH_LEND(batch, notes, draft->notes);
    BATCH_LEND(batch, thread_names, draft->thread_names);
    BATCH_LEND(batch, pings, draft->pings);
    BATCH_LEND(batch, gaps, draft->gaps);
    BATCH_LEND(batch, stacks, draft->stacks);
    BATCH_LEND(batch, windows, draft->windows);
    batch.events = (ProtobufCBinaryData){draft->events.size, (uint8_t *)draft->events.data};
    if (rc == 0 && (draft->failed || !message_pack(&batch, out)))
        rc = error_no_memory(err);
    clear(draft);
    draft->finished++;
    return rc;
}
