#include "agent/draft_batch.h"

#include <stdlib.h>

int draft_batch_init(struct draft_batch *draft, const char *job, struct error *err)
{
    *draft = (struct draft_batch){.columns = columns_writer_create()};
    batch_source_init(&draft->source, job);
    return draft->columns ? 0 : error_no_memory(err);
}

static void clear(struct draft_batch *draft)
{
    while (draft->notes.count)
        free(draft->notes.items[--draft->notes.count]);
    while (draft->thread_names.count)
        free(draft->thread_names.items[--draft->thread_names.count]);
    while (draft->pings.count)
        free(draft->pings.items[--draft->pings.count]);
    draft->launches.count = draft->processes.count = 0;
    draft->failed = false;
}

void draft_batch_free(struct draft_batch *draft)
{
    clear(draft);
    columns_writer_destroy(draft->columns);
    free(draft->launches.items);
    free(draft->processes.items);
    free(draft->notes.items);
    free(draft->thread_names.items);
    free(draft->pings.items);
    buffer_free(&draft->events);
}

/* Appends a message with room behind it for what it points to, and yields it or NULL. */
#define APPEND(draft, array, extra_bytes)                                                     \
    (ARRAY_RESERVE(array, 1) &&                                                               \
             ((array).items[(array).count] = malloc(sizeof(**(array).items) + (extra_bytes))) \
         ? (array).items[(array).count++]                                                     \
         : ((draft)->failed = true, NULL))

uint32_t draft_batch_list(struct draft_batch *draft, Ct__Process *process)
{
    uint32_t position = (uint32_t)draft->processes.count;

    process->rows = 0;
    process->first_ns = process->last_ns = 0;
    draft->failed |= !ARRAY_PUSH(draft->processes, process);
    return position;
}

void draft_batch_add_event(struct draft_batch *draft, uint32_t position, uint64_t id,
                           const struct event *event)
{
    if (draft->failed)
        return;
    Ct__Process *process = draft->processes.items[position];

    process->first_ns = process->rows++ ? MIN(process->first_ns, event->start_ns) : event->start_ns;
    process->last_ns = MAX(process->last_ns, event->end_ns);
    draft->failed = !columns_writer_add(draft->columns, position, id, event);
}

void draft_batch_add_note(struct draft_batch *draft, uint64_t source, const char *text,
                          bool is_guess)
{
    Ct__Note *note = *text ? APPEND(draft, draft->notes, strlen(text) + 1) : NULL;

    if (!note)
        return;
    ct__note__init(note);
    note->source = source;
    note->is_guess = is_guess;
    note->text = memcpy(note + 1, text, strlen(text) + 1);
}

void draft_batch_name_thread(struct draft_batch *draft, uint64_t process, uint32_t thread,
                             const char *name)
{
    Ct__ThreadName *naming = APPEND(draft, draft->thread_names, strlen(name) + 1);

    if (!naming)
        return;
    ct__thread_name__init(naming);
    naming->process = process;
    naming->thread = thread;
    naming->name = memcpy(naming + 1, name, strlen(name) + 1);
}

void draft_batch_add_pings(struct draft_batch *draft, uint64_t reference, const struct ping *pings,
                           size_t count)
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

int draft_batch_finish(struct draft_batch *draft, Ct__Origin origin, struct buffer *out,
                       struct error *err)
{
    Ct__Batch batch = batch_next(&draft->source, origin);
    int rc = columns_writer_encode(draft->columns, &draft->events, err);

    batch.follows_idle = draft->follows_idle;
    draft->follows_idle = origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;
    batch.launches = draft->launches.items;
    batch.n_launches = draft->launches.count;
    batch.processes = draft->processes.items;
    batch.n_processes = draft->processes.count;
    batch.notes = draft->notes.items;
    batch.n_notes = draft->notes.count;
    batch.thread_names = draft->thread_names.items;
    batch.n_thread_names = draft->thread_names.count;
    batch.pings = draft->pings.items;
    batch.n_pings = draft->pings.count;
    batch.events = (ProtobufCBinaryData){draft->events.size, (uint8_t *)draft->events.data};
    if (rc == 0 && (draft->failed || !message_pack(&batch, out)))
        rc = error_no_memory(err);
    clear(draft);
    draft->finished++;
    return rc;
}
