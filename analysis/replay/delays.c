#include "analysis/replay/delays.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/replay/queue_watch.h"

struct segment_sum {
    double ns[SIDES];
    bool is_loose; /* in some step, it ends where a queued collective begins, which says little */
};

static struct segment_sum sum_at(const struct delays *delays, size_t index)
{
    return *(const struct segment_sum *)paged_array_get(delays->sums, index);
}

bool delays_init(struct delays *delays, struct step_model *model, const uint32_t *set_of)
{
    const size_t places = model->active_ranks + 1;

    *delays = (struct delays){.model = model, .set_of = set_of};
    delays->by_step =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct step_delays), places);
    delays->sums = paged_array_create(&model->pager, MODEL_SMALL_PERCENT,
                                      sizeof(struct segment_sum), MAX_PEERS);
    delays->is_delayed = calloc(model->rank_count + 1, sizeof(*delays->is_delayed));
    return delays->is_delayed && delays->by_step && delays->sums;
}

void delays_free(struct delays *delays)
{
    paged_array_destroy(delays->by_step);
    paged_array_destroy(delays->sums);
    free(delays->is_delayed);
    map_free(&delays->first_sums);
}

int64_t delays_sum(const struct step_delays *step, const bool *mended, enum work_side side)
{
    int64_t ns = 0;

    for (size_t slot = 0; slot < DELAY_SLOTS; slot++) {
        if (mended[step->fault[slot]] && step->side[slot] == side)
            ns = MIN(ns + step->ns[slot], EVENT_MAX_NS);
    }
    return ns;
}

static bool is_delayed(const struct step_delays *step)
{
    for (size_t slot = 0; slot < DELAY_SLOTS; slot++) {
        if (step->ns[slot])
            return true;
    }
    return false;
}

/* A walk over the segments of one step. */
struct segment_walk {
    const struct step_model *model;
    size_t rank, point; /* at which the next segment begins */
    bool is_done;
    double ns[SIDES];          /* of the segment that was passed last */
    struct queue_watch *watch; /* or NULL; sets ends_queued */
    bool ends_queued;
};

static bool next_segment(struct segment_walk *walk)
{
    const struct rank_model *rank = &walk->model->ranks[walk->rank];

    if (walk->is_done)
        return false;
    walk->ns[SIDE_COMPUTE] = walk->ns[SIDE_IDLE] = 0;
    while (++walk->point < rank->points.count) {
        struct rank_point point = queue_watch_point(walk->model, rank, walk->point);

        walk->ns[SIDE_COMPUTE] += (double)point.compute_ns;
        walk->ns[SIDE_IDLE] += (double)(point.work_ns - point.compute_ns);
        walk->ends_queued = walk->watch && queue_watch_pass(walk->watch, walk->model, &point);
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
    double ns[SIDES];
};

static struct step_shape shape_of(const struct delays *delays, size_t rank, size_t point)
{
    struct step_shape shape = {0};

    for (struct segment_walk walk = {delays->model, rank, .point = point}; next_segment(&walk);) {
        shape.segments++;
        for (int side = 0; side < SIDES; side++)
            shape.ns[side] += walk.ns[side];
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

    struct queue_watch watch = {0};
    struct segment_walk walk = {delays->model, rank, point, .watch = &watch};

    ((struct segment_sum *)paged_array_change(delays->sums, at))->ns[0]++;
    while (next_segment(&walk)) {
        struct segment_sum *sum = paged_array_change(delays->sums, ++at);

        for (int side = 0; side < SIDES; side++)
            sum->ns[side] += walk.ns[side];
        sum->is_loose |= walk.ends_queued;
    }
    return true;
}

bool delays_measure(struct delays *delays)
{
    const struct step_model *model = delays->model;

    for (size_t number = 0; number < model->rank_count; number++) {
        const struct rank_model *rank = &model->ranks[number];

        for (size_t at = 0; at < rank->points.count; at++) {
            struct rank_point point = model_point(model, rank, at);

            if (point.kind != POINT_STEP_BEGIN)
                continue;
            if (is_delayed(delays_in(delays, number, point.index)))
                delays->is_delayed[number] = true;
            else if (model_rank_step(model, rank, point.index).is_steady &&
                     !add_usual_step(delays, number, at))
                return false;
        }
    }
    return true;
}

/* Finds how much longer than usual the walk's segment is. Work that has only moved there from the
 * segments before it does not count. */
static void find_excess(const struct delays *delays, struct step_cut *cut,
                        const struct segment_walk *walk, double excess_ns[SIDES])
{
    for (int side = 0; side < SIDES; side++) {
        struct side_cut *own = &cut->sides[side];
        double over_ns = walk->ns[side] - own->flat_ns;

        if (cut->next_sum)
            over_ns = walk->ns[side] - sum_at(delays, cut->next_sum).ns[side] / cut->steps -
                      own->behind_ns;
        own->behind_ns = fmax(-over_ns, 0);
        excess_ns[side] = fmax(over_ns, 0);
    }
    cut->next_sum += cut->next_sum > 0;
}

/* Gives the next segment its usual length. Segments with loose ends between them change alike. */
static void even_out(const struct delays *delays, struct segment_walk *walk, struct step_cut *cut)
{
    double work_ns[SIDES] = {0}, usual_ns[SIDES] = {0};
    bool is_new = !cut->evened;

    for (bool is_loose = is_new; is_loose && next_segment(walk); cut->evened++) {
        struct segment_sum sum = sum_at(delays, cut->next_sum++);

        for (int side = 0; side < SIDES; side++) {
            work_ns[side] += walk->ns[side];
            usual_ns[side] += sum.ns[side] / cut->steps;
        }
        is_loose = sum.is_loose;
    }
    cut->evened--;
    for (int side = 0; side < SIDES; side++) {
        if (is_new)
            cut->sides[side].factor = usual_ns[side] / fmax(work_ns[side], 1);
        cut->sides[side].extra_ns = work_ns[side] > 0 ? 0 : usual_ns[side];
    }
}

/* Sets the shares to remove. What a side has no excess for is taken from the other side's, and
 * failing that, evenly from all its segments. */
static void divide_cut(struct step_cut *cut, const struct step_shape *shape,
                       double wanted_ns[SIDES], const double excess_ns[SIDES])
{
    for (int side = 0; side < SIDES; side++) {
        double moved_ns =
            fmax(fmin(wanted_ns[side] - excess_ns[side], excess_ns[!side] - wanted_ns[!side]), 0);

        wanted_ns[side] -= moved_ns;
        wanted_ns[!side] += moved_ns;
    }
    for (int side = 0; side < SIDES; side++) {
        double left_ns = fmax(wanted_ns[side] - excess_ns[side], 0);

        cut->sides[side].of_excess = fmin(wanted_ns[side] / fmax(excess_ns[side], 1), 1);
        cut->sides[side].of_rest = fmin(left_ns / fmax(shape->ns[side] - excess_ns[side], 1), 1);
    }
}

struct step_cut delays_plan_cut(const struct delays *delays, size_t rank, size_t step, size_t point,
                                const bool *mended, bool evens)
{
    const struct step_model *model = delays->model;
    double wanted_ns[SIDES] = {0}, excess_ns[SIDES] = {0}, each_ns[SIDES];
    struct step_cut cut = STEP_CUT_NONE;

    for (int side = 0; mended && delays->is_delayed[rank] && side < SIDES; side++)
        wanted_ns[side] = (double)delays_sum(delays_in(delays, rank, step), mended, side);
    cut.cuts = wanted_ns[SIDE_COMPUTE] + wanted_ns[SIDE_IDLE] > 0;
    if (!cut.cuts && !evens)
        return cut;
    struct step_shape shape = shape_of(delays, rank, point);
    const struct map_slot *first = map_find(&delays->first_sums, shape.key);

    for (int side = 0; side < SIDES; side++)
        cut.sides[side].flat_ns =
            fmax(shape.ns[side] - wanted_ns[side], 0) / (double)shape.segments;
    if (first) {
        cut.next_sum = first->number;
        cut.steps = fmax(sum_at(delays, first->number - 1).ns[0], 1);
        cut.evens = evens;
    }
    if (cut.evens || !cut.cuts)
        return cut;
    struct step_cut ahead = cut;

    for (struct segment_walk walk = {model, rank, .point = point}; next_segment(&walk);) {
        find_excess(delays, &ahead, &walk, each_ns);
        for (int side = 0; side < SIDES; side++)
            excess_ns[side] += each_ns[side];
    }
    divide_cut(&cut, &shape, wanted_ns, excess_ns);
    return cut;
}

void delays_cut_segment(const struct delays *delays, size_t rank, size_t point,
                        struct step_cut *cut)
{
    struct segment_walk walk = {delays->model, rank, .point = point};
    double excess_ns[SIDES];

    if (cut->evens)
        even_out(delays, &walk, cut);
    if (cut->evens || !cut->cuts)
        return;
    next_segment(&walk);
    find_excess(delays, cut, &walk, excess_ns);
    for (int side = 0; side < SIDES; side++) {
        struct side_cut *own = &cut->sides[side];
        double share = excess_ns[side] / fmax(walk.ns[side], 1);

        own->factor = 1 - share * own->of_excess - (1 - share) * own->of_rest;
    }
}
