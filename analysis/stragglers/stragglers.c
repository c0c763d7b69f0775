/* Three searches add to the list. The first looks at who arrives last at each group's collectives.
 * The second looks at who works longer than its peers. The third covers trimmed steps, which have
 * only each rank's total time in collectives. */
#include "analysis/stragglers/stragglers.h"

#include <stdlib.h>

#include "base/text.h"

/* A straggler must cost over 5% of the time examined, which for arrivals is that from the first
 * collective to the last. */
#define COST_DIVISOR 20

/* A constant straggler costs at least this many times what its average peer does. */
#define CONSTANT_TIMES 3

/* A single delay stands out if it is over a fifth of a step, and a rank's work if it exceeds its
 * peers' by a fifth. */
#define STANDS_OUT_DIVISOR 5

/* Less extra work per step than this is within a profiler's error. */
#define MIN_EXCESS_NS 50000

/* It takes this many long delays to report a straggler that moves between ranks. */
#define MIN_MOVING_DELAYS 3

/* In a trace too short for a delay to repeat, a single one must be this long. */
#define MIN_LONE_DELAY_NS 10000000

/* One rank's late arrivals at one group's collectives. */
struct arrival_stats {
    int64_t last; /* how often it arrived last */
    int64_t cost_ns,
        error_ns;             /* summed: its delay after the previous peer, and the clocks' error */
    int64_t delays, delay_ns; /* the count and sum of the delays that stand out */
    int64_t worst_ns;
    int64_t worst, worst_start_ns; /* the operation with the longest delay, or -1 */
    size_t round;                  /* the search's round in which these were counted */
};

struct straggler_search {
    struct stragglers *found;
    struct step_model *model;
    struct arrival_stats *by_rank;
    size_t round; /* counts the groups, so that by_rank need not be cleared */
    int64_t span_ns;
};

static struct arrival_stats *stats_of(const struct straggler_search *search, size_t rank)
{
    struct arrival_stats *stats = &search->by_rank[rank];

    if (stats->round != search->round)
        *stats = (struct arrival_stats){.worst = -1, .round = search->round};
    return stats;
}

/* Returns how far the two ranks' clocks may differ, or UNKNOWN. If the collective holds all ranks
 * until the last arrives, they leave it together, so the gap between their ends is a bound too. */
static int64_t error_between(const struct step_model *model, const struct graph_transfer *transfer,
                             const struct rank_op *a, const struct rank_op *b)
{
    int64_t error_ns = trace_error_between(&model->report->trace, a->rank, b->rank);
    int64_t apart_ns = llabs(a->end_ns - b->end_ns);

    if (!op_holds_all(transfer->op))
        return error_ns;
    return error_ns == UNKNOWN ? apart_ns : MIN(error_ns, apart_ns);
}

/* Whether the late rank's own extra work in that step explains at least half of its delay. If not,
 * the delay comes from a slow link, or from a rank that it waited for. */
static bool is_own_delay(const struct step_model *model, const struct rank_op *late,
                         const struct rank_op *peer)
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

/* Charges a collective's last rank with the time since the last of its peers arrived. */
static void count_arrival(struct straggler_search *search, const struct graph_transfer *transfer)
{
    const struct step_model *model = search->model;
    const struct rank_op *first = model_members(model, transfer);
    const struct rank_op *last = first + transfer->count - 1, *before = last - 1;
    struct arrival_stats *stats = stats_of(search, last->rank);

    stats->last++;
    while (before > first && !stages_are_peers(model, last->rank, before->rank))
        before--;
    int64_t gap_ns = last->start_ns - before->start_ns;
    int64_t error_ns = error_between(model, transfer, last, before);

    if (!stages_are_peers(model, last->rank, before->rank) || error_ns == UNKNOWN)
        return;
    stats->cost_ns = MIN(stats->cost_ns + gap_ns, EVENT_MAX_NS);
    stats->error_ns = MIN(stats->error_ns + error_ns, EVENT_MAX_NS);
    if (gap_ns > stats->worst_ns) {
        stats->worst_ns = gap_ns;
        stats->worst = transfer->first + transfer->count - 1;
        stats->worst_start_ns = last->start_ns;
    }
    if (gap_ns - error_ns > model->step_ns / STANDS_OUT_DIVISOR &&
        is_own_delay(model, last, before)) {
        stats->delays++;
        stats->delay_ns = MIN(stats->delay_ns + gap_ns, EVENT_MAX_NS);
    }
}

/* Whether a rank is late again and again, and far more than its peers. Its worst delay is left out
 * as a possible accident, unless the group has too few collectives for a second one. */
static bool is_constant(const struct straggler_search *search, const struct rank_op *members,
                        size_t count, uint32_t rank, int64_t of)
{
    const struct arrival_stats *stats = stats_of(search, rank);
    double others_ns = 0, others = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t other = members[i].rank;

        if (stages_are_peers(search->model, rank, other)) {
            others_ns += (double)stats_of(search, other)->cost_ns;
            others++;
        }
    }
    if ((double)(stats->cost_ns - stats->worst_ns) * others < CONSTANT_TIMES * others_ns && of > 2)
        return false;
    if (of <= 2)
        return !search->model->has_summaries && stats->cost_ns >= MIN_LONE_DELAY_NS;
    return stats->cost_ns - stats->worst_ns > search->span_ns / COST_DIVISOR / 2;
}

/* Lists the stragglers of a group whose `of` collectives have been counted. Ranks that are late
 * only now and then stay listed only if together they make a moving straggler. */
static bool judge_group(struct straggler_search *search, const struct graph_transfer *transfer,
                        int64_t of)
{
    struct straggler moving = {.in_group = true,
                               .group = transfer->group,
                               .of = of,
                               .span_ns = search->span_ns,
                               .moving = true};
    const struct rank_op *members = model_members(search->model, transfer);
    int64_t moving_ranks = 0, worst_ns = 0;
    size_t listed = search->found->list.count;

    for (const struct rank_op *member = members; member < members + transfer->count; member++) {
        const struct arrival_stats *stats = stats_of(search, member->rank);
        bool costs = stats->cost_ns > MAX(stats->error_ns, search->span_ns / COST_DIVISOR);
        struct straggler row = moving;

        row.rank = member->rank;
        row.last = stats->last;
        row.cost_ns = stats->cost_ns;
        row.start_ns = stats->worst_start_ns;
        row.moving = !costs || !is_constant(search, members, transfer->count, member->rank, of);
        if (row.moving && stats->delays) {
            moving.last += stats->delays;
            moving.cost_ns = MIN(moving.cost_ns + stats->delay_ns, EVENT_MAX_NS);
            moving_ranks++;
            if (stats->worst_ns > worst_ns) {
                worst_ns = stats->worst_ns;
                moving.rank = row.rank;
                moving.start_ns = row.start_ns;
            }
        }
        if (costs && (!row.moving || stats->delays) &&
            straggler_find_cause(search->found, search->model, stats->worst, &row) &&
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

/* Judges each group in turn. This relies on the matcher delivering a group's collectives
 * together. */
static bool search_groups(struct straggler_search *search)
{
    struct graph_transfer transfer;

    for (size_t at = 0; model_has_transfer(search->model, at, &transfer);) {
        struct graph_transfer widest = transfer;
        int64_t count = 0;

        if (!is_collective(&transfer)) {
            at++;
            continue;
        }
        search->round++;
        do {
            if (model_is_detailed(search->model, &transfer)) {
                count_arrival(search, &transfer);
                count++;
            }
            widest = transfer.count > widest.count ? transfer : widest;
        } while (model_has_transfer(search->model, ++at, &transfer) && is_collective(&transfer) &&
                 transfer.group == widest.group);
        if (!judge_group(search, &widest, count))
            return false;
    }
    return true;
}

/* Marks, by rank, the root causes of all rows, and the ranks that are listed as their own root
 * cause. */
static void mark_causes(const struct stragglers *found, bool *is_cause, bool *is_listed)
{
    for (const struct straggler *row = found->list.items; row < ARRAY_END(found->list); row++) {
        if (row->root_cause != UNKNOWN)
            is_cause[row->root_cause] = true;
        is_listed[row->rank] |= row->root_cause == row->rank;
    }
}

/* Whether a rank works clearly longer than its peers. It must do so in most steps, so that one
 * accident makes no straggler, and not merely because it was traced for longer. */
static bool works_longer(const struct step_model *model, const struct rank_model *rank)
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

        if (step.step >= model->first_detailed)
            balance += step.parts[PART_WORK] - rank->usual_work_ns > enough_ns ? 1 : -1;
    }
    return balance > 0;
}

/* Lists the ranks that work longer than their peers, if the replay confirms that they hold the job
 * up. Arrivals do not show a rank that delays others through messages, nor two ranks that are
 * equally late. */
static bool search_work(struct straggler_search *search, struct replay *replay)
{
    struct step_model *model = search->model;

    /* In a trimmed step, waiting for a message looks like work. */
    if (model->is_capped && model->trimmed_steps && !model->first_detailed)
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
    any = any && model->step_ns - replay_predict(replay, &(struct what_if){.fixed = late}) >
                     model->step_ns / COST_DIVISOR;
    for (size_t i = 0; ok && any && i < model->rank_count; i++) {
        int64_t steps = (int64_t)model_steady_steps(model);
        struct straggler row = {
            .rank = (uint32_t)i,
            .cost_ns = excess_work_ns(&model->ranks[i]) * steps,
            .span_ns = model->step_ns * steps,
            .start_ns = model_step(model, model->typical_step).start_ns,
        };

        if (late[i] && !is_listed[i] && straggler_find_cause(search->found, model, -1, &row) &&
            row.cause != CAUSE_TRANSFERS)
            ok = ARRAY_PUSH(search->found->list, row);
    }
    free(late);
    return ok;
}

/* One rank's delays, summed over the trimmed steps. */
struct lateness {
    int64_t cost_ns, span_ns, steps;
    int64_t worst_ns, worst_start_ns;
};

/* Measures a rank's delays in the steps before `until`. A rank that the others wait for spends less
 * time in collectives than any of them, and the difference is its delay. */
static struct lateness measure_lateness(const struct step_model *model, size_t number, size_t until)
{
    const struct rank_model *rank = &model->ranks[number];
    size_t peers[MAX_PEERS], passed[MAX_PEERS] = {0};
    size_t count = stages_choose_peers(model, number, peers);
    struct lateness found = {0};

    for (size_t at = 0; at < rank->steps.count; at++) {
        struct rank_step own = model_rank_step(model, rank, at), other;
        int64_t least_ns = INT64_MAX;

        if (own.step >= until)
            break;
        for (size_t i = 0; i < count; i++) {
            if (steps_find_own(model, &model->ranks[peers[i]], own.step, &passed[i], &other))
                least_ns = MIN(least_ns, other.parts[PART_COLLECTIVE]);
        }
        if (least_ns == INT64_MAX || model_step(model, own.step).warm_up)
            continue;
        int64_t late_ns = MAX(least_ns - own.parts[PART_COLLECTIVE], 0);

        found.steps++;
        found.span_ns += own.end_ns - own.start_ns;
        found.cost_ns = MIN(found.cost_ns + late_ns, EVENT_MAX_NS);
        if (late_ns > found.worst_ns) {
            found.worst_ns = late_ns;
            found.worst_start_ns = own.start_ns;
        }
    }
    return found;
}

/* Applies the thresholds of a constant straggler to the delays in trimmed steps. */
static bool stands_out(const struct step_model *model, const struct lateness *all, size_t rank)
{
    size_t peers[MAX_PEERS], count = stages_choose_peers(model, rank, peers);
    int64_t usual_ns = all[rank].cost_ns - all[rank].worst_ns;
    double peers_ns = 0;

    for (size_t i = 0; i < count; i++)
        peers_ns += (double)all[peers[i]].cost_ns;
    return usual_ns > all[rank].span_ns / COST_DIVISOR &&
           (double)usual_ns * (double)count >= CONSTANT_TIMES * peers_ns;
}

static bool is_listed(const struct stragglers *stragglers, size_t rank)
{
    for (size_t i = 0; i < stragglers->list.count; i++) {
        if (stragglers->list.items[i].rank == rank)
            return true;
    }
    return false;
}

/* Messages are trimmed too, so a rank that waited for one only seems to have worked. In a job that
 * sends any, the rank is therefore not called a root cause. */
static bool add_trimmed(struct stragglers *stragglers, const struct step_model *model, size_t rank,
                        struct lateness late)
{
    struct buffer detail = {0};

    buffer_printf(&detail, "its peers wait %s per step for it in the %s trimmed steps",
                  text_duration((double)late.cost_ns / (double)late.steps).text,
                  text_count(late.steps).text);
    uint32_t range = straggler_find_trimmed_range(stragglers, model, rank, late.cost_ns);

    if (range)
        buffer_printf(&detail, ", where it spends longer than they do in '%s'",
                      trace_name(&model->report->trace, range));
    if (model->has_point_to_point)
        buffer_add_string(&detail, ", though it may itself have waited for messages");
    struct straggler row = {
        .rank = (uint32_t)rank,
        .cost_ns = late.cost_ns,
        .span_ns = late.span_ns,
        .start_ns = late.worst_start_ns,
        .cause = CAUSE_TRIMMED,
        .detail = string_table_add_string(&model->report->trace.names, buffer_string(&detail)),
        .root_cause = model->has_point_to_point ? UNKNOWN : (int64_t)rank,
    };

    buffer_free(&detail);
    return ARRAY_PUSH(stragglers->list, row);
}

/* Lists the ranks that were late in trimmed steps, unless they are listed already. */
static bool search_trimmed(struct stragglers *stragglers, const struct step_model *model)
{
    if (!model->first_detailed && !model->has_summaries)
        return true;
    struct lateness *all = calloc(model->rank_count + 1, sizeof(*all));
    size_t until = model->first_detailed ? model->first_detailed : model->steps->count;
    bool ok = all;

    for (size_t i = 0; ok && i < model->rank_count; i++)
        all[i] = measure_lateness(model, i, until);
    for (size_t i = 0; ok && i < model->rank_count; i++) {
        if (stands_out(model, all, i) && !is_listed(stragglers, i))
            ok = add_trimmed(stragglers, model, i, all[i]);
    }
    free(all);
    return ok;
}

static int compare_stragglers(const void *left, const void *right)
{
    const struct straggler *a = left, *b = right;

    if (a->cost_ns != b->cost_ns)
        return COMPARE(b->cost_ns, a->cost_ns);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->group, b->group);
}

bool stragglers_find(struct stragglers *stragglers, struct step_model *model, struct replay *replay)
{
    int64_t span_ns = MAX(model->last_collective_ns - model->first_collective_ns, 0);
    struct straggler_search search = {stragglers, model, .span_ns = span_ns};

    search.by_rank = calloc(model->rank_count + 1, sizeof(*search.by_rank));
    bool ok = search.by_rank;

    if (ok && model->steps->count)
        ok = search_groups(&search) && search_work(&search, replay) &&
             search_trimmed(stragglers, model);
    ARRAY_SORT(stragglers->list, compare_stragglers);
    free(search.by_rank);
    return ok;
}
