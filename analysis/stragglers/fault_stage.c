/* Finds a pipeline stage that may be slow rather than heavy. Its ranks have no peers that are
 * faster, so it is compared with another stage, kernel by kernel. More layers show as more kernels,
 * and a larger layer as a few longer ones. A slow GPU runs as many, and each takes longer. */
#include <math.h>
#include <stdlib.h>

#include "analysis/steps/pipeline_stages.h"
#include "analysis/stragglers/faults.h"

/* A stage must work this many times as long as the other. */
#define MIN_FACTOR 1.05

/* The most of its extra time that may be due to more kernels, or to some more than to others. */
#define UNEVEN_SHARE 0.15

/* One rank of each of the two stages. */
enum {
    SLOW,
    USUAL,
    COMPARED
};

struct kernel_times {
    size_t ranks[COMPARED];
    struct map by_name[COMPARED];
    double total_ns[COMPARED];
};

/* Returns the median of the stages other than the heaviest. */
static int usual_stage(const struct step_model *model, int heaviest)
{
    int usual = heaviest;

    for (int stage = 0; stage < model->stage_count; stage++) {
        int64_t work_ns = model->stages[stage].work_ns;
        int lighter = 0;

        for (int other = 0; other < model->stage_count; other++)
            lighter += model->stages[other].work_ns < work_ns;
        if (stage != heaviest && 2 * lighter < model->stage_count &&
            (usual == heaviest || work_ns > model->stages[usual].work_ns))
            usual = stage;
    }
    return usual;
}

/* Returns the rank whose compute is closest to its stage's. */
static size_t typical_rank(const struct step_model *model, const struct pipeline_stage *stage)
{
    int64_t least_ns = INT64_MAX;
    size_t typical = 0;

    for (const int *rank = stage->ranks.items; rank < ARRAY_END(stage->ranks); rank++) {
        const int64_t *parts = model->ranks[*rank].parts;
        int64_t off_ns = llabs(parts[PART_COMPUTE] + parts[PART_OVERLAP] - stage->work_ns);

        if (off_ns < least_ns) {
            least_ns = off_ns;
            typical = (size_t)*rank;
        }
    }
    return typical;
}

/* Whether one fault could slow all these ranks, and not the other one: they are one rank, or on one
 * host that it is not on. */
static bool can_share_fault(const struct step_model *model, const struct rank_list *ranks,
                            size_t other)
{
    const struct rank *all = model->report->trace.ranks.items;
    int host = all[ranks->items[0]].host;

    for (size_t i = 1; i < ranks->count; i++) {
        if (host < 0 || all[ranks->items[i]].host != host || all[other].host == host)
            return false;
    }
    return true;
}

static double kernels_per_step(const struct step_model *model, const struct rank_model *rank)
{
    double kernels = 0;

    for (size_t at = 0; at < rank->steps.count; at++) {
        struct rank_step step = model_rank_step(model, rank, at);

        kernels += step.is_steady ? step.work.kernels : 0;
    }
    return kernels / (double)MAX(rank->steady_steps, 1);
}

static bool add_time(struct kernel_times *times, int side, struct place place, int64_t ns)
{
    if (place.work != WORK_KERNELS || place.type != PLACE_OPERATION || ns <= 0)
        return true;
    struct map_slot *slot = map_insert(&times->by_name[side], place.name);

    if (slot)
        slot->number += (uint64_t)ns;
    times->total_ns[side] += (double)ns;
    return slot;
}

static bool take_time(void *context, const struct place_time *time)
{
    struct kernel_times *times = context;

    for (int side = 0; side < COMPARED; side++) {
        if (time->rank == times->ranks[side])
            return add_time(times, side, time->place, time->ns);
    }
    return true;
}

static int sum_kernels(struct faults *faults, struct kernel_times *times, struct error *err)
{
    const struct rank_sums *brief = &faults->places.brief;

    for (int side = 0; side < COMPARED; side++) {
        MAP_EACH (slot, rank_sums_keys(brief, times->ranks[side])) {
            if (!add_time(times, side, places_of_key(slot->key),
                          rank_sums_get(brief, times->ranks[side], slot->key)))
                return error_no_memory(err);
        }
    }
    return places_visit(&faults->places, faults->work.model, take_time, times, err);
}

/* Whether the slow rank's extra time is spread over the kernels as the other rank's time is. */
static bool is_slower_in_all(const struct kernel_times *times)
{
    double factor = times->total_ns[SLOW] / fmax(times->total_ns[USUAL], 1), beyond_ns = 0;

    MAP_EACH (slot, &times->by_name[SLOW]) {
        const struct map_slot *usual = map_find(&times->by_name[USUAL], slot->key);

        beyond_ns += fmax((double)slot->number - (usual ? factor * (double)usual->number : 0), 0);
    }
    return beyond_ns < UNEVEN_SHARE * (times->total_ns[SLOW] - times->total_ns[USUAL]);
}

int fault_stage_find(struct faults *faults, struct error *err)
{
    const struct step_model *model = faults->work.model;
    int heaviest = stages_heaviest(model), usual = usual_stage(model, heaviest);
    const struct pipeline_stage *slow = &model->stages[heaviest], *other = &model->stages[usual];
    double factor = (double)slow->work_ns / (double)MAX(other->work_ns, 1);

    if (!other->work_ns || factor < MIN_FACTOR)
        return 0;
    struct kernel_times times = {.ranks = {typical_rank(model, slow), typical_rank(model, other)}};
    double kernels = kernels_per_step(model, &model->ranks[times.ranks[SLOW]]);
    double usual_kernels = kernels_per_step(model, &model->ranks[times.ranks[USUAL]]);

    if (!kernels || kernels - usual_kernels > UNEVEN_SHARE * (factor - 1) * usual_kernels ||
        !can_share_fault(model, &slow->ranks, times.ranks[USUAL]))
        return 0;
    int rc = sum_kernels(faults, &times, err);

    if (rc == 0 && is_slower_in_all(&times))
        faults->slow_stage = (struct slow_stage){usual, factor};
    map_free(&times.by_name[SLOW]);
    map_free(&times.by_name[USUAL]);
    return rc;
}
