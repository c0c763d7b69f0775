#include "analysis/diagnose/stragglers.h"

#include <stdlib.h>

#include "analysis/steps/trimmed.h"

/* A cost counts from this part of the time from the first collective to the last. */
#define COST_DIVISOR 20

/* A constant straggler costs this many times what each of its peers does. */
#define CONSTANT_TIMES 3

/* One delay stands out from this part of a step, and a rank's work from this part of its peers'. */
#define STANDS_OUT_DIVISOR 5

/* Less extra work in a step is within what profilers get wrong. */
#define MIN_EXCESS_NS 50000

#define MIN_MOVING_DELAYS 3
#define MIN_LONE_DELAY_NS 10000000

/* Of one rank in one group. */
struct tally {
    int64_t last, cost_ns, error_ns;
    int64_t delays, delay_ns; /* those that stand out */
    int64_t worst_ns;
    int64_t worst, worst_start_ns; /* the former is an operation, or -1 */
    size_t round;                  /* of the search, in which all this was counted */
};

struct search {
    struct stragglers *found;
    struct model *model;
    struct tally *tallies; /* by rank */
    size_t round;          /* each group has its own */
    int64_t span_ns;
};

static struct tally *tally_of(const struct search *search, size_t rank)
{
    struct tally *tally = &search->tallies[rank];

    if (tally->round != search->round)
        *tally = (struct tally){.worst = -1, .round = search->round};
    return tally;
}

/* Ranks leave such a collective together, which bounds the clocks' error too. */
static int64_t error_between(const struct model *model, const struct joint *joint,
                             const struct operation *a, const struct operation *b)
{
    int64_t error_ns = trace_error_between(&model->report->trace, a->rank, b->rank);
    int64_t apart_ns = llabs(a->end_ns - b->end_ns);

    if (!op_holds_all(joint->op))
        return error_ns;
    return error_ns == UNKNOWN ? apart_ns : MIN(error_ns, apart_ns);
}

/* And not that of a slow link, or of a rank that it waited for. */
static bool is_own_delay(const struct model *model, const struct operation *late,
                         const struct operation *peer)
{
    size_t own = steps_begun_by(model, late->rank, late->start_ns);
    size_t other = steps_begun_by(model, peer->rank, peer->start_ns);

    if (!own || !other)
        return false;
    int64_t own_ns = model_rank_step(model, &model->ranks[late->rank], own - 1).parts[PART_WORK];
    int64_t other_ns =
        model_rank_step(model, &model->ranks[peer->rank], other - 1).parts[PART_WORK];

    return own_ns - other_ns >= (late->start_ns - peer->start_ns) / 2;
}

static void count_arrival(struct search *search, const struct joint *joint)
{
    const struct model *model = search->model;
    const struct operation *first = model_members(model, joint);
    const struct operation *last = first + joint->count - 1, *before = last - 1;
    struct tally *tally = tally_of(search, last->rank);

    tally->last++;
    while (before > first && !stages_are_peers(model, last->rank, before->rank))
        before--;
    int64_t gap_ns = last->start_ns - before->start_ns;
    int64_t error_ns = error_between(model, joint, last, before);

    if (!stages_are_peers(model, last->rank, before->rank) || error_ns == UNKNOWN)
        return;
    tally->cost_ns = MIN(tally->cost_ns + gap_ns, EVENT_MAX_NS);
    tally->error_ns = MIN(tally->error_ns + error_ns, EVENT_MAX_NS);
    if (gap_ns > tally->worst_ns) {
        tally->worst_ns = gap_ns;
        tally->worst = joint->first + joint->count - 1;
        tally->worst_start_ns = last->start_ns;
    }
    if (gap_ns - error_ns > model->step_ns / STANDS_OUT_DIVISOR &&
        is_own_delay(model, last, before)) {
        tally->delays++;
        tally->delay_ns = MIN(tally->delay_ns + gap_ns, EVENT_MAX_NS);
    }
}

/* One delay is an accident, unless there was hardly a chance of another. */
static bool is_constant(const struct search *search, const struct operation *members, size_t count,
                        uint32_t rank, int64_t of)
{
    const struct tally *tally = tally_of(search, rank);
    double others_ns = 0, others = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t other = members[i].rank;

        if (stages_are_peers(search->model, rank, other)) {
            others_ns += (double)tally_of(search, other)->cost_ns;
            others++;
        }
    }
    if ((double)(tally->cost_ns - tally->worst_ns) * others < CONSTANT_TIMES * others_ns && of > 2)
        return false;
    if (of <= 2)
        return !search->model->has_summaries && tally->cost_ns >= MIN_LONE_DELAY_NS;
    return tally->cost_ns - tally->worst_ns > search->span_ns / COST_DIVISOR / 2;
}

static bool judge_group(struct search *search, const struct joint *joint, int64_t of)
{
    struct straggler moving = {.in_group = true,
                               .group = joint->group,
                               .of = of,
                               .span_ns = search->span_ns,
                               .moving = true};
    const struct operation *members = model_members(search->model, joint);
    int64_t moving_ranks = 0, worst_ns = 0;
    size_t listed = search->found->list.count;

    for (const struct operation *member = members; member < members + joint->count; member++) {
        const struct tally *tally = tally_of(search, member->rank);
        bool costs = tally->cost_ns > MAX(tally->error_ns, search->span_ns / COST_DIVISOR);
        struct straggler row = moving;

        row.rank = member->rank;
        row.last = tally->last;
        row.cost_ns = tally->cost_ns;
        row.start_ns = tally->worst_start_ns;
        row.moving = !costs || !is_constant(search, members, joint->count, member->rank, of);
        if (row.moving && tally->delays) {
            moving.last += tally->delays;
            moving.cost_ns = MIN(moving.cost_ns + tally->delay_ns, EVENT_MAX_NS);
            moving_ranks++;
            if (tally->worst_ns > worst_ns) {
                worst_ns = tally->worst_ns;
                moving.rank = row.rank;
                moving.start_ns = row.start_ns;
            }
        }
        if (costs && (!row.moving || tally->delays) &&
            cause_find(search->found, search->model, tally->worst, &row) &&
            !ARRAY_PUSH(search->found->list, row))
            return false;
    }
    bool moves = moving_ranks > 1 && moving.last >= MIN_MOVING_DELAYS &&
                 moving.cost_ns > 2 * (search->span_ns / COST_DIVISOR);

    for (size_t i = listed; i < search->found->list.count; i++) {
        if (moves || !search->found->list.items[i].moving)
            search->found->list.items[listed++] = search->found->list.items[i];
    }
    search->found->list.count = listed;
    if (moves && moving.cost_ns > search->found->moving.cost_ns) {
        search->found->moving = moving;
        search->found->moving_ranks = moving_ranks;
    }
    return true;
}

/* The matcher delivers a group's collectives one after another. */
static bool search_groups(struct search *search)
{
    struct joint joint;

    for (size_t at = 0; model_has_joint(search->model, at, &joint);) {
        struct joint widest = joint;
        int64_t count = 0;

        if (!joint_is_collective(&joint)) {
            at++;
            continue;
        }
        search->round++;
        do {
            if (model_is_whole(search->model, &joint)) {
                count_arrival(search, &joint);
                count++;
            }
            widest = joint.count > widest.count ? joint : widest;
        } while (model_has_joint(search->model, ++at, &joint) && joint_is_collective(&joint) &&
                 joint.group == widest.group);
        if (!judge_group(search, &widest, count))
            return false;
    }
    return true;
}

/* By rank: whether it is any row's first cause, and whether its own row's. */
static void mark_causes(const struct stragglers *found, bool *is_cause, bool *is_listed)
{
    for (const struct straggler *row = found->list.items; row < ARRAY_END(found->list); row++) {
        if (row->first_cause != UNKNOWN)
            is_cause[row->first_cause] = true;
        is_listed[row->rank] |= row->first_cause == row->rank;
    }
}

/* In most steps, so that one accident makes no straggler; and not because it was traced longer. */
static bool works_longer(const struct model *model, const struct rank_model *rank)
{
    int64_t enough_ns =
        MAX(model->step_ns / COST_DIVISOR, rank->usual_work_ns / STANDS_OUT_DIVISOR);
    int64_t balance = 0;

    if (excess_work_ns(rank) <= MAX(enough_ns, MIN_EXCESS_NS) || !rank->operations ||
        rank->duration_ns - model->step_ns > excess_work_ns(rank) / 4 ||
        (model->steps->count == 1 && excess_work_ns(rank) < MIN_LONE_DELAY_NS))
        return false;
    for (size_t i = 0; i < rank->steps.count; i++) {
        struct rank_step step = model_rank_step(model, rank, i);

        if (step.step >= model->first_whole)
            balance += step.parts[PART_WORK] - rank->usual_work_ns > enough_ns ? 1 : -1;
    }
    return balance > 0;
}

/* Arrivals do not show a rank that delays others through messages, nor two that are equally late.
 * Their work does, if the replay confirms that it holds the job up. */
static bool search_work(struct search *search, struct replay *replay)
{
    struct model *model = search->model;

    /* In a trimmed step, waiting for a message looks like work. */
    if (model->is_capped && model->trimmed_steps && !model->first_whole)
        return true;
    bool *late = calloc(2 * model->rank_count + 1, sizeof(*late)), ok = true, any = false;

    if (!late)
        return false;
    bool *is_listed = late + model->rank_count;

    mark_causes(search->found, late, is_listed);
    for (size_t i = 0; i < model->rank_count; i++) {
        late[i] |= works_longer(model, &model->ranks[i]);
        any |= late[i] && !is_listed[i];
    }
    any = any && model->step_ns - replay_predict(replay, &(struct change){.mended = late}) >
                     model->step_ns / COST_DIVISOR;
    for (size_t i = 0; ok && any && i < model->rank_count; i++) {
        int64_t steps = (int64_t)model_steady_steps(model);
        struct straggler row = {
            .rank = (uint32_t)i,
            .cost_ns = excess_work_ns(&model->ranks[i]) * steps,
            .span_ns = model->step_ns * steps,
            .start_ns = model_step(model, model->typical_step).start_ns,
        };

        if (late[i] && !is_listed[i] && cause_find(search->found, model, -1, &row) &&
            row.cause != CAUSE_TRANSFERS)
            ok = ARRAY_PUSH(search->found->list, row);
    }
    free(late);
    return ok;
}

static int compare_stragglers(const void *left, const void *right)
{
    const struct straggler *a = left, *b = right;

    if (a->cost_ns != b->cost_ns)
        return COMPARE(b->cost_ns, a->cost_ns);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->group, b->group);
}

bool stragglers_find(struct stragglers *stragglers, struct model *model, struct replay *replay)
{
    struct search search = {stragglers, model, calloc(model->rank_count + 1, sizeof(struct tally)),
                            .span_ns =
                                MAX(model->last_collective_ns - model->first_collective_ns, 0)};
    bool ok = search.tallies;

    if (ok && model->steps->count)
        ok = search_groups(&search) && search_work(&search, replay) &&
             trimmed_find_stragglers(stragglers, model);
    ARRAY_SORT(stragglers->list, compare_stragglers);
    free(search.tallies);
    return ok;
}

void stragglers_free(struct stragglers *stragglers)
{
    free(stragglers->list.items);
    rank_sums_free(&stragglers->ranges);
}
