#include "analysis/stragglers/fault_search.h"

#include <math.h>
#include <stdlib.h>

/* Recording operators makes a step up to three times as long, and has a cost to start. */
#define SAMPLED_STEPS 3
#define MIN_SAMPLED_DELAY_NS 1000000000

/* With this share of a fault's delays, a rank is the one to fix. */
#define OWNER_SHARE 0.8

uint32_t fault_search_add(struct fault_search *search, enum fault_kind kind, bool is_shift)
{
    struct faults *faults = search->faults;
    struct fault fault = {(uint32_t)faults->list.count + 1, kind, search->kind, is_shift,
                          .rank = UNKNOWN};

    faults->failed |= !ARRAY_PUSH(faults->list, fault);
    return faults->failed ? 0 : fault.number;
}

void fault_search_widen(struct fault_search *search, uint32_t number, struct series_shift shift)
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

void fault_search_add_delay(struct fault_search *search, uint32_t number,
                            const struct work_cell *cell, int64_t ns)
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

bool fault_search_is_spike(const struct fault_search *search, bool is_steady, int64_t ns,
                           int64_t least_ns)
{
    if (!is_steady && search->kind <= WORK_HOST)
        return ns > MAX(SAMPLED_STEPS * search->table->step_ns, MIN_SAMPLED_DELAY_NS);
    return ns > least_ns;
}

bool fault_search_batch_explains(int64_t batch, int64_t usual_batch, int64_t ns, int64_t usual_ns)
{
    double larger = usual_batch > 0 ? (double)batch / (double)usual_batch : 1;

    return larger > 1 && (double)ns <= (larger * larger - 1) * (double)usual_ns;
}

/* Adds the long pauses of a rank to a fault, unless that is 0. Returns their sum. */
static double add_pauses_of(struct fault_search *search, uint32_t fault, size_t rank)
{
    double sum_ns = 0;

    WORK_EACH (cell, search->table, rank) {
        if (cell.over_ns[search->kind] > part_of_step(search, SHIFT_DIVISOR)) {
            fault_search_add_delay(search, fault, &cell, cell.over_ns[search->kind]);
            sum_ns += (double)cell.over_ns[search->kind];
        }
    }
    return sum_ns;
}

/* Makes one fault of all long pauses, or only of one rank's if it has nearly all of them. */
static void add_pauses(struct fault_search *search)
{
    uint32_t fault = fault_search_add(search, FAULT_PAUSE, false);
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
        fault_search_common(search);
    for (search->kind = WORK_KERNELS; search->kind <= WORK_INPUT; search->kind++) {
        if (!has_work(model, search->kind))
            continue;
        fault_search_ranks(search, has_course);
        if (has_course)
            fault_search_common(search);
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
