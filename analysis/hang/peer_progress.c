/* Finds how far the other ranks of an NCCL operation have come with it. For a collective the
 * communicator's counters tell. Messages are numbered per channel, which is one sender and one
 * receiver, so the channels in question are counted here. */

#include "analysis/hang/model.h"

/* How far one kind of collective, or one end of a channel, has come. Each is the last sequence
 * number plus one. */
struct seq_reach {
    int64_t enqueued;          /* by every rank */
    int64_t started, finished; /* by at least one rank */
};

struct peer_channel {
    struct seq_reach ends[2]; /* the receiver's, then the sender's */
};

/* Returns a key that all calls share that differ from this one only in their sequence number. */
static uint64_t series_key(const struct hang_model *model, const struct op_call *call)
{
    struct op_call any = *call;

    any.seq = NONE;
    return call_key(model->trace, &any);
}

void peer_progress_watch(struct hang_model *model, const struct op_call *call)
{
    if (call->kind == CALL_MESSAGE)
        hang_map_object(model, &model->channels, series_key(model, call),
                        sizeof(struct peer_channel));
}

void peer_progress_count(struct hang_model *model, const struct op_call *call, bool is_under_way,
                         bool has_ended)
{
    struct peer_channel *channel =
        call->kind == CALL_MESSAGE ? map_pointer(&model->channels, series_key(model, call)) : NULL;

    if (!channel)
        return;
    struct seq_reach *end = &channel->ends[call_sends(call)];

    end->enqueued = MAX(end->enqueued, call->seq + 1);
    if (is_under_way || has_ended)
        end->started = MAX(end->started, call->seq + 1);
    if (has_ended)
        end->finished = MAX(end->finished, call->seq + 1);
}

/* Sums up the members' counters for the call's kind of collective, and caches that. Returns NULL
 * when out of memory. */
static const struct seq_reach *reach_of_members(struct hang_model *model,
                                                const struct op_call *call)
{
    uint64_t key = series_key(model, call);
    struct seq_reach *reach = map_pointer(&model->reaches, key);
    struct member_walk walk = comms_members(model, call->group);
    struct group_member member;

    if (reach || !(reach = hang_map_object(model, &model->reaches, key, sizeof(*reach))))
        return reach;
    reach->enqueued = INT64_MAX;
    while (comms_next_member(&walk, call->op, call->tag, &member)) {
        const struct seq_counter *counter = member.counter;

        if (counter) {
            reach->started = MAX(reach->started, counter->started + 1);
            reach->finished = MAX(reach->finished, counter->finished + 1);
        }
        if (counter && counter->enqueued != NONE)
            reach->enqueued = MIN(reach->enqueued, counter->enqueued + 1);
        else if (!call_may_go_unreported(call))
            reach->enqueued = 0;
    }
    return reach;
}

static bool is_within_a_host(const struct trace *trace, const struct op_call *call)
{
    return call_peer(call) != NONE &&
           trace->ranks.items[call_peer(call)].host == trace->ranks.items[call->rank].host;
}

struct peer_state peer_progress_of(struct hang_model *model, const struct op_call *call)
{
    const struct seq_reach *reach = NULL;

    if (call->kind == CALL_COLLECTIVE) {
        reach = reach_of_members(model, call);
    } else if (call->kind == CALL_MESSAGE && call->seq != NONE &&
               !(call_may_go_unreported(call) && is_within_a_host(model->trace, call))) {
        const struct peer_channel *channel = map_pointer(&model->channels, series_key(model, call));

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
