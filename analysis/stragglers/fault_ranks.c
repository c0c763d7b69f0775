/* Finds the ranks that are slower than their peers, and decides whether they are to blame. */
#include <math.h>
#include <stdlib.h>

#include "analysis/stragglers/fault_search.h"
#include "base/median.h"

/* In a trace too short for a delay to repeat, it must be this long. */
#define MIN_LONE_DELAY_NS 10000000

/* A rank whose delays are over a third of another's is its rival for the blame. */
#define RIVAL_DIVISOR 3

/* The accepted chance that any rank has as many of the delays as the blamed one by accident. */
#define MAX_CHANCE 0.001

/* How often a set's ranks have an excess is taken from this many ranks and steps. Both are primes,
 * so that the sample lines up with no layout or period. */
#define SAMPLED_RANKS 61
#define SAMPLED_STEPS 31
#define MIN_RANKS_TO_SAMPLE 8

/* This many slow ranks, and this share of their peers, are a part of the job and no stragglers. */
#define MIN_SPLIT_RANKS 4
#define SPLIT_SHARE 0.4

/* The ranks that are faster than the rest set the measure if they are an eighth of their peers. */
#define FAST_DIVISOR 8

static bool is_own_spike(const struct fault_search *search, const struct work_cell *cell)
{
    int64_t noise_ns = search->noise_ns[search->table->set_of[cell->rank]];
    int64_t ns = cell->over_ns[search->kind];

    return !fault_search_batch_explains(cell->batch, cell->usual_batch, ns,
                                        cell->ns[search->kind] - ns) &&
           fault_search_is_spike(search, cell->is_steady, ns,
                                 MAX(part_of_step(search, SPIKE_DIVISOR), SPIKE_NOISES * noise_ns));
}

static void measure_rank(struct fault_search *search, struct suspect *suspect)
{
    double changes_ns = 0, steps = 0;
    int64_t last_ns = 0;

    WORK_EACH (cell, search->table, suspect->rank) {
        int64_t ns = cell.over_ns[search->kind];

        suspect->most_ns = MAX(suspect->most_ns, ns);
        suspect->least_ns = MIN(suspect->least_ns, ns);
        if (!cell.is_steady)
            continue;
        changes_ns += steps++ ? fabs((double)(ns - last_ns)) : 0;
        last_ns = ns;
    }
    suspect->change_ns = llround(changes_ns / fmax(steps - 1, 1));
}

/* Measures each rank, and takes the change between steps on a set's median rank for its noise. */
static void measure_ranks(struct fault_search *search)
{
    for (size_t i = 0; i < search->model->rank_count; i++)
        search->suspects[i] = (struct suspect){.rank = i};
    for (size_t set = 0; set < search->table->sets.count; set++) {
        const struct rank_list *ranks = &search->table->sets.items[set];

        for (size_t i = 0; i < ranks->count && ranks->count > 1; i++) {
            measure_rank(search, &search->suspects[ranks->items[i]]);
            search->scratch[i] =
                MIN(search->suspects[ranks->items[i]].change_ns, EVENT_MAX_NS / SPIKE_NOISES);
        }
        search->noise_ns[set] = ranks->count > 1 ? median_of(search->scratch, ranks->count) : 0;
    }
}

/* If most of a set is slow, its median is slow too. This finds the ranks that are steadily faster,
 * and makes them the measure if they are enough. Returns whether it did so for any set. */
static bool compare_with_fastest(struct fault_search *search)
{
    int64_t least_ns =
        part_of_step(search, search->kind == WORK_HOST ? NOISY_DIVISOR : SPIKE_DIVISOR);
    struct rank_list fast = {0};
    bool any = false;

    for (size_t set = 0; set < search->table->sets.count; set++) {
        const struct rank_list *ranks = &search->table->sets.items[set];

        fast.count = 0;
        for (const int *rank = ranks->items; rank < ARRAY_END(*ranks); rank++) {
            struct series series = {search->table, search->kind, .owner = (size_t)*rank,
                                    .is_negated = true};

            if (search->suspects[*rank].least_ns < -least_ns &&
                series_find_shift(&series, least_ns, search->noise_ns[set]).level_ns)
                search->faults->failed |= !ARRAY_PUSH(fast, *rank);
        }
        if (fast.count && fast.count * FAST_DIVISOR >= ranks->count) {
            work_compare_with(&search->faults->work, set, search->kind, &fast);
            any = true;
        }
    }
    free(fast.items);
    return any;
}

/* Whether it is unlikely that any of so many tries gets `own` hits in `all`, if each has the chance
 * `fair`. This is Chernoff's bound. */
static bool is_beyond_chance(double own, double all, double fair, double tries)
{
    double share = own / all, divergence = share * log(share / fair);

    if (share <= fair)
        return false;
    if (share < 1)
        divergence += (1 - share) * log((1 - share) / (1 - fair));
    return tries * exp(-all * divergence) < MAX_CHANCE;
}

/* Blames a rank that is slow for many steps in a row, and otherwise counts its single delays. */
static void examine_rank(struct fault_search *search, struct suspect *suspect)
{
    const struct step_model *model = search->model;
    struct series series = {search->table, search->kind, .owner = suspect->rank};
    int64_t least_ns = part_of_step(search, SHIFT_DIVISOR);

    if (model->steady_steps < STEPS_TO_REPEAT)
        least_ns = MAX(part_of_step(search, SPIKE_DIVISOR), MIN_LONE_DELAY_NS);
    if (suspect->most_ns <= least_ns || !model->ranks[suspect->rank].operations)
        return;
    suspect->shift = series_find_shift(&series, least_ns,
                                       search->noise_ns[search->table->set_of[suspect->rank]]);
    suspect->is_blamed = suspect->shift.level_ns;
    if (suspect->is_blamed)
        return;
    WORK_EACH (cell, search->table, suspect->rank) {
        if (is_own_spike(search, &cell)) {
            suspect->spikes++;
            suspect->spike_ns += (double)cell.over_ns[search->kind];
        }
    }
}

/* Some of the excesses that a set's ranks have in their steady steps, in order. */
struct excess_sample {
    int64_t ns[SAMPLED_RANKS * SAMPLED_STEPS];
    size_t count;
};

static int compare_times(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static void sample_set(const struct fault_search *search, const struct rank_list *ranks,
                       struct excess_sample *sample)
{
    size_t sampled = MIN(ranks->count, SAMPLED_RANKS);
    struct work_cell cell;

    sample->count = 0;
    for (size_t i = 0; i < sampled; i++) {
        size_t rank = (size_t)ranks->items[i * ranks->count / sampled];
        size_t steps = search->model->ranks[rank].steps.count, taken = MIN(steps, SAMPLED_STEPS);

        for (size_t at = 0; at < taken; at++) {
            if (work_read(search->table, rank, at * steps / taken, &cell) && cell.is_steady)
                sample->ns[sample->count++] = cell.over_ns[search->kind];
        }
    }
    array_sort(sample->ns, sample->count, sizeof(*sample->ns), compare_times);
}

/* Whether a rank reaches half of a shift's level far more often in its steps than the set does. */
static bool stands_out_of(const struct fault_search *search, const struct excess_sample *sample,
                          size_t rank, struct series_shift shift)
{
    int64_t least_ns = shift.level_ns / 2;
    size_t over = sample->count - array_count_up_to(sample->ns, sample->count, sizeof(*sample->ns),
                                                    &least_ns, compare_times);
    double steps = (double)search->model->steady_steps, own = 0, all = 0;

    WORK_EACH (cell, search->table, rank) {
        if (cell.is_steady && window_holds(shift.window, cell.step)) {
            own += cell.over_ns[search->kind] > least_ns;
            all++;
        }
    }
    /* The shift could have been on any rank, and have begun in any step. */
    return all > 0 && is_beyond_chance(own, all, (double)(over + 1) / (double)(sample->count + 1),
                                       (double)search->model->active_ranks * steps);
}

/* Returns the share of a sample that is below a value. Equal values count half. */
static double share_below(const struct excess_sample *sample, int64_t ns)
{
    size_t count = 0;

    for (int64_t most_ns = ns - 1; most_ns <= ns; most_ns++)
        count += array_count_up_to(sample->ns, sample->count, sizeof(*sample->ns), &most_ns,
                                   compare_times);
    return (double)count / 2 / (double)MAX(sample->count, 1);
}

/* Whether a rank's steps, taken together, lie too high in the set's sample for chance. This is a
 * rank-sum test, with the bound for a mean of uniform values. */
static bool ranks_high_in(const struct fault_search *search, const struct excess_sample *sample,
                          size_t rank)
{
    double lead = 0, steps = 0;

    WORK_EACH (cell, search->table, rank) {
        if (cell.is_steady) {
            lead += share_below(sample, cell.over_ns[search->kind]) - 0.5;
            steps++;
        }
    }
    return lead > 0 &&
           (double)search->model->active_ranks * exp(-6 * lead * lead / steps) < MAX_CHANCE;
}

/* Returns a rank's shift that lasts until the end of the run, if chance cannot explain it. */
static struct series_shift find_lasting(const struct fault_search *search,
                                        const struct excess_sample *sample, size_t rank)
{
    struct step_window all = {search->model->first_steady, search->model->steps->count};
    struct series series = {search->table, search->kind, .owner = rank};
    int64_t least_ns = part_of_step(search, SPIKE_DIVISOR);
    struct series_shift shift = series_find_shift(&series, least_ns, 0);

    if (shift.level_ns && shift.window.end == all.end && stands_out_of(search, sample, rank, shift))
        return shift;
    /* A slow rank with a short batch is no slower than its peers, so it may have no run of steps.
     */
    shift = (struct series_shift){all, series_measure(&series, all).median_ns};
    if (shift.level_ns > least_ns && ranks_high_in(search, sample, rank))
        return shift;
    return (struct series_shift){0};
}

/* Where the kernels' time varies with the data, a shift can be small beside that noise, and still
 * last too long for chance. This blames the ranks with such a shift until the end of the run. */
static void blame_lasting(struct fault_search *search, size_t set)
{
    const struct rank_list *ranks = &search->table->sets.items[set];
    int64_t least_ns = part_of_step(search, SPIKE_DIVISOR);
    struct excess_sample sample;

    if (ranks->count < MIN_RANKS_TO_SAMPLE ||
        search->noise_ns[set] < part_of_step(search, SHIFT_DIVISOR))
        return;
    sample_set(search, ranks, &sample);
    for (const int *rank = ranks->items; rank < ARRAY_END(*ranks); rank++) {
        struct suspect *suspect = &search->suspects[*rank];

        if (suspect->is_blamed || suspect->most_ns <= least_ns ||
            !search->model->ranks[*rank].operations)
            continue;
        suspect->shift = find_lasting(search, &sample, suspect->rank);
        if (suspect->shift.level_ns) {
            suspect->is_blamed = true;
            suspect->spikes = 0;
        }
    }
}

static int compare_spikes(const void *left, const void *right)
{
    const struct suspect *a = *(struct suspect *const *)left, *b = *(struct suspect *const *)right;

    return a->spike_ns != b->spike_ns ? COMPARE(b->spike_ns, a->spike_ns)
                                      : COMPARE(a->rank, b->rank);
}

static int host_of(const struct fault_search *search, size_t rank)
{
    return search->model->report->trace.ranks.items[rank].host;
}

/* Whether too many of the ranks after the first have delays like its own. In a job of four ranks or
 * more, two faults are likelier than one that moves between just two ranks. In a job of several
 * hosts, the ranks of its own host may share its fault. */
static bool has_rivals(const struct fault_search *search, struct suspect **order, size_t count)
{
    bool shares_host = search->model->report->trace.hosts.count > 2;
    size_t allowed = search->model->active_ranks >= 4, rivals = 0;

    for (size_t i = 1; i < count && order[i]->spike_ns > order[0]->spike_ns / RIVAL_DIVISOR; i++) {
        rivals +=
            !shares_host || host_of(search, order[i]->rank) != host_of(search, order[0]->rank);
        if (rivals > allowed)
            return true;
    }
    return false;
}

/* Counts the ranks without a delay whose excess has come to half of this one's mean delay. If there
 * are many, its delays are only the tail of what all ranks have. */
static size_t count_almost_delayed(const struct fault_search *search, const struct suspect *suspect)
{
    double least_ns = suspect->spike_ns / (double)suspect->spikes / 2;
    size_t count = 0;

    for (size_t i = 0; i < search->model->rank_count; i++) {
        const struct suspect *other = &search->suspects[i];

        count += !other->spikes && !other->is_blamed && (double)other->most_ns > least_ns;
    }
    return count;
}

/* Blames the ranks that have far more of the single delays than the others, the worst first. */
static void blame_spikes(struct fault_search *search)
{
    struct suspect **order = search->order;
    double all = 0, ranks = (double)search->model->active_ranks;
    size_t count = 0;

    for (size_t i = 0; i < search->model->rank_count; i++) {
        if (search->suspects[i].spikes)
            order[count++] = &search->suspects[i];
        all += (double)search->suspects[i].spikes;
    }
    array_sort(order, count, sizeof(struct suspect *), compare_spikes);
    for (size_t i = 0; i < count; i++) {
        size_t almost = count_almost_delayed(search, order[i]);

        order[i]->is_by_chance =
            !is_beyond_chance((double)order[i]->spikes, all + (double)almost, 1 / ranks, ranks);
        if (order[i]->is_by_chance && (almost > 1 || has_rivals(search, order + i, count - i)))
            return;
        order[i]->is_blamed = true;
        all -= (double)order[i]->spikes;
    }
}

/* Returns the fault of a blamed rank. The ranks of a host share one, if most of them are blamed. */
static uint32_t fault_for(struct fault_search *search, const struct suspect *suspect)
{
    int host = host_of(search, suspect->rank);
    struct host_tally none = {0}, *tally = host < 0 ? &none : &search->hosts[host];
    bool is_host = tally->blamed > 1 && 2 * tally->blamed > tally->ranks &&
                   tally->ranks < search->model->active_ranks;

    if (is_host && tally->fault)
        return tally->fault;
    tally->fault = fault_search_add(search, FAULT_STRAGGLER, suspect->shift.level_ns);
    if (tally->fault)
        fault_of(search, tally->fault)->is_by_chance = suspect->is_by_chance;
    return tally->fault;
}

/* Whether the blamed ranks are too many to be at fault: all but the fast ones, or nearly half of
 * their sets on several hosts. They may be pipeline stages that the trace does not show, or GPUs of
 * another kind. */
static bool is_split(const struct fault_search *search)
{
    size_t blamed = 0, ranks = 0;
    int first_host = -1;
    bool is_one_host = true;

    for (size_t set = 0; set < search->table->sets.count; set++) {
        const struct rank_list *members = &search->table->sets.items[set];
        size_t before = blamed;

        for (const int *rank = members->items; rank < ARRAY_END(*members); rank++) {
            if (!search->suspects[*rank].is_blamed)
                continue;
            first_host = blamed++ ? first_host : host_of(search, (size_t)*rank);
            is_one_host &= first_host >= 0 && host_of(search, (size_t)*rank) == first_host;
        }
        ranks += blamed > before ? members->count : 0;
    }
    if (search->has_fast_ranks)
        return true;
    return blamed >= MIN_SPLIT_RANKS && (double)blamed >= SPLIT_SHARE * (double)ranks &&
           !is_one_host;
}

/* Returns the median shift of the blamed ranks. */
static int64_t median_level_ns(const struct fault_search *search)
{
    size_t count = 0;

    for (size_t i = 0; i < search->model->rank_count; i++) {
        if (search->suspects[i].is_blamed)
            search->scratch[count++] = search->suspects[i].shift.level_ns;
    }
    return median_of(search->scratch, count);
}

static void add_stragglers(struct fault_search *search)
{
    const struct step_model *model = search->model;

    uint32_t split = is_split(search) ? fault_search_add(search, FAULT_SPLIT, false) : 0;
    /* A rank that is far slower even than the slow part has a fault of its own. */
    int64_t own_ns = split ? 2 * median_level_ns(search) : -1;

    memset(search->hosts, 0, model->report->trace.hosts.count * sizeof(*search->hosts));
    for (size_t i = 0; i < model->rank_count; i++) {
        if (host_of(search, i) < 0)
            continue;
        search->hosts[host_of(search, i)].ranks += model->ranks[i].active;
        search->hosts[host_of(search, i)].blamed +=
            search->suspects[i].is_blamed && search->suspects[i].shift.level_ns > own_ns;
    }
    for (size_t i = 0; i < model->rank_count; i++) {
        const struct suspect *suspect = &search->suspects[i];

        if (!suspect->is_blamed)
            continue;
        uint32_t fault = suspect->shift.level_ns > own_ns ? fault_for(search, suspect) : split;

        fault_search_widen(search, fault, suspect->shift);
        WORK_EACH (cell, search->table, i) {
            bool is_shifted = cell.is_steady && window_holds(suspect->shift.window, cell.step);

            if (suspect->shift.level_ns ? is_shifted : is_own_spike(search, &cell))
                fault_search_add_delay(search, fault, &cell, cell.over_ns[search->kind]);
        }
    }
}

/* Collects the delays of the ranks that were not blamed. */
static void add_moving(struct fault_search *search)
{
    int64_t least_ns = part_of_step(search, SHIFT_DIVISOR);
    uint32_t fault = fault_search_add(search, FAULT_MOVING, false);

    /* A pipeline's step is much longer than a stage's work. */
    if (search->kind == WORK_KERNELS && search->model->stage_count > 1)
        least_ns = CLAMP(search->model->stage_work_ns / SHIFT_DIVISOR, MIN_DELAY_NS, least_ns);
    for (size_t i = 0; i < search->model->rank_count; i++) {
        if (search->suspects[i].is_blamed || search->suspects[i].most_ns <= least_ns ||
            !search->model->ranks[i].operations)
            continue;
        WORK_EACH (cell, search->table, i) {
            if (cell.is_steady && cell.over_ns[search->kind] > least_ns)
                fault_search_add_delay(search, fault, &cell, cell.over_ns[search->kind]);
        }
    }
}

void fault_search_ranks(struct fault_search *search, bool has_course)
{
    measure_ranks(search);
    search->has_fast_ranks = has_course && compare_with_fastest(search);
    if (search->has_fast_ranks)
        measure_ranks(search);
    for (size_t i = 0; i < search->model->rank_count; i++)
        examine_rank(search, &search->suspects[i]);
    for (size_t set = 0; set < search->table->sets.count && search->kind == WORK_KERNELS; set++)
        blame_lasting(search, set);
    blame_spikes(search);
    add_stragglers(search);
    add_moving(search);
}
