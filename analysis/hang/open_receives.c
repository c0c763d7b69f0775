/* MPI numbers a receive only once it has its message, so the matcher leaves an open one alone.
 * Here each send that nobody has received goes to the earliest open receive that fits it. */
#include "analysis/hang/model.h"
#include "base/hash.h"

static uint64_t mailbox_key(const struct call *call, int src, int64_t tag)
{
    return hash_bytes((int64_t[]){(int64_t)call->group, src, call->dst, tag}, 4 * sizeof(int64_t));
}

/* For the receives from one source, whatever their tags. */
#define EVERY_TAG UNKNOWN

static int compare_latest_first(const void *left, const void *right)
{
    const struct call *a = left, *b = right;
    return a->start_ns != b->start_ns ? COMPARE(b->start_ns, a->start_ns) : COMPARE(a->key, b->key);
}

/* Returns the receive that was first there, plus one. */
static size_t put_first(struct hang_model *model, uint64_t key, size_t index)
{
    struct map_slot *slot = map_insert(&model->mailboxes, key);
    size_t former = slot ? slot->number : 0;

    model->trace->failed |= !slot;
    if (slot)
        slot->number = index + 1;
    return former;
}

/* The entry under 0 says that this has been done. */
static void open_mailboxes(struct hang_model *model)
{
    model->trace->failed |= !map_insert(&model->mailboxes, 0);
    ARRAY_SORT(model->calls, compare_latest_first);
    for (size_t i = 0; i < model->calls.count; i++) {
        struct call *call = &model->calls.items[i];

        if (call->kind != CALL_MESSAGE || call_sends(call))
            continue;
        call->next = put_first(model, mailbox_key(call, call->src, call->tag), i);
        put_first(model, mailbox_key(call, call->src, EVERY_TAG), i);
    }
}

static struct call *take_receive(struct hang_model *model, const struct call *send)
{
    struct map_slot *earliest = NULL;

    for (int wildcards = 0; wildcards < 4; wildcards++) {
        struct map_slot *slot =
            map_find(&model->mailboxes, mailbox_key(send, wildcards & 1 ? NONE : send->src,
                                                    wildcards & 2 ? NONE : send->tag));

        if (slot && slot->number > (earliest ? earliest->number : 0))
            earliest = slot;
    }
    struct call *receive = earliest ? &model->calls.items[earliest->number - 1] : NULL;

    if (receive)
        earliest->number = receive->next;
    return receive;
}

static void offer(struct hang_model *model, const struct call *send)
{
    struct call *receive = take_receive(model, send);

    if (receive) {
        receive->key = send->key;
        receive->src = receive->peer_place = send->src;
        receive->seq = send->seq;
        if (send->state == CALL_FINISHED)
            HANG_PUSH(model, model->calls, *send);
        return;
    }
    const struct map_slot *other =
        map_find(&model->mailboxes, mailbox_key(send, send->src, EVERY_TAG));

    if (other)
        model->calls.items[other->number - 1].stray_tag = send->tag;
}

static bool has_open_member(const struct match *match)
{
    for (size_t i = 0; i < match->count; i++) {
        if (fields_has(&match->members[i].event.fields, FIELD_UNFINISHED))
            return true;
    }
    return false;
}

void partners_take(struct hang_model *model, const struct match *match)
{
    const struct event *first = &match->members->event;

    if (match->kind > MATCH_COLLECTIVE ||
        (first->category != CATEGORY_MPI && first->category != CATEGORY_NCCL))
        return;
    if (!model->mailboxes.count)
        open_mailboxes(model);
    if (match->count == 1 && first->category == CATEGORY_MPI && event_op(first) == OP_SEND) {
        struct call send = call_of(model->trace, first);

        offer(model, &send);
        return;
    }
    for (size_t i = has_open_member(match) ? 0 : match->count; i < match->count; i++) {
        const struct event *event = &match->members[i].event;
        struct call call = call_of(model->trace, event);

        call.is_unseen = call.is_nccl && !queue_is_confirmed(event);
        if (call.state == CALL_FINISHED)
            HANG_PUSH(model, model->calls, call);
    }
}
