#include "agent/probe/mpi/order.h"

#include <stdlib.h>

#include "agent/probe/recorder.h"

struct receive {
    struct group *group;
    struct receive *earlier, *later; /* while it has no number */
    uint64_t ticket;
    int peer, tag;
    bool queued, resolved, finished;
    int64_t seq;
    uint64_t id; /* this and the rest: the end of an event that is held back */
    int64_t end_ns;
    struct fields fields;
};

static uint64_t channel_of(int peer, int tag)
{
    return (uint64_t)(uint32_t)peer << 32 | (uint32_t)tag;
}

static int64_t next_number(struct map *counters, int peer, int tag)
{
    static bool told;
    uint64_t channel = channel_of(peer, tag);
    struct map_slot *slot = counters->count < ORDER_MAX_CHANNELS ? map_insert(counters, channel)
                                                                 : map_find(counters, channel);
    if (slot)
        return (int64_t)slot->number++;
    if (!told)
        recorder_note("some messages are not matched: a communicator uses more than %d "
                      "combinations of peer and tag",
                      ORDER_MAX_CHANNELS);
    told = true;
    return -1;
}

int64_t order_send(struct group *group, int peer, int tag)
{
    if (group_peer(group, peer) < 0)
        return -1;
    library_lock();
    int64_t seq = next_number(&group->sent, peer, tag);
    library_unlock();
    return seq;
}

void order_unsend(struct group *group, int peer, int tag)
{
    if (!group)
        return;
    library_lock();
    struct map_slot *slot = map_find(&group->sent, channel_of(peer, tag));
    if (slot && slot->number)
        slot->number--;
    library_unlock();
}

uint64_t order_ticket(struct group *group)
{
    return group ? atomic_fetch_add_explicit(&group->posted, 1, memory_order_relaxed) : 0;
}

static void enqueue(struct receive *receive)
{
    struct group *group = receive->group;

    receive->earlier = group->last_receive;
    receive->later = NULL;
    while (receive->earlier && receive->earlier->ticket > receive->ticket) {
        receive->later = receive->earlier;
        receive->earlier = receive->earlier->earlier;
    }
    *(receive->earlier ? &receive->earlier->later : &group->first_receive) = receive;
    *(receive->later ? &receive->later->earlier : &group->last_receive) = receive;
    receive->queued = true;
}

static void end_event(struct receive *receive, uint64_t id, int64_t end_ns, struct fields *fields)
{
    if (receive && receive->seq >= 0)
        fields_set(fields, FIELD_SEQ, receive->seq);
    recorder_end(id, end_ns, fields);
    free(receive);
}

/* Frees the receive if its event was held back. */
static void dequeue(struct group *group, struct receive *receive, bool numbered)
{
    *(receive->earlier ? &receive->earlier->later : &group->first_receive) = receive->later;
    *(receive->later ? &receive->later->earlier : &group->last_receive) = receive->earlier;
    receive->queued = false;
    group->held_back -= receive->resolved;
    if (numbered && !group->order_unknown)
        receive->seq = next_number(&group->received, receive->peer, receive->tag);
    if (receive->finished)
        end_event(receive, receive->id, receive->end_ns, &receive->fields);
}

static bool has_rival(const struct group *group, const struct receive *receive)
{
    for (const struct receive *r = group->first_receive; r && r != receive; r = r->later) {
        if ((r->peer == MPI_ANY_SOURCE || r->peer == receive->peer) &&
            (r->tag == MPI_ANY_TAG || r->tag == receive->tag))
            return true;
    }
    return false;
}

static void number_those_held_back(struct group *group)
{
    for (struct receive *r = group->first_receive, *next; r && group->held_back; r = next) {
        next = r->later;
        /* The analyser cannot see that dequeue() unlinks what it frees. */
        if (r->resolved && !has_rival(group, r)) /* NOLINT(clang-analyzer-unix.Malloc) */
            dequeue(group, r, true);
    }
}

static struct receive *create(struct group *group, uint64_t ticket, int peer, int tag)
{
    struct receive *receive = malloc(sizeof(*receive));

    if (!receive) {
        group->order_unknown = true;
        return NULL;
    }
    receive->group = group;
    receive->ticket = ticket;
    receive->peer = peer;
    receive->tag = tag;
    receive->resolved = receive->finished = false;
    receive->seq = -1;
    enqueue(receive);
    return receive;
}

static void resolve(struct receive *receive, int peer, int tag)
{
    receive->peer = peer;
    receive->tag = tag;
    receive->resolved = true;
    receive->group->held_back++;
    /* Even with a rival of its own, it may have ceased to be another's. */
    if (receive->group->held_back > 1)
        number_those_held_back(receive->group);
    else if (!has_rival(receive->group, receive))
        dequeue(receive->group, receive, true);
}

struct receive *order_post(struct group *group, int peer, int tag)
{
    if (!group)
        return NULL;
    library_lock();
    struct receive *receive = create(group, order_ticket(group), peer, tag);
    library_unlock();
    return receive;
}

void order_resolve(struct receive *receive, const MPI_Status *status)
{
    if (!receive)
        return;
    library_lock();
    if (receive->queued && status) {
        resolve(receive, status->MPI_SOURCE, status->MPI_TAG);
    } else if (receive->queued) {
        dequeue(receive->group, receive, false);
        number_those_held_back(receive->group);
    }
    library_unlock();
}

/* A receive that blocks is no rival to others until it returns. Those of other threads that overlap
 * it have no order in MPI either, and are numbered as they complete. */
struct receive *order_take(struct group *group, uint64_t ticket, const MPI_Status *status)
{
    if (group_peer(group, status->MPI_SOURCE) < 0)
        return NULL;
    library_lock();
    struct receive *receive = create(group, ticket, status->MPI_SOURCE, status->MPI_TAG);
    if (receive)
        resolve(receive, status->MPI_SOURCE, status->MPI_TAG);
    library_unlock();
    return receive;
}

void order_finish(struct receive *receive, uint64_t id, int64_t end_ns, struct fields *fields)
{
    library_lock();
    if (receive && receive->queued) {
        receive->finished = true;
        receive->id = id;
        receive->end_ns = end_ns;
        receive->fields = *fields;
    } else {
        end_event(receive, id, end_ns, fields);
    }
    library_unlock();
}

void order_abandon(struct receive *receive)
{
    if (!receive)
        return;
    library_lock();
    if (receive->peer == MPI_ANY_SOURCE || receive->tag == MPI_ANY_TAG) {
        receive->group->order_unknown = true;
        recorder_note("some messages are not matched: a wildcard receive was freed before it "
                      "completed, so the order of later ones is unknown");
    }
    if (receive->queued)
        resolve(receive, receive->peer, receive->tag);
    library_unlock();
}

void order_give_up(struct group *group)
{
    library_lock();
    for (struct receive *r = group->first_receive, *next; r; r = next) {
        next = r->later;
        dequeue(group, r, false);
    }
    library_unlock();
}
