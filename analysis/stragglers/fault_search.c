/* Divides the unusual work of all ranks and steps among faults. For each kind of work, it looks in
 * turn for ranks that are slow for many steps in a row, ranks that are slow in single steps, delays
 * that move between ranks, and steps that are slow on a rank and its peers alike. */
#include <math.h>
#include <stdlib.h>

#include "analysis/stragglers/faults.h"
#include "base/median.h"

/* Work is a delay if it exceeds what is usual by this part of a step: in many steps in a row, in
 * single steps, or in single steps where noise is most likely. */
#define SHIFT_DIVISOR 20
#define SPIKE_DIVISOR 10
#define NOISY_DIVISOR 5

/* A delay in a single step must also be this many times the noise. */
#define SPIKE_NOISES 5

/* Less extra work than this is within a profiler's error. */
#define MIN_DELAY_NS 50000

/* In a trace too short for a delay to repeat, it must be this long. */
#define MIN_LONE_DELAY_NS 10000000
#define STEPS_TO_REPEAT 3

/* Recording operators makes a step up to three times as long, and has a cost to start. */
#define SAMPLED_STEPS 3
#define MIN_SAMPLED_DELAY_NS 1000000000

/* A rank whose delays are over a third of another's is its rival for the blame. */
#define RIVAL_DIVISOR 3

/* The accepted chance that any rank has as many of the delays as the blamed one by accident. */
#define MAX_CHANCE 0.001

/* This many slow ranks, and this share of their peers, are a part of the job and no stragglers. */
#define MIN_SPLIT_RANKS 4
#define SPLIT_SHARE 0.4

/* The ranks that are faster than the rest set the measure if they are an eighth of their peers. */
#define FAST_DIVISOR 8

/* With this share of a fault's delays, a rank is the one to fix. */
#define OWNER_SHARE 0.8

/* What one rank has of the kind of work that is being searched. */
struct suspect {
    size_t rank;
    int64_t most_ns, change_ns; /* its largest excess, and the mean change between steps */
    int64_t least_ns;           /* its lowest excess */
    struct series_shift shift;
    int64_t spikes;
    double spike_ns;
    bool is_blamed, is_by_chance;
};

struct host_tally {
    size_t ranks, blamed;
    uint32_t fault;
};

struct fault_search {
    struct faults *faults;
    const struct work_table *table;
    const struct step_model *model;
    enum work_kind kind;
    struct suspect *suspects; /* by rank */
    struct suspect **order;
    int64_t *scratch;         /* by rank */
    int64_t *noise_ns;        /* by set: of its ranks' excess */
    int64_t *total_ns;        /* by set: its WORK_TOTAL before any slowdown */
    struct host_tally *hosts; /* by host */
    bool has_fast_ranks;      /* a few ranks set the measure for this kind of work */
};

/* Returns the number of a new fault, or 0 when out of memory. */
static uint32_t add_fault(struct fault_search *search, enum fault_kind kind, bool is_shift)
{
    struct faults *faults = search->faults;
    struct fault fault = {(uint32_t)faults->list.count + 1, kind, search->kind, is_shift,
                          .rank = UNKNOWN};

    faults->failed |= !ARRAY_PUSH(faults->list, fault);
    return faults->failed ? 0 : fault.number;
}

static struct fault *fault_of(const struct fault_search *search, uint32_t number)
{
    return &search->faults->list.items[number - 1];
}

/* Makes a fault's window hold a shift. */
static void widen(struct fault_search *search, uint32_t number, struct series_shift shift)
{
    if (!number || !shift.level_ns)
        return;
    struct step_window *window = &fault_of(search, number)->window;

    window->first = window->end ? MIN(window->first, shift.window.first) : shift.window.first;
    window->end = MAX(window->end, shift.window.end);
}

/* Returns by how much all the work of a step is longer, by the measure of this fault. */
static int64_t growth_of(const struct fault_search *search, const struct fault *fault,
                         const struct work_cell *cell)
{
    int64_t growth_ns = cell->ns[WORK_TOTAL] - search->total_ns[search->table->set_of[cell->rank]];

    if (fault->kind == FAULT_PAUSE || fault->work == WORK_TRANSFERS)
        return growth_ns + cell->ns[fault->work];
    return fault_is_common(fault) ? growth_ns : cell->over_ns[WORK_TOTAL];
}

static enum work_side side_of(const struct rank_model *rank, enum work_kind work)
{
    if (rank->has_kernels)
        return work == WORK_KERNELS ? SIDE_COMPUTE : SIDE_IDLE;
    return work == WORK_INPUT ? SIDE_IDLE : SIDE_COMPUTE;
}

/* Gives a delay to a fault. A fault's delays must come rank by rank. */
static void add_delay(struct fault_search *search, uint32_t number, const struct work_cell *cell,
                      int64_t ns)
{
    struct faults *faults = search->faults;

    if (!number || ns <= 0)
        return;
    struct fault *fault = fault_of(search, number);
    size_t slot = fault_slot(fault->work, fault_is_common(fault));
    struct step_delays *delays = paged_array_change(
        faults->delays.by_step, search->model->ranks[cell->rank].steps.first + cell->at);
    int64_t *longest_ns = paged_array_change(
        faults->longest_ns, (number - 1) * search->model->steps->count + cell->step);

    delays->fault[slot] = number;
    delays->side[slot] = side_of(&search->model->ranks[cell->rank], fault->work);
    delays->ns[slot] = fault->work == WORK_TRANSFERS ? 0 : ns;
    delays->has_slow_transfers |= fault->work == WORK_TRANSFERS;
    faults->delays.has_slow_transfers |= delays->has_slow_transfers;
    *longest_ns = MAX(*longest_ns, ns);
    fault->delays++;
    fault->excess_ns += (double)ns;
    fault->growth_ns += (double)growth_of(search, fault, cell);
    fault->batch += (double)MAX(cell->batch, 0);
    fault->usual_batch += (double)MAX(cell->usual_batch, 0);
    if (ns > fault->worst_ns) {
        fault->worst_ns = ns;
        fault->worst_start_ns = cell->start_ns;
    }
    if (fault->ranks.count && ARRAY_END(fault->ranks)[-1] == (int)cell->rank)
        return;
    faults->failed |=
        !ARRAY_PUSH(fault->ranks, (int)cell->rank) ||
        !map_insert(&faults->sets_hit, (uint64_t)number << 32 | search->table->set_of[cell->rank]);
}

static int64_t part_of_step(const struct fault_search *search, int divisor)
{
    return MAX(search->table->step_ns / divisor, MIN_DELAY_NS);
}

/* Whether extra work in one step is a delay. */
static bool is_spike(const struct fault_search *search, bool is_steady, int64_t ns,
                     int64_t least_ns)
{
    if (!is_steady && search->kind <= WORK_HOST)
        return ns > MAX(SAMPLED_STEPS * search->table->step_ns, MIN_SAMPLED_DELAY_NS);
    return ns > least_ns;
}

/* Whether a larger batch is reason enough for extra work, which can grow with its square. */
static bool batch_explains(int64_t batch, int64_t usual_batch, int64_t ns, int64_t usual_ns)
{
    double larger = usual_batch > 0 ? (double)batch / (double)usual_batch : 1;

    return larger > 1 && (double)ns <= (larger * larger - 1) * (double)usual_ns;
}

static bool is_own_spike(const struct fault_search *search, const struct work_cell *cell)
{
    int64_t noise_ns = search->noise_ns[search->table->set_of[cell->rank]];
    int64_t ns = cell->over_ns[search->kind];

    return !batch_explains(cell->batch, cell->usual_batch, ns, cell->ns[search->kind] - ns) &&
           is_spike(search, cell->is_steady, ns,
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

static int compare_spikes(const void *left, const void *right)
{
    const struct suspect *a = *(struct suspect *const *)left, *b = *(struct suspect *const *)right;

    return a->spike_ns != b->spike_ns ? COMPARE(b->spike_ns, a->spike_ns)
                                      : COMPARE(a->rank, b->rank);
}

/* Whether one of so many ranks would hardly get `own` of `all` delays, if they fell at random. This
 * is Chernoff's bound. */
static bool is_beyond_chance(double own, double all, double ranks)
{
    double share = own / all, fair = 1 / ranks, divergence = share * log(share / fair);

    if (share <= fair)
        return false;
    if (share < 1)
        divergence += (1 - share) * log((1 - share) / (1 - fair));
    return ranks * exp(-all * divergence) < MAX_CHANCE;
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
static size_t count_near_misses(const struct fault_search *search, const struct suspect *suspect)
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
        size_t near = count_near_misses(search, order[i]);

        order[i]->is_by_chance =
            !is_beyond_chance((double)order[i]->spikes, all + (double)near, ranks);
        if (order[i]->is_by_chance && (near > 1 || has_rivals(search, order + i, count - i)))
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
    tally->fault = add_fault(search, FAULT_STRAGGLER, suspect->shift.level_ns);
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

    uint32_t split = is_split(search) ? add_fault(search, FAULT_SPLIT, false) : 0;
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

        widen(search, fault, suspect->shift);
        WORK_EACH (cell, search->table, i) {
            bool is_shifted = cell.is_steady && window_holds(suspect->shift.window, cell.step);

            if (suspect->shift.level_ns ? is_shifted : is_own_spike(search, &cell))
                add_delay(search, fault, &cell, cell.over_ns[search->kind]);
        }
    }
}

/* Collects the delays of the ranks that were not blamed. */
static void add_moving(struct fault_search *search)
{
    int64_t least_ns = part_of_step(search, SHIFT_DIVISOR);
    uint32_t fault = add_fault(search, FAULT_MOVING, false);

    /* A pipeline's step is much longer than a stage's work. */
    if (search->kind == WORK_KERNELS && search->model->stage_count > 1)
        least_ns = CLAMP(search->model->stage_work_ns / SHIFT_DIVISOR, MIN_DELAY_NS, least_ns);
    for (size_t i = 0; i < search->model->rank_count; i++) {
        if (search->suspects[i].is_blamed || search->suspects[i].most_ns <= least_ns ||
            !search->model->ranks[i].operations)
            continue;
        WORK_EACH (cell, search->table, i) {
            if (cell.is_steady && cell.over_ns[search->kind] > least_ns)
                add_delay(search, fault, &cell, cell.over_ns[search->kind]);
        }
    }
}

/* How a set's usual work changes over the run. */
struct set_course {
    size_t set;
    int64_t base_ns, base_batch;
    struct series_shift shift;
    int64_t spike_ns; /* the least that is a stall */
};

static struct set_course follow_set(const struct fault_search *search, size_t set)
{
    const struct step_model *model = search->model;
    struct series series = {search->table, search->kind, true, .owner = set};
    struct step_window all = {model->first_steady, model->steps->count};
    struct set_course course = {set, .base_ns = series_base_ns(&series)};
    int64_t noise_ns = MAX(series_measure(&series, all).noise_ns, search->noise_ns[set]);

    series.base_ns = course.base_ns;
    course.base_batch = work_usual(search->table, set, model->typical_step).batch;
    course.shift = series_find_shift(&series, part_of_step(search, SHIFT_DIVISOR), 0);
    course.spike_ns = MAX(part_of_step(search, NOISY_DIVISOR),
                          SPIKE_NOISES * MIN(noise_ns, EVENT_MAX_NS / SPIKE_NOISES));
    return course;
}

/* Returns the delay that all of a set have in a step, or 0, and whether it is a stall. */
static int64_t common_delay_ns(const struct fault_search *search, const struct set_course *course,
                               size_t step, bool *is_stall)
{
    struct usual_work usual = work_usual(search->table, course->set, step);
    int64_t level_ns = window_holds(course->shift.window, step) ? course->shift.level_ns : 0;
    int64_t ns = usual.ns[search->kind] - course->base_ns;

    *is_stall = !batch_explains(usual.batch, course->base_batch, ns, course->base_ns) &&
                is_spike(search, usual.is_steady, ns - level_ns, MAX(course->spike_ns, level_ns));
    if (*is_stall)
        return ns - level_ns;
    return level_ns && usual.is_steady ? MAX(ns, 0) : 0;
}

static bool has_common_delay(const struct fault_search *search, const struct set_course *course)
{
    bool is_stall;

    for (size_t step = search->model->first_steady; step < search->model->steps->count; step++) {
        if (common_delay_ns(search, course, step, &is_stall))
            return true;
    }
    return false;
}

static void add_common(struct fault_search *search)
{
    uint32_t stall = add_fault(search, FAULT_STALL, false);
    uint32_t slowdown = add_fault(search, FAULT_SLOWDOWN, true);

    for (size_t set = 0; set < search->table->sets.count; set++) {
        const struct rank_list *ranks = &search->table->sets.items[set];
        struct set_course course = follow_set(search, set);
        bool is_stall;

        if (!has_common_delay(search, &course))
            continue;
        widen(search, slowdown, course.shift);
        for (size_t i = 0; i < ranks->count; i++) {
            WORK_EACH (cell, search->table, (size_t)ranks->items[i]) {
                int64_t ns = common_delay_ns(search, &course, cell.step, &is_stall);

                add_delay(search, is_stall ? stall : slowdown, &cell, ns);
            }
        }
    }
}

/* Adds the long pauses of a rank to a fault, unless that is 0. Returns their sum. */
static double add_pauses_of(struct fault_search *search, uint32_t fault, size_t rank)
{
    double sum_ns = 0;

    WORK_EACH (cell, search->table, rank) {
        if (cell.over_ns[search->kind] > part_of_step(search, SHIFT_DIVISOR)) {
            add_delay(search, fault, &cell, cell.over_ns[search->kind]);
            sum_ns += (double)cell.over_ns[search->kind];
        }
    }
    return sum_ns;
}

/* Makes one fault of all long pauses, or only of one rank's if it has nearly all of them. */
static void add_pauses(struct fault_search *search)
{
    uint32_t fault = add_fault(search, FAULT_PAUSE, false);
    double all_ns = 0, most_ns = 0;
    size_t worst = 0;

    for (size_t i = 0; i < search->model->rank_count; i++) {
        double ns = add_pauses_of(search, 0, i);

        all_ns += ns;
        worst = ns > most_ns ? i : worst;
        most_ns = fmax(most_ns, ns);
    }
    for (size_t i = 0; i < search->model->rank_count && all_ns > 0; i++) {
        if (i == worst || most_ns < OWNER_SHARE * all_ns)
            add_pauses_of(search, fault, i);
    }
}

/* Whether any rank has this kind of work. */
static bool has_work(const struct step_model *model, enum work_kind kind)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        if (kind == WORK_HOST || (kind == WORK_KERNELS && model->ranks[i].has_kernels) ||
            (kind == WORK_INPUT && (model->ranks[i].parts[PART_INPUT] || model->left_out)))
            return true;
    }
    return false;
}

static void search_kinds(struct fault_search *search)
{
    const struct step_model *model = search->model;
    bool has_course = model->steady_steps > STEPS_TO_REPEAT;

    /* Each kind has its own base, since faults of two kinds may together hit most steps. */
    for (size_t set = 0; set < search->table->sets.count; set++) {
        for (enum work_kind kind = WORK_KERNELS; kind <= WORK_INPUT; kind++)
            search->total_ns[set] +=
                series_base_ns(&(struct series){search->table, kind, true, .owner = set});
    }
    /* The slow transfers of a slow link have that link's finding. */
    search->kind = WORK_TRANSFERS;
    if (has_course && model->transfers->count && !search->faults->slow_hosts.count)
        add_common(search);
    for (search->kind = WORK_KERNELS; search->kind <= WORK_INPUT; search->kind++) {
        if (!has_work(model, search->kind))
            continue;
        measure_ranks(search);
        search->has_fast_ranks = has_course && compare_with_fastest(search);
        if (search->has_fast_ranks)
            measure_ranks(search);
        for (size_t i = 0; i < model->rank_count; i++)
            examine_rank(search, &search->suspects[i]);
        blame_spikes(search);
        add_stragglers(search);
        add_moving(search);
        if (has_course)
            add_common(search);
    }
    for (search->kind = WORK_GARBAGE; search->kind < WORK_KINDS; search->kind++) {
        if (search->faults->places.has_pauses)
            add_pauses(search);
    }
}

void fault_search_run(struct faults *faults)
{
    const struct step_model *model = faults->work.model;
    size_t ranks = model->rank_count + 1, sets = faults->work.sets.count + 1;
    struct fault_search search = {
        .faults = faults,
        .table = &faults->work,
        .model = model,
        .suspects = calloc(ranks, sizeof(struct suspect)),
        .order = calloc(ranks, sizeof(struct suspect *)),
        .scratch = calloc(ranks, sizeof(int64_t)),
        .noise_ns = calloc(sets, sizeof(int64_t)),
        .total_ns = calloc(sets, sizeof(int64_t)),
        .hosts = calloc(model->report->trace.hosts.count + 1, sizeof(struct host_tally)),
    };

    if (search.suspects && search.order && search.scratch && search.noise_ns && search.total_ns &&
        search.hosts)
        search_kinds(&search);
    else
        faults->failed = true;
    free(search.suspects);
    free(search.order);
    free(search.scratch);
    free(search.noise_ns);
    free(search.total_ns);
    free(search.hosts);
}
