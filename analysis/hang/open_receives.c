/* Pairs MPI's open receives with their sends. A receive gets its sequence number only once its
 * message has arrived, so the matcher cannot pair one that is still open. Here each unmatched send
 * goes to the earliest open receive that fits it, as it would in MPI.
 *
 * A mailbox is a list of the open receives with one communicator, source, destination and tag, the
 * earliest first. model->mailboxes has the index of each list's first call, plus one. */
#include "analysis/hang/model.h"

static uint64_t mailbox_key(const struct op_call *call, int src, int64_t tag)
{
    return hash_bytes((int64_t[]){(int64_t)call->group, src, call->dst, tag}, 4 * sizeof(int64_t));
}

/* The tag of an extra entry for each source, which has its earliest receive of any tag. That is not
 * a wildcard receive, whose tag is NONE. */
#define EVERY_TAG UNKNOWN

static int compare_latest_first(const void *left, const void *right)
{
    const struct op_call *a = left, *b = right;
    return a->start_ns != b->start_ns ? COMPARE(b->start_ns, a->start_ns) : COMPARE(a->key, b->key);
}

/* Puts a receive at the head of a mailbox. Returns the former head's index plus one, or 0. */
static size_t put_first(struct hang_model *model, uint64_t key, size_t index)
{
    uint64_t *head = hang_map_number(model, &model->mailboxes, key);
    size_t former = *head;

    *head = index + 1;
    return former;
}

/* Sorts the open receives into mailboxes. An entry under key 0 shows that this has been done, even
 * if there are none. */
static void open_mailboxes(struct hang_model *model)
{
    hang_map_number(model, &model->mailboxes, 0);
    ARRAY_SORT(model->calls, compare_latest_first);
    for (size_t i = 0; i < model->calls.count; i++) {
        struct op_call *call = &model->calls.items[i];

        if (call->kind != CALL_MESSAGE || call_sends(call))
            continue;
        /* The hooks number a receive from a known rank at once, so the matcher has paired it. */
        if (!call->is_hooked || call->seq == NONE)
            call->next = put_first(model, mailbox_key(call, call->src, call->tag), i);
        put_first(model, mailbox_key(call, call->src, EVERY_TAG), i);
    }
}

/* Removes and returns the earliest receive that fits a send, with or without wildcards for the
 * source and the tag; or NULL. The calls are sorted latest first, so that has the highest index. */
static struct op_call *take_receive(struct hang_model *model, const struct op_call *send)
{
    struct map_slot *earliest = NULL;

    for (int wildcards = 0; wildcards < 4; wildcards++) {
        int src = wildcards & 1 ? NONE : send->src;
        int64_t tag = wildcards & 2 ? NONE : send->tag;
        struct map_slot *slot = map_find(&model->mailboxes, mailbox_key(send, src, tag));

        if (slot && slot->number > (earliest ? earliest->number : 0))
            earliest = slot;
    }
    struct op_call *receive = earliest ? &model->calls.items[earliest->number - 1] : NULL;

    if (receive)
        earliest->number = receive->next;
    return receive;
}

/* Joins a send to its receive. If no receive fits, one from the same source learns the send's tag,
 * since a wrong tag is then the likely bug. */
static void offer(struct hang_model *model, const struct op_call *send)
{
    struct op_call *receive = take_receive(model, send);

    if (receive) {
        receive->key = send->key;
        receive->src = receive->group_peer = send->src;
        receive->seq = send->seq;
        if (send->state == CALL_FINISHED)
            HANG_PUSH(model, model->calls, *send);
        return;
    }
    const struct map_slot *other =
        map_find(&model->mailboxes, mailbox_key(send, send->src, EVERY_TAG));

    if (other && model->calls.items[other->number - 1].tag != send->tag)
        model->calls.items[other->number - 1].stray_tag = send->tag;
}

static bool has_open_member(const struct match *match)
{
    for (size_t i = 0; i < match->count; i++) {
        if (call_is_incomplete(&match->members[i].event))
            return true;
    }
    return false;
}

void open_receives_take(struct hang_model *model, const struct match *match)
{
    const struct event *first = &match->members->event;
    bool has_mailboxes = first->category == CATEGORY_MPI || event_is_hooked(first);

    if (match->kind > MATCH_COLLECTIVE || (!has_mailboxes && first->category != CATEGORY_NCCL))
        return;
    if (!model->mailboxes.count)
        open_mailboxes(model);
    if (match->count == 1 && has_mailboxes && event_op(first) == OP_SEND) {
        struct op_call send = call_of(model->trace, first);

        offer(model, &send);
        return;
    }
    for (size_t i = has_open_member(match) ? 0 : match->count; i < match->count; i++) {
        const struct event *event = &match->members[i].event;
        struct op_call call = call_of(model->trace, event);

        call.is_unseen = call.is_nccl && !nccl_run_is_confirmed(event);
        if (call.state == CALL_FINISHED)
            HANG_PUSH(model, model->calls, call);
    }
}
