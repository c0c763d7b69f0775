/* Three searches add to the list. The first lists the ranks that have a fault. The second looks at
 * who arrives last at each group's collectives, which shows what those ranks cost, and which other
 * ranks pass their delays on. The third covers trimmed steps, which have only each rank's total
 * time in collectives. */
#include "analysis/stragglers/stragglers.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"

/* A straggler must cost over 5% of the time examined, which for arrivals is that from the first
 * collective to the last. */
#define COST_DIVISOR 20

/* A constant straggler costs at least this many times what its average peer does. */
#define CONSTANT_TIMES 3

/* One rank's late arrivals at one group's collectives. */
struct arrival_stats {
    int64_t last;     /* how often it arrived last */
    int64_t cost_ns;  /* summed: its delay after the previous peer */
    int64_t error_ns; /* summed: the clocks' error */
    int64_t worst_ns;
    int64_t worst, worst_start_ns; /* the operation with the longest delay, or -1 */
    size_t round;                  /* the search's round in which these were counted */
};

struct straggler_search {
    struct stragglers *found;
    struct step_model *model;
    struct arrival_stats *by_rank;
    const struct fault **culprits; /* by rank: its costliest fault, or NULL */
    struct straggler *latest;      /* by rank: its arrivals in the group where they cost most */
    size_t round;                  /* counts the groups, so that by_rank need not be cleared */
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
}

/* Whether a rank is late again and again, and far more than its peers. Its worst delay is left out
 * as a possible accident. */
static bool is_constant(const struct straggler_search *search, const struct rank_op *members,
                        size_t count, uint32_t rank)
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
    int64_t usual_ns = stats->cost_ns - stats->worst_ns;

    return (double)usual_ns * others >= CONSTANT_TIMES * others_ns &&
           usual_ns > search->span_ns / COST_DIVISOR;
}

/* Notes the late arrivals at a group whose `of` collectives have been counted. */
static void judge_group(struct straggler_search *search, const struct graph_transfer *transfer,
                        int64_t of)
{
    const struct rank_op *members = model_members(search->model, transfer);

    for (const struct rank_op *member = members; member < members + transfer->count; member++) {
        const struct arrival_stats *stats = stats_of(search, member->rank);
        struct straggler row = {
            member->rank, true,           transfer->group, stats->last,
            of,           stats->cost_ns, search->span_ns, .start_ns = stats->worst_start_ns};

        if (stats->cost_ns <= MAX(stats->error_ns, search->latest[row.rank].cost_ns))
            continue;
        if (search->culprits[row.rank] ||
            (stats->cost_ns > search->span_ns / COST_DIVISOR &&
             is_constant(search, members, transfer->count, row.rank) &&
             straggler_explain_victim(&search->found->faults, search->culprits,
                                      (size_t)stats->worst, &row)))
            search->latest[row.rank] = row;
    }
}

/* Judges each group in turn. This relies on the matcher delivering a group's collectives
 * together. */
static void search_groups(struct straggler_search *search)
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
        judge_group(search, &widest, count);
    }
}

static void find_culprits(struct straggler_search *search)
{
    const struct faults *faults = &search->found->faults;

    for (const struct fault *fault = faults->list.items; fault < ARRAY_END(faults->list); fault++) {
        for (size_t i = 0; fault->is_listed && fault_has_culprit(fault) && i < fault->ranks.count;
             i++) {
            const struct fault **costliest = &search->culprits[fault->ranks.items[i]];

            if (!*costliest || fault->total_ns > (*costliest)->total_ns)
                *costliest = fault;
        }
    }
}

static bool add_row(struct straggler_search *search, const struct fault *fault,
                    struct straggler row)
{
    struct buffer detail = {0};

    straggler_describe(search->model, fault, row.rank, &detail);
    row.fault = fault;
    row.cause = straggler_cause_of(search->model, fault, row.rank);
    row.detail =
        string_table_add_string(&search->model->report->trace.names, buffer_string(&detail));
    row.root_cause = fault_has_culprit(fault) ? (int64_t)row.rank : UNKNOWN;
    buffer_free(&detail);
    return ARRAY_PUSH(search->found->list, row);
}

static int64_t steady_span_ns(const struct step_model *model)
{
    return model->step_ns * (int64_t)model->steady_steps;
}

/* Its cost is that of its arrivals, if those show its delays. They do not if it holds others up
 * through messages, or if another rank is as late. */
static bool add_culprit(struct straggler_search *search, const struct fault *fault, uint32_t rank)
{
    struct straggler row = search->latest[rank];

    if (search->culprits[rank] != fault || (double)row.cost_ns < fault->total_ns / 2)
        row = (struct straggler){.rank = rank,
                                 .cost_ns = llround(fmin(fault->total_ns, (double)EVENT_MAX_NS)),
                                 .span_ns = steady_span_ns(search->model),
                                 .start_ns = fault->worst_start_ns};
    return add_row(search, fault, row);
}

/* Lists a rank if it has much of a moving fault's cost, by being the latest. */
static bool add_moving(struct straggler_search *search, const struct fault *fault, uint32_t rank)
{
    const struct faults *faults = &search->found->faults;
    struct straggler row = {.rank = rank, .span_ns = steady_span_ns(search->model)};
    int64_t worst_ns = 0;

    WORK_EACH (cell, &faults->work, rank) {
        int64_t ns = cell.over_ns[fault->work];

        if (ns <= 0 || ns != fault_longest_ns(faults, fault, cell.step))
            continue;
        row.cost_ns += ns;
        row.start_ns = ns > worst_ns ? cell.start_ns : row.start_ns;
        worst_ns = MAX(worst_ns, ns);
    }
    return row.cost_ns <= row.span_ns / COST_DIVISOR || add_row(search, fault, row);
}

static bool add_fault(struct straggler_search *search, const struct fault *fault)
{
    bool moves = fault_moves(fault), ok = true;

    if (moves)
        search->found->moving_ns += fault->saving_ns * (int64_t)search->model->steady_steps;
    for (size_t i = 0; ok && i < fault->ranks.count; i++) {
        if (fault_has_culprit(fault))
            ok = add_culprit(search, fault, (uint32_t)fault->ranks.items[i]);
        else if (moves && !fault_follows_batches(fault))
            ok = add_moving(search, fault, (uint32_t)fault->ranks.items[i]);
    }
    return ok;
}

static bool search_steady(struct straggler_search *search)
{
    const struct faults *faults = &search->found->faults;
    bool ok = true;

    find_culprits(search);
    search_groups(search);
    for (size_t i = 0; ok && i < faults->list.count; i++)
        ok = !faults->list.items[i].is_listed || add_fault(search, &faults->list.items[i]);
    for (size_t i = 0; ok && i < search->model->rank_count; i++) {
        if (!search->culprits[i] && search->latest[i].cost_ns)
            ok = ARRAY_PUSH(search->found->list, search->latest[i]);
    }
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
static bool add_trimmed(struct stragglers *stragglers, const struct step_model *model,
                        const struct rank_sums *ranges, size_t rank, struct lateness late)
{
    struct buffer detail = {0};

    buffer_printf(&detail, "its peers wait %s per step for it in the %s trimmed steps",
                  text_duration((double)late.cost_ns / (double)late.steps).text,
                  text_count(late.steps).text);
    uint32_t range = fault_place_in_trimmed(model, ranges, rank, late.cost_ns);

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
static int search_trimmed(struct stragglers *stragglers, const struct step_model *model,
                          struct error *err)
{
    if (!model->first_detailed && !model->has_summaries)
        return 0;
    struct lateness *all = calloc(model->rank_count + 1, sizeof(*all));
    size_t until = model->first_detailed ? model->first_detailed : model->steps->count;
    struct rank_sums ranges = {0};

    if (!all)
        return error_no_memory(err);
    int rc = fault_place_sum_trimmed(&stragglers->faults, &ranges, err);

    for (size_t i = 0; i < model->rank_count; i++)
        all[i] = measure_lateness(model, i, until);
    for (size_t i = 0; rc == 0 && i < model->rank_count; i++) {
        if (stands_out(model, all, i) && !is_listed(stragglers, i) &&
            !add_trimmed(stragglers, model, &ranges, i, all[i]))
            rc = error_no_memory(err);
    }
    rank_sums_free(&ranges);
    free(all);
    return rc;
}

static int compare_stragglers(const void *left, const void *right)
{
    const struct straggler *a = left, *b = right;

    if (a->cost_ns != b->cost_ns)
        return COMPARE(b->cost_ns, a->cost_ns);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->cause, b->cause);
}

int stragglers_find(struct stragglers *stragglers, struct step_model *model, struct replay *replay,
                    struct error *err)
{
    if (!model->steps->count)
        return 0;
    size_t ranks = model->rank_count + 1;
    struct straggler_search search = {
        .found = stragglers,
        .model = model,
        .by_rank = calloc(ranks, sizeof(struct arrival_stats)),
        .culprits = calloc(ranks, sizeof(struct fault *)),
        .latest = calloc(ranks, sizeof(struct straggler)),
        .span_ns = MAX(model->last_collective_ns - model->first_collective_ns, 0),
    };
    int rc = faults_find(&stragglers->faults, model, replay, err);

    if (rc == 0 && !(search.by_rank && search.culprits && search.latest && search_steady(&search)))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = search_trimmed(stragglers, model, err);
    ARRAY_SORT(stragglers->list, compare_stragglers);
    free(search.by_rank);
    free(search.culprits);
    free(search.latest);
    return rc < 0 ? rc : pager_check(&model->pager, err);
}

void stragglers_free(struct stragglers *stragglers)
{
    faults_free(&stragglers->faults);
    free(stragglers->list.items);
}
