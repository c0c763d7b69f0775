#include "analysis/replay/op_costs.h"

#include <math.h>

/* How many scattered entries of each paged array must fit in memory together. Measuring and
 * replaying jump between the kinds of all channels that are in use at once. */
#define RESIDENT_TIMES 1024
#define RESIDENT_SUMS 64

/* Sums and counts of one kind's operations: of those in steady steps, of all, and of those in
 * steady steps with slow transfers. */
struct op_kind {
    double steady_ns, all_ns, delayed_ns;
    uint32_t steady, all, delayed;
    struct graph_transfer transfer; /* the last one of this kind */
};

static const struct link_change any_link = {.host = -1, .peer = -1, .direction = DIRECTION_BOTH};

/* Returns the mean over the steady steps, or over the whole trace for a kind that has none
 * there. */
static double mean_of(const struct op_kind *kind)
{
    return kind->steady ? kind->steady_ns / (double)kind->steady : kind->all_ns / (double)kind->all;
}

double op_costs_mean_ns(const struct op_costs *costs, uint32_t kind)
{
    return mean_of(paged_array_get(costs->measured, kind));
}

bool op_costs_is_collective(const struct op_costs *costs, uint32_t kind)
{
    return is_collective(
        &((const struct op_kind *)paged_array_get(costs->measured, kind))->transfer);
}

/* Whether a transfer crosses the network on a link that `link` selects. */
static bool joins_hosts(const struct step_model *model, const struct graph_transfer *transfer,
                        struct link_change link)
{
    const struct rank *ranks = model->report->trace.ranks.items;
    bool any_host = link.host < 0, any_peer = link.peer < 0;

    if (!is_collective(transfer)) {
        int src = ranks[transfer->src].host, dst = ranks[transfer->dst].host;

        bool outward =
            link.direction & DIRECTION_OUT && src == link.host && (any_peer || dst == link.peer);
        bool inward =
            link.direction & DIRECTION_IN && dst == link.host && (any_peer || src == link.peer);

        return src != dst && (any_host || outward || inward);
    }
    const struct rank_op *members = model_members(model, transfer);
    bool has_host = any_host, has_peer = any_peer, crosses = false;

    for (size_t i = 0; i < transfer->count; i++) {
        int host = ranks[members[i].rank].host;

        has_host |= host == link.host;
        has_peer |= host == link.peer;
        crosses |= host != ranks[members[0].rank].host;
    }
    return crosses && has_host && has_peer;
}

static void sum_up(struct op_costs *costs)
{
    const struct step_model *model = costs->model;
    struct graph_transfer transfer;

    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        for (size_t i = 0; i < transfer.count; i++) {
            struct rank_op each = model_op(model, transfer.first + i);
            struct op_kind *kind = paged_array_change(costs->measured, each.kind);

            kind->transfer = transfer;
            kind->all_ns += (double)each.transfer_ns;
            kind->all++;
            if (steps_is_steady_at(model, each.rank, each.start_ns)) {
                kind->steady_ns += (double)each.transfer_ns;
                kind->steady++;
            }
        }
    }
}

void op_costs_find_delayed(struct op_costs *costs, const struct delays *delays)
{
    const struct step_model *model = costs->model;

    for (size_t i = 0; i < model->operations->count; i++) {
        struct rank_op each = model_op(model, i);

        if (!steps_is_steady_at(model, each.rank, each.start_ns) ||
            !delays_in(delays, each.rank, steps_begun_by(model, each.rank, each.start_ns) - 1)
                 ->has_slow_transfers)
            continue;
        struct op_kind *kind = paged_array_change(costs->measured, each.kind);

        kind->delayed_ns += (double)each.transfer_ns;
        kind->delayed++;
    }
}

/* Whether this kind has the same transfer as the one before. A broadcast has a kind for each rank,
 * and this saves walking over its members for each of them. */
static bool repeats_transfer(const struct op_kind *kind, int64_t *last_first)
{
    bool repeats = kind->transfer.first == *last_first;

    *last_first = kind->transfer.first;
    return repeats;
}

static void find_latency_and_width(struct op_costs *costs)
{
    double latency_ns = INFINITY;
    uint32_t widest[2] = {0}; /* of large collectives, and of small ones */
    bool crosses = false;
    int64_t last = -1;

    for (size_t i = 0; i < costs->model->kind_count; i++) {
        const struct op_kind *kind = paged_array_get(costs->measured, i);
        bool is_small = is_small_transfer(&kind->transfer);

        if (!repeats_transfer(kind, &last))
            crosses = is_small && joins_hosts(costs->model, &kind->transfer, any_link);
        if (crosses)
            latency_ns = fmin(latency_ns, mean_of(kind));
        if (is_collective(&kind->transfer) && kind->steady)
            widest[is_small] = MAX(widest[is_small], kind->transfer.count);
    }
    costs->latency_ns = isinf(latency_ns) ? 0 : latency_ns;
    costs->widest = widest[0] ? widest[0] : widest[1];
}

bool op_costs_measure(struct op_costs *costs, struct step_model *model)
{
    costs->model = model;
    costs->measured = paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct op_kind),
                                         RESIDENT_SUMS);
    costs->times =
        paged_array_create(&model->pager, MODEL_SORT_PERCENT, sizeof(double), RESIDENT_TIMES);
    if (!costs->measured || !costs->times)
        return false;
    sum_up(costs);
    find_latency_and_width(costs);
    return true;
}

void op_costs_free(struct op_costs *costs)
{
    paged_array_destroy(costs->measured);
    paged_array_destroy(costs->times);
}

/* Returns how many times a collective's payload passes through its busiest link. */
static double volume_of(enum op op, enum exchange_kind exchange, double ranks)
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

/* Returns how many latencies in a row an all-reduce takes. */
static double rounds_of(enum exchange_kind exchange, double ranks)
{
    if (exchange == EXCHANGE_RING)
        return 2 * (ranks - 1);
    if (exchange == EXCHANGE_ONE_TO_ALL)
        return 2 * (ranks > 1);
    return (exchange == EXCHANGE_TREE ? 2 : 1) * ceil(log2(ranks));
}

/* Returns the factor by which the change speeds a transfer up: the largest that applies, or 1. */
static double speed_of(const struct step_model *model, const struct what_if *change,
                       const struct graph_transfer *transfer)
{
    const struct trace *trace = &model->report->trace;
    double speed = 0;

    if (change->network_speed > 0 && joins_hosts(model, transfer, any_link))
        speed = change->network_speed;
    for (const struct link_change *link = change->links; link < change->links + CHANGE_MAX_LINKS;
         link++) {
        if (!(link->speed > 0))
            continue;
        /* If the hosts are unknown, or there is only one, a change to all links applies to every
         * transfer. */
        bool anywhere = link->host < 0 && (!trace_knows_hosts(trace) || trace->hosts.count == 1);

        if (anywhere || joins_hosts(model, transfer, *link))
            speed = fmax(speed, link->speed);
    }
    return speed > 0 ? speed : 1;
}

/* Returns the factor by which the change shortens all of a transfer's time, its latency too. */
static double group_speed_of(const struct what_if *change, const struct graph_transfer *transfer)
{
    const struct map_slot *slot =
        change->group_speeds ? map_find(change->group_speeds, transfer_channel(transfer)) : NULL;

    return slot ? (double)slot->number / 1000 : 1;
}

/* Returns a kind's time under a change. A faster link shortens only the part above the latency. */
static double changed_time(const struct op_costs *costs, const struct what_if *change,
                           const struct op_kind *kind, double speed)
{
    const struct graph_transfer *transfer = &kind->transfer;
    unsigned size_class = is_small_transfer(transfer) ? INSTANT_SMALL : INSTANT_OTHERS;
    double mean_ns = mean_of(kind);

    if (change->usual_transfers && kind->steady > kind->delayed)
        mean_ns = (kind->steady_ns - kind->delayed_ns) / (kind->steady - kind->delayed);
    mean_ns /= group_speed_of(change, transfer);
    double latency_ns = fmin(mean_ns, costs->latency_ns);
    double moving_ns = (mean_ns - latency_ns) / speed;

    if (change->instant & (transfer->op == OP_GET ? INSTANT_FETCHES : size_class))
        return 0;
    if (!change->ranks || !is_collective(transfer) || transfer->count < costs->widest)
        return latency_ns + moving_ns;
    double before = transfer->count;
    double after =
        fmax(1, round(before * (double)change->ranks / (double)costs->model->rank_count));
    /* The recorded collective is assumed to have used a ring for its payload, and a butterfly if it
     * was small, as libraries do. */
    double rounds = rounds_of(change->exchange, after) / rounds_of(EXCHANGE_BUTTERFLY, before);

    if (is_small_transfer(transfer))
        return (latency_ns + moving_ns) *
               (change->exchange == EXCHANGE_RING ? log2(after) / log2(before) : rounds);
    return latency_ns * rounds + moving_ns * volume_of(transfer->op, change->exchange, after) /
                                     volume_of(transfer->op, EXCHANGE_RING, before);
}

void op_costs_apply(struct op_costs *costs, const struct what_if *change)
{
    double speed = 1;
    int64_t last = -1;

    for (size_t i = 0; i < costs->model->kind_count; i++) {
        const struct op_kind *kind = paged_array_get(costs->measured, i);

        if (!repeats_transfer(kind, &last))
            speed = speed_of(costs->model, change, &kind->transfer);
        *(double *)paged_array_change(costs->times, i) = changed_time(costs, change, kind, speed);
    }
}
