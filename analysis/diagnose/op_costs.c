#include "analysis/diagnose/op_costs.h"

#include <math.h>

/* A replay asks for the kinds of all channels that are in use at once. */
#define TIMES_IN_TURN 1024
#define SUMS_IN_TURN 64

struct kind {
    double steady_ns, all_ns; /* sums */
    uint32_t steady, all;
    struct joint joint; /* its last */
};

static double mean_of(const struct kind *kind)
{
    return kind->steady ? kind->steady_ns / (double)kind->steady : kind->all_ns / (double)kind->all;
}

static bool joins_hosts(const struct model *model, const struct joint *joint,
                        struct link_change link)
{
    const struct rank *ranks = model->report->trace.ranks.items;
    bool at_host = link.host < 0, at_peer = link.peer < 0, crosses = false;

    if (!joint_is_collective(joint)) {
        int src = ranks[joint->src].host, dst = ranks[joint->dst].host;

        return src != dst && (at_host ||
                              (link.direction & DIRECTION_OUT && src == link.host &&
                               (at_peer || dst == link.peer)) ||
                              (link.direction & DIRECTION_IN && dst == link.host &&
                               (at_peer || src == link.peer)));
    }
    const struct operation *members = model_members(model, joint);

    for (size_t i = 0; i < joint->count; i++) {
        int host = ranks[members[i].rank].host;

        at_host |= host == link.host;
        at_peer |= host == link.peer;
        crosses |= host != ranks[members[0].rank].host;
    }
    return crosses && at_host && at_peer;
}

static bool is_in_steady_step(const struct model *model, const struct operation *operation)
{
    const struct rank_model *rank = &model->ranks[operation->rank];
    size_t begun = steps_begun_by(model, operation->rank, operation->start_ns);

    return begun > rank->first_steady &&
           operation->start_ns < model_rank_step(model, rank, begun - 1).end_ns;
}

static void sum_up(struct op_costs *kinds)
{
    const struct model *model = kinds->model;
    struct joint joint;

    for (size_t at = 0; model_has_joint(model, at, &joint); at++) {
        for (size_t i = 0; i < joint.count; i++) {
            struct operation each = model_operation(model, joint.first + i);
            struct kind *kind = paged_array_change(kinds->all, each.kind);

            kind->joint = joint;
            kind->all_ns += (double)each.transfer_ns;
            kind->all++;
            if (is_in_steady_step(model, &each)) {
                kind->steady_ns += (double)each.transfer_ns;
                kind->steady++;
            }
        }
    }
}

/* A broadcast has a kind for each rank, and its members are walked over only for the first. */
static bool repeats_joint(const struct kind *kind, int64_t *last_first)
{
    bool repeats = kind->joint.first == *last_first;

    *last_first = kind->joint.first;
    return repeats;
}

static void find_standards(struct op_costs *kinds)
{
    const struct link_change any = {-1, -1, DIRECTION_BOTH, 0};
    double latency_ns = INFINITY;
    uint32_t widest[2] = {0};
    bool crosses = false;
    int64_t last = -1;

    for (size_t i = 0; i < kinds->model->kind_count; i++) {
        const struct kind *kind = paged_array_get(kinds->all, i);
        bool is_small = joint_is_small(&kind->joint);

        if (!repeats_joint(kind, &last))
            crosses = is_small && joins_hosts(kinds->model, &kind->joint, any);
        if (crosses)
            latency_ns = fmin(latency_ns, mean_of(kind));
        if (joint_is_collective(&kind->joint) && kind->steady)
            widest[is_small] = MAX(widest[is_small], kind->joint.count);
    }
    kinds->latency_ns = isinf(latency_ns) ? 0 : latency_ns;
    kinds->widest = widest[0] ? widest[0] : widest[1];
}

bool op_costs_measure(struct op_costs *kinds, struct model *model)
{
    kinds->model = model;
    kinds->all =
        paged_array_create(&model->pager, PACE_SMALL_PERCENT, sizeof(struct kind), SUMS_IN_TURN);
    kinds->times =
        paged_array_create(&model->pager, PACE_SORT_PERCENT, sizeof(double), TIMES_IN_TURN);
    if (!kinds->all || !kinds->times)
        return false;
    sum_up(kinds);
    find_standards(kinds);
    return true;
}

void op_costs_free(struct op_costs *kinds)
{
    paged_array_destroy(kinds->all);
    paged_array_destroy(kinds->times);
}

/* How many times the payload passes through the busiest link, one after another. */
static double volume_of(enum op op, enum exchange exchange, double ranks)
{
    bool rooted = op == OP_BROADCAST || op == OP_REDUCE;
    double passes = op == OP_ALLREDUCE ? 2 : 1;

    if (exchange == EXCHANGE_RING)
        return rooted ? ranks > 1 : passes * (ranks - 1) / ranks;
    if (exchange == EXCHANGE_ONE_TO_ALL)
        return passes * (ranks - 1);
    if (exchange == EXCHANGE_TREE)
        return passes * ceil(log2(ranks));
    return rooted || op == OP_ALLREDUCE ? ceil(log2(ranks)) : (ranks - 1) / ranks;
}

static double rounds_of(enum exchange exchange, double ranks)
{
    if (exchange == EXCHANGE_RING || exchange == EXCHANGE_ONE_TO_ALL)
        return exchange == EXCHANGE_RING ? 2 * (ranks - 1) : 2 * (ranks > 1);
    return (exchange == EXCHANGE_TREE ? 2 : 1) * ceil(log2(ranks));
}

static double speed_of(const struct model *model, const struct change *change,
                       const struct joint *joint)
{
    const struct trace *trace = &model->report->trace;
    double speed = 0;

    for (const struct link_change *link = change->links; link < change->links + CHANGE_MAX_LINKS;
         link++) {
        if (!(link->speed > 0))
            continue;
        /* Where the hosts are unknown, any transfer may cross the network. */
        bool anywhere = link->host < 0 && (!trace_knows_hosts(trace) || trace->hosts.count == 1);

        if (anywhere || joins_hosts(model, joint, *link))
            speed = fmax(speed, link->speed);
    }
    return speed > 0 ? speed : 1;
}

static double changed_time(const struct op_costs *kinds, const struct change *change,
                           const struct kind *kind, double speed)
{
    const struct joint *joint = &kind->joint;
    unsigned sort = joint->op == OP_GET     ? FREE_FETCHES
                    : joint_is_small(joint) ? FREE_SMALL
                                            : FREE_OTHERS;
    double latency_ns = fmin(mean_of(kind), kinds->latency_ns);
    double moving_ns = (mean_of(kind) - latency_ns) / speed;

    if (change->free & sort)
        return 0;
    if (!change->ranks || !joint_is_collective(joint) || joint->count < kinds->widest)
        return latency_ns + moving_ns;
    double before = joint->count;
    double after =
        fmax(1, round(before * (double)change->ranks / (double)kinds->model->rank_count));
    /* Libraries send large payloads around a ring, and small ones through a butterfly. */
    double rounds = rounds_of(change->exchange, after) / rounds_of(EXCHANGE_BUTTERFLY, before);

    if (joint_is_small(joint))
        return (latency_ns + moving_ns) *
               (change->exchange == EXCHANGE_RING ? log2(after) / log2(before) : rounds);
    return latency_ns * rounds + moving_ns * volume_of(joint->op, change->exchange, after) /
                                     volume_of(joint->op, EXCHANGE_RING, before);
}

void op_costs_apply(struct op_costs *kinds, const struct change *change)
{
    double speed = 1;
    int64_t last = -1;

    for (size_t i = 0; i < kinds->model->kind_count; i++) {
        const struct kind *kind = paged_array_get(kinds->all, i);

        if (!repeats_joint(kind, &last))
            speed = speed_of(kinds->model, change, &kind->joint);
        *(double *)paged_array_change(kinds->times, i) = changed_time(kinds, change, kind, speed);
    }
}
