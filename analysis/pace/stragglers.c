#include "analysis/pace/stragglers.h"

#include <stdlib.h>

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
    const struct operation *worst;
};

struct search {
    struct stragglers *found;
    struct model *model;
    struct tally *tallies; /* by rank, for the group at hand */
    int64_t span_ns;
};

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
    const struct rank_step *own = steps_at(&model->ranks[late->rank], late->start_ns);
    const struct rank_step *other = steps_at(&model->ranks[peer->rank], peer->start_ns);

    return own && other &&
           own->parts[PART_WORK] - other->parts[PART_WORK] >= (late->start_ns - peer->start_ns) / 2;
}

static void count_arrival(struct search *search, const struct joint *joint)
{
    const struct model *model = search->model;
    const struct operation *first = &model->operations.items[joint->first];
    const struct operation *last = first + joint->count - 1, *before = last - 1;
    struct tally *tally = &search->tallies[last->rank];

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
        tally->worst = last;
    }
    if (gap_ns - error_ns > model->step_ns / STANDS_OUT_DIVISOR &&
        is_own_delay(model, last, before)) {
        tally->delays++;
        tally->delay_ns = MIN(tally->delay_ns + gap_ns, EVENT_MAX_NS);
    }
}

/* One delay is an accident, unless there was hardly a chance of another. */
static bool is_constant(const struct search *search, const struct joint *joint, uint32_t rank,
                        int64_t of)
{
    const struct tally *tally = &search->tallies[rank];
    double others_ns = 0, others = 0;

    for (size_t i = joint->first; i < joint->first + joint->count; i++) {
        uint32_t other = search->model->operations.items[i].rank;

        if (stages_are_peers(search->model, rank, other)) {
            others_ns += (double)search->tallies[other].cost_ns;
            others++;
        }
    }
    if ((double)(tally->cost_ns - tally->worst_ns) * others < CONSTANT_TIMES * others_ns && of > 2)
        return false;
    return of <= 2 ? tally->cost_ns >= MIN_LONE_DELAY_NS
                   : tally->cost_ns - tally->worst_ns > search->span_ns / COST_DIVISOR / 2;
}

static bool judge_group(struct search *search, const struct joint *joint, int64_t of)
{
    struct straggler moving = {.in_group = true,
                               .group = joint->group,
                               .of = of,
                               .span_ns = search->span_ns,
                               .moving = true};
    const struct operation *members = &search->model->operations.items[joint->first];
    int64_t moving_ranks = 0, worst_ns = 0;
    size_t listed = search->found->list.count;

    for (const struct operation *member = members; member < members + joint->count; member++) {
        const struct tally *tally = &search->tallies[member->rank];
        bool costs = tally->cost_ns > MAX(tally->error_ns, search->span_ns / COST_DIVISOR);
        struct straggler row = moving;

        row.rank = member->rank;
        row.last = tally->last;
        row.cost_ns = tally->cost_ns;
        row.start_ns = tally->worst ? tally->worst->start_ns : 0;
        row.moving = !costs || !is_constant(search, joint, member->rank, of);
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

static int64_t span_of_collectives(const struct model *model)
{
    int64_t first_ns = EVENT_MAX_NS, last_ns = 0;

    for (const struct operation *each = model->operations.items;
         each < ARRAY_END(model->operations); each++) {
        if (joint_is_collective(&model->joints.items[each->joint])) {
            first_ns = MIN(first_ns, each->start_ns);
            last_ns = MAX(last_ns, each->end_ns);
        }
    }
    return MAX(last_ns - first_ns, 0);
}

/* The matcher delivers a group's collectives one after another. */
static bool search_groups(struct search *search)
{
    const struct joint *joint = search->model->joints.items,
                       *end = ARRAY_END(search->model->joints);

    while (joint < end) {
        const struct joint *widest = joint, *first = joint;

        if (!joint_is_collective(joint)) {
            joint++;
            continue;
        }
        memset(search->tallies, 0, search->model->rank_count * sizeof(*search->tallies));
        for (; joint < end && joint_is_collective(joint) && joint->group == first->group; joint++) {
            count_arrival(search, joint);
            widest = joint->count > widest->count ? joint : widest;
        }
        if (!judge_group(search, widest, joint - first))
            return false;
    }
    return true;
}

static bool is_listed(const struct stragglers *found, size_t rank)
{
    for (size_t i = 0; i < found->list.count; i++) {
        if (found->list.items[i].rank == rank && found->list.items[i].first_cause == (int64_t)rank)
            return true;
    }
    return false;
}

static bool is_first_cause(const struct stragglers *found, size_t rank)
{
    for (size_t i = 0; i < found->list.count; i++) {
        if (found->list.items[i].first_cause == (int64_t)rank)
            return true;
    }
    return false;
}

/* In most steps, so that one accident makes no straggler; and not because it was traced longer. */
static bool works_longer(const struct model *model, const struct rank_model *rank)
{
    int64_t enough_ns =
        MAX(model->step_ns / COST_DIVISOR, rank->usual_work_ns / STANDS_OUT_DIVISOR);
    int64_t balance = 0;

    if (excess_work_ns(rank) <= MAX(enough_ns, MIN_EXCESS_NS) || !rank->begins.count ||
        rank->duration_ns - model->step_ns > excess_work_ns(rank) / 4 ||
        (model->steps.count == 1 && excess_work_ns(rank) < MIN_LONE_DELAY_NS))
        return false;
    for (const struct rank_step *step = rank->steps.items; step < ARRAY_END(rank->steps); step++)
        balance += step->parts[PART_WORK] - rank->usual_work_ns > enough_ns ? 1 : -1;
    return balance > 0;
}

/* Arrivals do not show a rank that delays others through messages, nor two that are equally late.
 * Their work does, if the replay confirms that it holds the job up. */
static bool search_work(struct search *search, struct replay *replay)
{
    struct model *model = search->model;
    bool *late = calloc(model->rank_count + 1, sizeof(*late)), ok = late, any = false;

    for (size_t i = 0; ok && i < model->rank_count; i++) {
        late[i] = works_longer(model, &model->ranks[i]) || is_first_cause(search->found, i);
        any |= late[i] && !is_listed(search->found, i);
    }
    any = any && model->step_ns - replay_predict(replay, &(struct change){.mended = late}) >
                     model->step_ns / COST_DIVISOR;
    for (size_t i = 0; ok && any && i < model->rank_count; i++) {
        int64_t steps = (int64_t)model_steady_steps(model);
        struct straggler row = {
            .rank = (uint32_t)i,
            .cost_ns = excess_work_ns(&model->ranks[i]) * steps,
            .span_ns = model->step_ns * steps,
            .start_ns = model->steps.items[model->typical_step].start_ns,
        };

        if (late[i] && !is_listed(search->found, i) &&
            cause_find(search->found, model, NULL, &row) && row.cause != CAUSE_TRANSFERS)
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
                            span_of_collectives(model)};
    bool ok = search.tallies &&
              (!model->steps.count || (search_groups(&search) && search_work(&search, replay)));

    ARRAY_SORT(stragglers->list, compare_stragglers);
    free(search.tallies);
    return ok;
}

void stragglers_free(struct stragglers *stragglers)
{
    free(stragglers->list.items);
    map_free(&stragglers->ranges);
}
