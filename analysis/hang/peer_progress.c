/* How far the other ranks of one of NCCL's operations have come with it. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/hash.h"

/* The last numbers of one kind of collective, or of one end of a channel, each plus one. */
struct reach {
    int64_t enqueued;          /* by all */
    int64_t started, finished; /* by any */
};

struct channel {
    struct reach ends[2]; /* the receiver's and the sender's */
};

void peers_free(struct peers *peers)
{
    MAP_EACH (slot, &peers->channels)
        free(slot->pointer);
    MAP_EACH (slot, &peers->kinds)
        free(slot->pointer);
    map_free(&peers->channels);
    map_free(&peers->kinds);
}

static uint64_t series_key(const struct peers *peers, const struct call *call)
{
    struct call any = *call;

    any.seq = NONE;
    return call_key(peers->model->trace, &any);
}

void peers_watch(struct peers *peers, const struct call *call)
{
    if (call->kind == CALL_MESSAGE)
        peers->model->trace->failed |=
            !map_find_or_add(&peers->channels, series_key(peers, call), sizeof(struct channel));
}

void peers_count(struct peers *peers, const struct call *call, bool is_under_way, bool has_ended)
{
    struct channel *channel =
        call->kind == CALL_MESSAGE ? map_pointer(&peers->channels, series_key(peers, call)) : NULL;

    if (!channel)
        return;
    struct reach *end = &channel->ends[call_sends(call)];

    end->enqueued = MAX(end->enqueued, call->seq + 1);
    if (is_under_way || has_ended)
        end->started = MAX(end->started, call->seq + 1);
    if (has_ended)
        end->finished = MAX(end->finished, call->seq + 1);
}

static const struct reach *reach_of_members(struct peers *peers, const struct call *call)
{
    uint64_t key = series_key(peers, call);
    struct reach *reach = map_pointer(&peers->kinds, key);
    struct member_walk walk = tallies_of(peers->model, call->group);
    struct member_numbers member;

    if (reach || !(reach = map_find_or_add(&peers->kinds, key, sizeof(*reach))))
        return reach;
    reach->enqueued = INT64_MAX;
    while (tallies_next_member(&walk, call->op, call->tag, &member)) {
        const struct tally *tally = member.tally;

        if (tally) {
            reach->started = MAX(reach->started, tally->started + 1);
            reach->finished = MAX(reach->finished, tally->finished + 1);
        }
        if (tally && tally->enqueued != NONE)
            reach->enqueued = MIN(reach->enqueued, tally->enqueued + 1);
        else if (!call_may_go_unreported(call))
            reach->enqueued = 0;
    }
    return reach;
}

static bool is_within_a_host(const struct trace *trace, const struct call *call)
{
    return call_peer(call) != NONE &&
           trace->ranks.items[call_peer(call)].host == trace->ranks.items[call->rank].host;
}

struct peer_state peers_of(struct peers *peers, const struct call *call)
{
    const struct reach *reach = NULL;

    if (call->kind == CALL_COLLECTIVE) {
        reach = reach_of_members(peers, call);
        peers->model->trace->failed |= !reach;
    } else if (call->kind == CALL_MESSAGE && call->seq != NONE &&
               !(call_may_go_unreported(call) && is_within_a_host(peers->model->trace, call))) {
        const struct channel *channel = map_pointer(&peers->channels, series_key(peers, call));

        reach = channel ? &channel->ends[!call_sends(call)] : NULL;
    }
    if (!reach)
        return (struct peer_state){.is_unknowable = true};
    bool has_ended = call->seq < reach->finished;

    return (struct peer_state){
        .is_lacking = call->seq >= reach->enqueued,
        .is_under_way = call->seq < reach->started && !has_ended,
        .has_ended = has_ended,
    };
}
