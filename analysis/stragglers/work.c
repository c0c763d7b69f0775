#include "analysis/stragglers/work.h"

#include <stdlib.h>

#include "base/median.h"

/* What is usual for a large set is taken from this many of its ranks. It is a prime, so that the
 * sample does not line up with the layout of the ranks. */
#define MAX_SAMPLED_RANKS 61

/* A rank is tried against this many of its stage's sets, before it gets one of its own. */
#define MAX_TRIED_SETS 64

static bool join_set(struct work_table *table, size_t first_set, int rank)
{
    size_t end = MIN(table->sets.count, first_set + MAX_TRIED_SETS), set = first_set;

    while (set < end &&
           !stages_are_peers(table->model, (size_t)rank, (size_t)table->sets.items[set].items[0]))
        set++;
    if (set == end) {
        set = table->sets.count;
        if (!ARRAY_PUSH(table->sets, (struct rank_list){0}))
            return false;
    }
    table->set_of[rank] = (uint32_t)set;
    return ARRAY_PUSH(table->sets.items[set], rank);
}

bool work_init(struct work_table *table, struct step_model *model)
{
    struct pager *pager = &model->pager;

    *table = (struct work_table){
        .model = model,
        .set_of = calloc(model->rank_count + 1, sizeof(*table->set_of)),
        .pauses = paged_array_create(pager, MODEL_SMALL_PERCENT, sizeof(struct step_pauses),
                                     MAX_SAMPLED_RANKS),
        .usual = paged_array_create(pager, MODEL_SMALL_PERCENT, sizeof(struct usual_work), 1),
        .step_ns = model_step(model, model->typical_step).duration_ns,
    };
    bool ok = table->set_of && table->pauses && table->usual;

    for (int stage = 0; ok && stage < model->stage_count; stage++) {
        const struct rank_list *ranks = &model->stages[stage].ranks;
        size_t first_set = table->sets.count;

        for (size_t i = 0; ok && i < ranks->count; i++)
            ok = join_set(table, first_set, ranks->items[i]);
    }
    return ok;
}

void work_free(struct work_table *table)
{
    for (size_t i = 0; i < table->sets.count; i++)
        free(table->sets.items[i].items);
    free(table->sets.items);
    free(table->set_of);
    paged_array_destroy(table->pauses);
    paged_array_destroy(table->usual);
}

static void split_step(const struct work_table *table, const struct rank_model *rank, size_t at,
                       const struct rank_step *step, int64_t ns[WORK_KINDS])
{
    const struct step_pauses *pauses = paged_array_get(table->pauses, rank->steps.first + at);
    const int64_t *parts = step->parts;
    int64_t compute_ns = parts[PART_COMPUTE] + parts[PART_OVERLAP];
    bool shows_kernels = rank->has_kernels && !parts[PART_TRIMMED];

    ns[WORK_KERNELS] = shows_kernels ? MAX(compute_ns - parts[PART_UNRECORDED], 0) : 0;
    ns[WORK_INPUT] = MAX(parts[PART_INPUT] - pauses->in_input_ns, 0);
    ns[WORK_TRANSFERS] = parts[PART_EXPOSED];
    int64_t rest_ns = MAX(parts[PART_WORK] - ns[WORK_KERNELS] - ns[WORK_INPUT], 0);

    ns[WORK_CHECKPOINT] = MIN(pauses->checkpoint_ns, rest_ns);
    ns[WORK_GARBAGE] = MIN(pauses->garbage_ns, rest_ns - ns[WORK_CHECKPOINT]);
    ns[WORK_HOST] = rest_ns - ns[WORK_CHECKPOINT] - ns[WORK_GARBAGE];
    ns[WORK_TOTAL] = ns[WORK_KERNELS] + ns[WORK_HOST] + ns[WORK_INPUT];
}

static int64_t batch_of(const struct rank_step *step)
{
    return step->batch.tokens > 0 ? step->batch.tokens : step->batch.samples;
}

/* Returns the median of the values without the largest, which is what a slow rank's peers have.
 * Of two or three ranks, that is the fastest. */
static int64_t usual_of(int64_t *values, size_t count)
{
    size_t largest = 0;

    if (count == 1)
        return values[0];
    for (size_t i = 1; i < count; i++)
        largest = values[i] > values[largest] ? i : largest;
    if (!values[largest])
        return 0;
    values[largest] = values[count - 1];
    return median_of(values, count - 1);
}

/* `passed` is by sampled rank, for steps_find_own(). */
static struct usual_work compare_step(const struct work_table *table, const struct rank_list *set,
                                      size_t step, size_t *passed)
{
    int64_t times[WORK_COMPARED][MAX_SAMPLED_RANKS], ns[WORK_KINDS];
    int64_t starts[MAX_SAMPLED_RANKS], ends[MAX_SAMPLED_RANKS], batches[MAX_SAMPLED_RANKS];
    size_t sampled = MIN(set->count, MAX_SAMPLED_RANKS), count = 0;
    struct usual_work usual = {0};
    struct rank_step own;

    for (size_t i = 0; i < sampled; i++) {
        const struct rank_model *rank = &table->model->ranks[set->items[i * set->count / sampled]];

        if (!steps_find_own(table->model, rank, step, &passed[i], &own))
            continue;
        split_step(table, rank, passed[i] - 1, &own, ns);
        for (int kind = 0; kind < WORK_COMPARED; kind++)
            times[kind][count] = ns[kind];
        starts[count] = -own.start_ns;
        ends[count] = own.end_ns;
        batches[count++] = batch_of(&own);
        usual.is_known = true;
        usual.is_steady = own.is_steady;
    }
    if (!count)
        return usual;
    for (int kind = 0; kind < WORK_COMPARED; kind++)
        usual.ns[kind] = usual_of(times[kind], count);
    usual.batch = usual_of(batches, count);
    if (!step || step + 1 == table->model->steps->count) {
        usual.start_ns = -usual_of(starts, count);
        usual.end_ns = usual_of(ends, count);
    }
    return usual;
}

void work_compare(struct work_table *table)
{
    size_t steps = table->model->steps->count;

    for (size_t set = 0; set < table->sets.count; set++) {
        size_t passed[MAX_SAMPLED_RANKS] = {0};

        for (size_t step = table->model->first_steady; step < steps; step++) {
            struct usual_work usual = compare_step(table, &table->sets.items[set], step, passed);

            *(struct usual_work *)paged_array_change(table->usual, set * steps + step) = usual;
        }
    }
}

void work_compare_with(struct work_table *table, size_t set, enum work_kind kind,
                       const struct rank_list *ranks)
{
    size_t steps = table->model->steps->count, passed[MAX_SAMPLED_RANKS] = {0};

    for (size_t step = table->model->first_steady; step < steps; step++) {
        struct usual_work theirs = compare_step(table, ranks, step, passed);
        struct usual_work *usual = paged_array_change(table->usual, set * steps + step);

        if (!theirs.is_known)
            continue;
        usual->ns[WORK_TOTAL] += theirs.ns[kind] - usual->ns[kind];
        usual->ns[kind] = theirs.ns[kind];
    }
}

/* Returns how much earlier a rank's trace begins than its peers', or how much later it ends. Nobody
 * waited for the work in that time. */
static int64_t overhang_ns(const struct step_model *model, const struct rank_step *step,
                           const struct usual_work *usual)
{
    int64_t early_ns = usual->start_ns - step->start_ns, late_ns = step->end_ns - usual->end_ns;

    if (model->steps->count == 1)
        return MAX(early_ns + late_ns, 0);
    if (!step->step)
        return MAX(early_ns, 0);
    return step->step + 1 == model->steps->count ? MAX(late_ns, 0) : 0;
}

bool work_read(const struct work_table *table, size_t rank, size_t at, struct work_cell *cell)
{
    const struct step_model *model = table->model;
    struct rank_step step = model_rank_step(model, &model->ranks[rank], at);

    cell->rank = rank;
    cell->at = at;
    if (!model->ranks[rank].active || step.step < model->first_steady)
        return false;
    struct usual_work usual = work_usual(table, table->set_of[rank], step.step);
    int64_t unseen_ns = overhang_ns(model, &step, &usual);

    cell->step = step.step;
    cell->start_ns = step.start_ns;
    cell->batch = batch_of(&step);
    cell->usual_batch = usual.batch;
    cell->is_steady = step.is_steady;
    split_step(table, &model->ranks[rank], at, &step, cell->ns);
    for (int kind = 0; kind < WORK_KINDS; kind++) {
        int64_t over_ns = cell->ns[kind] - (kind < WORK_COMPARED ? usual.ns[kind] : 0);

        cell->over_ns[kind] = over_ns > 0 ? MAX(over_ns - unseen_ns, 0) : over_ns;
    }
    return usual.is_known;
}

bool work_next(const struct work_table *table, struct work_cell *cell)
{
    while (cell->at + 1 < table->model->ranks[cell->rank].steps.count) {
        if (work_read(table, cell->rank, cell->at + 1, cell))
            return true;
    }
    return false;
}
