#include "analysis/replay/delays.h"

#include <math.h>

bool delays_init(struct delays *delays, struct step_model *model, const uint32_t *set_of)
{
    const size_t places = model->active_ranks + 1;

    *delays = (struct delays){.model = model, .set_of = set_of};
    delays->by_step =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct step_delays), places);
    delays->sums =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(double), MAX_PEERS);
    return delays->by_step && delays->sums;
}

void delays_free(struct delays *delays)
{
    paged_array_destroy(delays->by_step);
    paged_array_destroy(delays->sums);
    map_free(&delays->first_sums);
}

int64_t delays_sum(const struct step_delays *step, const bool *mended)
{
    int64_t ns = 0;

    for (size_t slot = 0; slot < DELAY_SLOTS; slot++) {
        if (!mended || mended[step->fault[slot]])
            ns = MIN(ns + step->ns[slot], EVENT_MAX_NS);
    }
    return ns;
}

/* A walk over the segments of one step. */
struct segment_walk {
    const struct step_model *model;
    size_t rank, point; /* at which the next segment begins */
    bool is_done;
    double work_ns; /* of the segment that was passed last */
};

static bool next_segment(struct segment_walk *walk)
{
    const struct rank_model *rank = &walk->model->ranks[walk->rank];

    if (walk->is_done)
        return false;
    walk->work_ns = 0;
    while (++walk->point < rank->points.count) {
        struct rank_point point = model_point(walk->model, rank, walk->point);

        walk->work_ns += (double)point.work_ns;
        if (point.kind == POINT_BEGIN)
            return true;
        if (point.kind == POINT_STEP_END)
            break;
    }
    walk->is_done = true;
    return true;
}

struct step_shape {
    uint64_t key; /* the same for steps that are alike */
    size_t segments;
    double work_ns;
};

static struct step_shape shape_of(const struct delays *delays, size_t rank, size_t point)
{
    struct step_shape shape = {0};

    for (struct segment_walk walk = {delays->model, rank, .point = point}; next_segment(&walk);) {
        shape.segments++;
        shape.work_ns += walk.work_ns;
    }
    shape.key = (uint64_t)delays->set_of[rank] << 32 | shape.segments;
    return shape;
}

static bool add_usual_step(struct delays *delays, size_t rank, size_t point)
{
    struct step_shape shape = shape_of(delays, rank, point);
    struct map_slot *first = map_insert(&delays->first_sums, shape.key);

    if (!first)
        return false;
    if (!first->number) {
        first->number = delays->sums->count + 1;
        delays->sums->count += shape.segments + 1;
    }
    size_t at = first->number - 1;

    *(double *)paged_array_change(delays->sums, at) += 1;
    for (struct segment_walk walk = {delays->model, rank, .point = point}; next_segment(&walk);)
        *(double *)paged_array_change(delays->sums, ++at) += walk.work_ns;
    return true;
}

bool delays_measure(struct delays *delays)
{
    const struct step_model *model = delays->model;

    for (size_t number = 0; number < model->rank_count; number++) {
        const struct rank_model *rank = &model->ranks[number];

        for (size_t at = 0; at < rank->points.count; at++) {
            struct rank_point point = model_point(model, rank, at);

            if (point.kind != POINT_STEP_BEGIN ||
                !model_rank_step(model, rank, point.index).is_steady ||
                delays_sum(delays_in(delays, number, point.index), NULL))
                continue;
            if (!add_usual_step(delays, number, at))
                return false;
        }
    }
    return true;
}

static double next_usual_ns(const struct delays *delays, struct step_cut *cut)
{
    if (!cut->next_sum)
        return cut->flat_ns;
    return *(const double *)paged_array_get(delays->sums, cut->next_sum++) / cut->steps;
}

struct step_cut delays_plan_cut(const struct delays *delays, size_t rank, size_t point,
                                int64_t cut_ns, bool evens)
{
    if (!cut_ns && !evens)
        return (struct step_cut){0};
    struct step_shape shape = shape_of(delays, rank, point);
    const struct map_slot *first = map_find(&delays->first_sums, shape.key);
    double wanted_ns = fmin((double)cut_ns, shape.work_ns), excess_ns = 0;
    struct step_cut cut = {.flat_ns = (shape.work_ns - wanted_ns) / (double)shape.segments};

    if (first) {
        cut.next_sum = first->number;
        cut.steps = fmax(*(const double *)paged_array_get(delays->sums, first->number - 1), 1);
        cut.evens = evens;
    }
    if (cut.evens || wanted_ns <= 0)
        return cut;
    struct step_cut ahead = cut;

    for (struct segment_walk walk = {delays->model, rank, .point = point}; next_segment(&walk);)
        excess_ns += fmax(walk.work_ns - next_usual_ns(delays, &ahead), 0);
    cut.of_excess = wanted_ns < excess_ns ? wanted_ns / excess_ns : 1;
    if (wanted_ns > excess_ns)
        cut.of_rest = (wanted_ns - excess_ns) / (shape.work_ns - excess_ns);
    return cut;
}

struct segment_change delays_cut_segment(const struct delays *delays, size_t rank, size_t point,
                                         struct step_cut *cut)
{
    struct segment_walk walk = {delays->model, rank, .point = point};

    if (!cut->evens && !cut->of_excess)
        return (struct segment_change){1, 0};
    next_segment(&walk);
    double usual_ns = next_usual_ns(delays, cut), excess_ns = fmax(walk.work_ns - usual_ns, 0);
    double left_ns =
        walk.work_ns - excess_ns * cut->of_excess - (walk.work_ns - excess_ns) * cut->of_rest;

    if (cut->evens)
        left_ns = usual_ns;
    if (walk.work_ns <= 0)
        return (struct segment_change){1, left_ns};
    return (struct segment_change){left_ns / walk.work_ns, 0};
}
