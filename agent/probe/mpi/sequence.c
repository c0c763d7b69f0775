#include "agent/probe/mpi/sequence.h"

#include <assert.h>

#include "agent/probe/mpi/budget.h"
#include "agent/probe/recorder.h"

/* The most event ends that a process holds back, and the most fields that one can have. */
#define HELD_ENDS_MAX 16384
#define HELD_FIELDS_MAX 8

struct envelope {
    int peer, tag;
};

struct receive {
    struct communicator *group;
    struct receive_list *list; /* the list that it is in, or NULL */
    struct receive *earlier, *later;
    uint64_t ticket;
    struct envelope wanted, got;
    bool known;    /* `got` is set: it has no wildcard, or its message has arrived */
    bool resolved; /* its message has arrived, or it was cancelled */
    bool finished;
    bool overtaken; /* a later receive was counted first, so `seq` is unreliable */
    int64_t seq;
    uint64_t id; /* from here on: the end of an event that is held back */
    int64_t end_ns;
    uint64_t present;
    int64_t values[HELD_FIELDS_MAX];
};

static size_t held_ends;

static uint64_t channel_of(struct envelope exact)
{
    return (uint64_t)(uint32_t)exact.peer << 32 | (uint32_t)exact.tag;
}

static bool is_wildcard(struct envelope pattern)
{
    return pattern.peer == MPI_ANY_SOURCE || pattern.tag == MPI_ANY_TAG;
}

int64_t sequence_send(struct communicator *group, int peer, int tag)
{
    if (communicator_peer(group, peer) < 0)
        return -1;
    library_lock();
    int64_t seq = counters_next(&group->sent, channel_of((struct envelope){peer, tag}));
    library_unlock();
    return seq;
}

PROBE_APART void sequence_unsend(struct communicator *group, int peer, int tag)
{
    if (communicator_peer(group, peer) < 0)
        return;
    library_lock();
    counters_take_back(&group->sent, channel_of((struct envelope){peer, tag}));
    library_unlock();
}

uint64_t sequence_ticket(struct communicator *group)
{
    return group ? library_count(&group->posted) : 0;
}

static void link_after(struct receive_list *list, struct receive *earlier, struct receive *receive)
{
    receive->list = list;
    receive->earlier = earlier;
    receive->later = earlier ? earlier->later : list->first;
    *(earlier ? &earlier->later : &list->first) = receive;
    *(receive->later ? &receive->later->earlier : &list->last) = receive;
}

static void unlink_receive(struct receive *receive)
{
    struct receive_list *list = receive->list;

    if (!list)
        return;
    *(receive->earlier ? &receive->earlier->later : &list->first) = receive->later;
    *(receive->later ? &receive->later->earlier : &list->last) = receive->earlier;
    receive->list = NULL;
}

static bool is_unnumbered(const struct receive *receive)
{
    return receive->list == &receive->group->unnumbered;
}

static void end_event(struct receive *receive, uint64_t id, int64_t end_ns, struct fields *fields)
{
    if (receive && receive->seq >= 0 && !receive->overtaken)
        fields_set(fields, FIELD_SEQ, receive->seq);
    recorder_end(id, end_ns, fields);
    if (receive)
        unlink_receive(receive);
    budget_free(BUDGET_OPERATIONS, receive, sizeof(*receive));
}

/* Removes a receive from the unnumbered list and, if `numbered`, gives it its number. */
static void release(struct communicator *group, struct receive *receive, bool numbered)
{
    unlink_receive(receive);
    group->held_back -= receive->known;
    if (numbered)
        receive->seq = counters_next(&group->received, channel_of(receive->got));
    if (numbered && !receive->resolved)
        link_after(&group->cancellable, group->cancellable.last, receive);
}

/* The same. If the end of its event was held back, also records that and frees the receive. */
static void release_and_end(struct communicator *group, struct receive *receive, bool numbered)
{
    struct fields fields;

    release(group, receive, numbered);
    if (!receive->finished)
        return;
    held_ends--;
    fields.present = 0;
    fields_unpack(&fields, receive->present, receive->values);
    end_event(receive, receive->id, receive->end_ns, &fields);
}

static bool fits(struct envelope wanted, struct envelope message)
{
    return (wanted.peer == MPI_ANY_SOURCE || wanted.peer == message.peer) &&
           (wanted.tag == MPI_ANY_TAG || wanted.tag == message.tag);
}

/* The analyser cannot see that what is freed has been unlinked.
 * NOLINTBEGIN(clang-analyzer-unix.Malloc) */

/* Whether an earlier receive that has no number yet could match this one's message. */
static bool has_earlier_match(const struct communicator *group, const struct receive *receive)
{
    for (const struct receive *r = group->unnumbered.first; r && r != receive; r = r->later) {
        if (fits(r->wanted, receive->got))
            return true;
    }
    return false;
}

/* Numbers the receives that were waiting behind one that asked for `gone`. The search can stop
 * early: while all that have left asked for the same, the first remaining receive that also does
 * blocks everything that they blocked. */
static void number_those_held_back(struct communicator *group, struct envelope gone)
{
    bool all_alike = true;

    for (struct receive *r = group->unnumbered.first, *next; r && group->held_back; r = next) {
        bool alike = channel_of(r->wanted) == channel_of(gone);

        next = r->later;
        if (r->known && !has_earlier_match(group, r)) {
            all_alike &= alike;
            release_and_end(group, r, true);
        } else if (alike && all_alike) {
            return;
        }
    }
}

/* Numbers the oldest completed receive out of turn; there must be one. It is then unknown which
 * number is its own and which belong to the earlier receives that match it, but their total stays
 * right. */
static void drop_oldest_held_end(struct communicator *group)
{
    struct receive *oldest = group->unnumbered.first;

    while (!oldest->finished)
        oldest = oldest->later;
    for (struct receive *r = oldest; r; r = r->earlier)
        r->overtaken |= fits(r->known ? r->got : r->wanted, oldest->got);
    struct envelope wanted = oldest->wanted;

    release_and_end(group, oldest, true);
    /* A wildcard may have held back receives on other channels. */
    if (is_wildcard(wanted))
        number_those_held_back(group, wanted);
    NOTE_ONCE("some messages are not matched: more than %d arrived while an earlier "
              "wildcard receive that fits them had not been waited for",
              HELD_ENDS_MAX);
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

/* Sets the receive's channel, and numbers it if it can. With `is_new`, no other receive can be
 * waiting behind it yet. */
static void make_known(struct receive *receive, struct envelope got, bool is_new)
{
    struct communicator *group = receive->group;
    struct envelope wanted = receive->wanted;

    receive->got = got;
    receive->known = true;
    group->held_back++;
    if (has_earlier_match(group, receive))
        return;
    release(group, receive, true);
    if (!is_new)
        number_those_held_back(group, wanted);
}

static struct receive *create(struct communicator *group, uint64_t ticket, struct envelope wanted,
                              bool resolved)
{
    struct receive *receive =
        budget_allocate(BUDGET_OPERATIONS, sizeof(*receive), sizeof(*receive));
    struct receive *earlier = group->unnumbered.last;

    if (!receive) {
        counters_invalidate(&group->received);
        return NULL;
    }
    receive->group = group;
    receive->ticket = ticket;
    receive->wanted = wanted;
    receive->resolved = resolved;
    receive->known = receive->finished = receive->overtaken = false;
    receive->seq = -1;
    while (earlier && earlier->ticket > ticket)
        earlier = earlier->earlier;
    link_after(&group->unnumbered, earlier, receive);
    if (!is_wildcard(wanted))
        make_known(receive, wanted, true);
    return receive;
}

struct receive *sequence_post(struct communicator *group, int peer, int tag)
{
    if (!group)
        return NULL;
    library_lock();
    struct receive *receive =
        create(group, sequence_ticket(group), (struct envelope){peer, tag}, false);
    library_unlock();
    return receive;
}

/* Takes back a cancelled receive's number. It had no message, so no later receive on its channel
 * has one either, and each of those moves up by one. */
static void give_up_number(struct receive *receive)
{
    int64_t remaining = counters_take_back(&receive->group->received, channel_of(receive->got));
    int64_t moving = remaining < 0 ? INT64_MAX : remaining - receive->seq;

    for (struct receive *r = receive->later; r && moving > 0; r = r->later) {
        if (channel_of(r->got) == channel_of(receive->got)) {
            r->seq--;
            moving--;
        }
    }
    receive->seq = -1;
}

void sequence_resolve(struct receive *receive, const MPI_Status *status)
{
    if (!receive || receive->resolved)
        return;
    library_lock();
    receive->resolved = true;
    if (!is_unnumbered(receive)) {
        if (!status && receive->list && receive->seq >= 0)
            give_up_number(receive);
        unlink_receive(receive);
    } else if (!status) {
        release(receive->group, receive, false);
        number_those_held_back(receive->group, receive->wanted);
    } else if (!receive->known) {
        make_known(receive, (struct envelope){status->MPI_SOURCE, status->MPI_TAG}, false);
    }
    library_unlock();
}

/* A blocking receive is registered only when it returns, so it delays no other receive. MPI defines
 * no order for concurrent receives of other threads, and they are numbered as they complete. */
PROBE_APART struct receive *sequence_take(struct communicator *group, uint64_t ticket,
                                          const MPI_Status *status)
{
    if (communicator_peer(group, status->MPI_SOURCE) < 0)
        return NULL;
    library_lock();
    struct receive *receive =
        create(group, ticket, (struct envelope){status->MPI_SOURCE, status->MPI_TAG}, true);
    library_unlock();
    return receive;
}

PROBE_APART void sequence_finish(struct receive *receive, uint64_t id, int64_t end_ns,
                                 struct fields *fields)
{
    library_lock();
    if (receive && is_unnumbered(receive)) {
        receive->finished = true;
        receive->id = id;
        receive->end_ns = end_ns;
        assert(fields_packed_words(fields) <= HELD_FIELDS_MAX);
        receive->present = fields->present;
        fields_pack(fields, receive->values);
        if (++held_ends > HELD_ENDS_MAX)
            drop_oldest_held_end(receive->group);
    } else {
        end_event(receive, id, end_ns, fields);
    }
    library_unlock();
}

/* The fast path: if no other receive is waiting for a number, this one needs no state. */
static bool number_at_once(struct communicator *group, const MPI_Status *status,
                           struct fields *fields)
{
    if (communicator_peer(group, status->MPI_SOURCE) < 0)
        return false;
    library_lock();
    bool is_alone = !group->unnumbered.first;
    struct envelope got = {status->MPI_SOURCE, status->MPI_TAG};
    int64_t seq = is_alone ? counters_next(&group->received, channel_of(got)) : -1;
    library_unlock();

    if (seq >= 0)
        fields_set(fields, FIELD_SEQ, seq);
    return is_alone;
}

void sequence_take_and_finish(struct communicator *group, uint64_t ticket, const MPI_Status *status,
                              uint64_t id, int64_t end_ns, struct fields *fields)
{
    if (number_at_once(group, status, fields))
        recorder_end(id, end_ns, fields);
    else
        sequence_finish(sequence_take(group, ticket, status), id, end_ns, fields);
}

void sequence_lose(struct communicator *group, enum op op)
{
    if (!group)
        return;
    library_lock();
    counters_invalidate(op == OP_SEND ? &group->sent : &group->received);
    library_unlock();
}

void sequence_abandon(struct receive *receive)
{
    if (!receive || receive->resolved || !is_wildcard(receive->wanted))
        return;
    sequence_lose(receive->group, OP_RECV);
    NOTE_ONCE("some messages are not matched: a wildcard receive was freed before it was "
              "seen to complete, so the order of later ones is unknown");
    sequence_resolve(receive, NULL);
}

void sequence_give_up(struct communicator *group)
{
    library_lock();
    for (struct receive *r = group->unnumbered.first, *next; r; r = next) {
        next = r->later;
        release_and_end(group, r, false);
    }
    library_unlock();
}
