#include "analysis/pace/replay.h"

#include <math.h>
#include <stdlib.h>

struct kind {
    double steady_ns, all_ns; /* sums */
    int64_t steady, all;
    const struct joint *joint;
    double time_ns; /* with the change */
};

struct runner {
    size_t point, begun;
    double now_ns;
    double pending_ns; /* when the operations are done that compute has hidden so far */
    double step_began_ns;
    double factor, extra_ns;             /* for its work up to the next operation */
    size_t peers[MAX_PEERS], peer_count; /* of a mended rank: those with the same operations */
};

struct replay {
    const struct model *model;
    const struct change *change;
    struct kind *kinds;
    struct runner *runners;
    double *began_ns; /* by operation; NAN until it has */
    double *ready_ns; /* by operation: when it and those before it in its joint had begun */
    uint32_t *begun;  /* by joint: how many have ready_ns */
    int64_t *stage_work_ns;
    double latency_ns; /* between hosts */
    double unchanged_ns, steps_ns, steps;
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
    const struct operation *members = &model->operations.items[joint->first];

    for (size_t i = 0; i < joint->count; i++) {
        int host = ranks[members[i].rank].host;

        at_host |= host == link.host;
        at_peer |= host == link.peer;
        crosses |= host != ranks[members[0].rank].host;
    }
    return crosses && at_host && at_peer;
}

static void measure_kinds(struct replay *replay)
{
    const struct model *model = replay->model;
    const struct link_change any = {-1, -1, DIRECTION_BOTH, 0};

    for (const struct operation *each = model->operations.items;
         each < ARRAY_END(model->operations); each++) {
        const struct rank_step *step = steps_at(&model->ranks[each->rank], each->start_ns);
        struct kind *kind = &replay->kinds[each->kind];

        kind->joint = &model->joints.items[each->joint];
        kind->all_ns += (double)each->transfer_ns;
        kind->all++;
        if (step && model_is_steady(model, step) && each->start_ns < step->end_ns) {
            kind->steady_ns += (double)each->transfer_ns;
            kind->steady++;
        }
    }
    replay->latency_ns = INFINITY;
    for (const struct kind *kind = replay->kinds; kind < replay->kinds + model->kinds.count;
         kind++) {
        if (kind->joint && joint_is_small(kind->joint) && joins_hosts(model, kind->joint, any))
            replay->latency_ns = fmin(replay->latency_ns, mean_of(kind));
    }
    replay->latency_ns = isinf(replay->latency_ns) ? 0 : replay->latency_ns;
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

/* More ranks are more replicas, so the widest of the groups that move data grow. */
static uint32_t widest_group(const struct replay *replay)
{
    uint32_t widest[2] = {0};

    for (size_t i = 0; i < replay->model->kinds.count; i++) {
        const struct joint *joint = replay->kinds[i].joint;

        if (joint && joint_is_collective(joint) && replay->kinds[i].steady)
            widest[joint_is_small(joint)] = MAX(widest[joint_is_small(joint)], joint->count);
    }
    return widest[0] ? widest[0] : widest[1];
}

static double changed_time(const struct replay *replay, const struct kind *kind, uint32_t widest)
{
    const struct change *change = replay->change;
    const struct joint *joint = kind->joint;
    unsigned sort = joint->op == OP_GET     ? FREE_FETCHES
                    : joint_is_small(joint) ? FREE_SMALL
                                            : FREE_OTHERS;
    double latency_ns = fmin(mean_of(kind), replay->latency_ns);
    double moving_ns = mean_of(kind) - latency_ns, speed = 0;

    if (change->free & sort)
        return 0;
    for (const struct link_change *link = change->links; link < change->links + CHANGE_MAX_LINKS;
         link++) {
        /* Where the hosts are unknown, any transfer may cross the network. */
        bool anywhere = link->host < 0 && (!trace_knows_hosts(&replay->model->report->trace) ||
                                           replay->model->report->trace.hosts.count == 1);

        if (link->speed > 0 && (anywhere || joins_hosts(replay->model, joint, *link)))
            speed = fmax(speed, link->speed);
    }
    moving_ns /= speed > 0 ? speed : 1;
    if (!change->ranks || !joint_is_collective(joint) || joint->count < widest)
        return latency_ns + moving_ns;
    double before = joint->count;
    double after =
        fmax(1, round(before * (double)change->ranks / (double)replay->model->rank_count));
    /* Libraries send large payloads around a ring, and small ones through a butterfly. */
    double rounds = rounds_of(change->exchange, after) / rounds_of(EXCHANGE_BUTTERFLY, before);

    if (joint_is_small(joint))
        return (latency_ns + moving_ns) *
               (change->exchange == EXCHANGE_RING ? log2(after) / log2(before) : rounds);
    return latency_ns * rounds + moving_ns * volume_of(joint->op, change->exchange, after) /
                                     volume_of(joint->op, EXCHANGE_RING, before);
}

static int64_t work_before(const struct rank_model *rank, size_t operation)
{
    int64_t until_ns = operation < rank->begins.count
                           ? rank->begins.items[operation]
                           : rank->points.items[rank->points.count - 1].work_ns;

    return until_ns - (operation ? rank->begins.items[operation - 1] : 0);
}

/* A mended rank takes as long as its peers from each operation to the next. */
static void follow_peers(const struct replay *replay, size_t rank, struct runner *runner)
{
    const struct rank_model *ranks = replay->model->ranks;
    int64_t works[MAX_PEERS];

    if (!runner->peer_count)
        return;
    for (size_t i = 0; i < runner->peer_count; i++)
        works[i] = work_before(&ranks[runner->peers[i]], runner->begun);
    double usual_ns = (double)median_of(works, runner->peer_count);
    double own_ns = (double)work_before(&ranks[rank], runner->begun);

    runner->factor = own_ns > usual_ns ? usual_ns / own_ns : 1;
    runner->extra_ns = fmax(usual_ns - own_ns, 0);
}

static void start_runner(struct replay *replay, size_t number)
{
    const struct rank_model *rank = &replay->model->ranks[number];
    struct runner *runner = &replay->runners[number];
    size_t peers[MAX_PEERS], count;

    *runner = (struct runner){.factor = 1};
    if (!rank->points.count)
        return;
    runner->now_ns = (double)rank->points.items[0].time_ns;
    if (replay->change->even_stages && replay->stage_work_ns[rank->stage])
        runner->factor =
            (double)replay_stage_work(replay, -1) / (double)replay->stage_work_ns[rank->stage];
    if (!replay->change->mended || !replay->change->mended[number] ||
        rank->usual_work_ns == UNKNOWN || !rank->parts[PART_WORK])
        return;
    count = replay->change->even_stages ? 0 : stages_choose_peers(replay->model, number, peers);
    for (size_t i = 0; i < count; i++) {
        if (replay->model->ranks[peers[i]].begins.count == rank->begins.count)
            runner->peers[runner->peer_count++] = peers[i];
    }
    runner->factor *= fmin(1, (double)rank->usual_work_ns / (double)rank->parts[PART_WORK]);
    /* Unless those few are most of its peers, all its work shrinks alike. */
    runner->peer_count = 2 * runner->peer_count > count ? runner->peer_count : 0;
    follow_peers(replay, number, runner);
}

static void begin(struct replay *replay, size_t rank, uint32_t index)
{
    struct runner *runner = &replay->runners[rank];
    uint32_t number = replay->model->operations.items[index].joint, *begun = &replay->begun[number];
    const struct joint *joint = &replay->model->joints.items[number];

    runner->now_ns += runner->extra_ns;
    replay->began_ns[index] = fmax(runner->now_ns, runner->pending_ns);
    for (size_t at; *begun < joint->count && !isnan(replay->began_ns[at = joint->first + *begun]);
         ++*begun)
        replay->ready_ns[at] = fmax(replay->began_ns[at], *begun ? replay->ready_ns[at - 1] : 0);
    runner->begun++;
    follow_peers(replay, rank, runner);
}

static void end(struct replay *replay, struct runner *runner, uint32_t index)
{
    const struct operation *operation = &replay->model->operations.items[index];
    uint32_t known = MIN(operation->needs, replay->begun[operation->joint]);
    uint32_t first = replay->model->joints.items[operation->joint].first;
    double ready_ns =
        fmax(replay->began_ns[index], known ? replay->ready_ns[first + known - 1] : 0);

    runner->pending_ns =
        fmax(runner->pending_ns, ready_ns + replay->kinds[operation->kind].time_ns);
    if (!operation->hidden)
        runner->now_ns = fmax(runner->now_ns, runner->pending_ns);
}

static void pass_point(struct replay *replay, size_t number)
{
    const struct rank_model *rank = &replay->model->ranks[number];
    struct runner *runner = &replay->runners[number];
    const struct point *point = &rank->points.items[runner->point];
    const struct point *before = runner->point++ ? point - 1 : point;
    double work_ns = (double)(point->work_ns - before->work_ns);

    if (replay->change->compute_speed > 0)
        work_ns -= (double)(point->compute_ns - before->compute_ns) *
                   (1 - 1 / replay->change->compute_speed);
    runner->now_ns += work_ns * runner->factor;
    if (point->kind == POINT_BEGIN) {
        begin(replay, number, point->index);
    } else if (point->kind == POINT_END) {
        end(replay, runner, point->index);
    } else if (point->kind == POINT_STEP_BEGIN) {
        runner->step_began_ns = runner->now_ns;
    } else {
        runner->now_ns = fmax(runner->now_ns, runner->pending_ns);
        if (model_is_steady(replay->model, &rank->steps.items[point->index])) {
            replay->steps_ns += runner->now_ns - runner->step_began_ns;
            replay->steps++;
        }
    }
}

/* Returns the point at which the rank waits for another, or NULL if it is done. */
static const struct point *run_rank(struct replay *replay, size_t number, bool *moved)
{
    const struct rank_model *rank = &replay->model->ranks[number];

    for (; replay->runners[number].point < rank->points.count; *moved = true) {
        const struct point *point = &rank->points.items[replay->runners[number].point];

        if (point->kind == POINT_END) {
            const struct operation *operation = &replay->model->operations.items[point->index];

            if (replay->begun[operation->joint] < operation->needs)
                return point;
        }
        pass_point(replay, number);
    }
    return NULL;
}

double replay_run(struct replay *replay, const struct change *change)
{
    const struct model *model = replay->model;
    uint32_t widest = widest_group(replay);

    replay->change = change;
    replay->steps_ns = replay->steps = 0;
    for (struct kind *kind = replay->kinds; kind < replay->kinds + model->kinds.count; kind++)
        kind->time_ns = kind->joint ? changed_time(replay, kind, widest) : 0;
    for (size_t i = 0; i < model->operations.count; i++)
        replay->began_ns[i] = NAN;
    memset(replay->begun, 0, model->joints.count * sizeof(*replay->begun));
    for (size_t i = 0; i < model->rank_count; i++)
        start_runner(replay, i);
    for (;;) {
        const struct point *earliest = NULL;
        size_t stuck = 0;
        bool moved = false;

        for (size_t i = 0; i < model->rank_count; i++) {
            const struct point *point = run_rank(replay, i, &moved);

            if (point && (!earliest || point->time_ns < earliest->time_ns)) {
                earliest = point;
                stuck = i;
            }
        }
        if (!earliest)
            return replay->steps ? replay->steps_ns / replay->steps : 0;
        /* Wrong clocks or a wrong match can make ranks wait for each other in a circle. */
        if (!moved)
            pass_point(replay, stuck);
    }
}

int64_t replay_predict(struct replay *replay, const struct change *change)
{
    double ratio = replay->unchanged_ns > 0 ? replay_run(replay, change) / replay->unchanged_ns : 1;

    return llround(fmin((double)replay->model->step_ns * ratio, (double)EVENT_MAX_NS));
}

struct link_change replay_mend_place(const struct model *model, const struct slow_place *place)
{
    return (struct link_change){place->host, place->peer, place->direction,
                                model->report->links.typical_bytes_per_s / place->bytes_per_s};
}

int64_t replay_stage_work(const struct replay *replay, int stage)
{
    return replay->stage_work_ns[stage < 0 ? replay->model->stage_count : stage];
}

static bool measure_stages(struct replay *replay)
{
    const struct model *model = replay->model;
    int64_t *works = calloc(model->rank_count + 1, sizeof(*works));

    if (!works)
        return false;
    for (int stage = 0; stage < model->stage_count; stage++) {
        size_t count = 0;

        for (size_t i = 0; i < model->rank_count; i++) {
            if (model->ranks[i].active && model->ranks[i].stage == stage)
                works[count++] = model->ranks[i].parts[PART_WORK];
        }
        replay->stage_work_ns[stage] = median_of(works, count);
        replay->stage_work_ns[model->stage_count] +=
            replay->stage_work_ns[stage] / model->stage_count;
    }
    free(works);
    return true;
}

struct replay *replay_create(const struct model *model)
{
    static const struct change none;
    struct replay *replay = calloc(1, sizeof(*replay));

    if (!replay)
        return NULL;
    replay->model = model;
    replay->kinds = calloc(model->kinds.count + 1, sizeof(*replay->kinds));
    replay->runners = calloc(model->rank_count + 1, sizeof(*replay->runners));
    replay->began_ns = calloc(model->operations.count + 1, sizeof(*replay->began_ns));
    replay->ready_ns = calloc(model->operations.count + 1, sizeof(*replay->ready_ns));
    replay->begun = calloc(model->joints.count + 1, sizeof(*replay->begun));
    replay->stage_work_ns = calloc((size_t)model->stage_count + 1, sizeof(int64_t));
    if (!replay->kinds || !replay->runners || !replay->began_ns || !replay->ready_ns ||
        !replay->begun || !replay->stage_work_ns || !measure_stages(replay)) {
        replay_destroy(replay);
        return NULL;
    }
    measure_kinds(replay);
    replay->unchanged_ns = replay_run(replay, &none);
    return replay;
}

void replay_destroy(struct replay *replay)
{
    if (!replay)
        return;
    free(replay->kinds);
    free(replay->runners);
    free(replay->began_ns);
    free(replay->ready_ns);
    free(replay->begun);
    free(replay->stage_work_ns);
    free(replay);
}
