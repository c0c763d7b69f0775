#include "analysis/replay/delays.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/replay/queue_watch.h"
#include "base/hash.h"

/* An operation this close to the border of two steps falls in either, which shifts the segments. */
#define BORDER_NS 2000

struct segment_sum {
    double ns[SIDES];
    bool is_loose; /* in some step, collectives were queued at its end, so the place says little */
};

static struct segment_sum sum_at(const struct delays *delays, size_t index)
{
    return *(const struct segment_sum *)paged_array_get(delays->sums, index);
}

static struct segment_sum *change_sum(struct delays *delays, size_t index)
{
    return paged_array_change(delays->sums, index);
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
    map_free(&delays->first_profiles);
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

static size_t count_delays(const struct step_delays *step)
{
    size_t count = 0;

    for (size_t slot = 0; slot < DELAY_SLOTS; slot++)
        count += step->ns[slot] > 0;
    return count;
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
    size_t at_border = 0; /* the operations that begin before any compute */

    for (struct segment_walk walk = {delays->model, rank, .point = point}; next_segment(&walk);) {
        shape.segments++;
        for (int side = 0; side < SIDES; side++)
            shape.ns[side] += walk.ns[side];
        at_border += shape.ns[SIDE_COMPUTE] < BORDER_NS;
    }
    uint64_t parts[] = {delays->set_of[rank], shape.segments, at_border};

    shape.key = hash_bytes(parts, sizeof(parts));
    return shape;
}

/* Returns where the sums of a map's entry begin, and makes room for them if it is new. */
static size_t sums_of(struct delays *delays, struct map_slot *first, const struct step_shape *shape)
{
    if (!first->number) {
        first->number = delays->sums->count + 1;
        delays->sums->count += shape->segments + 1;
    }
    return first->number - 1;
}

static bool add_usual_step(struct delays *delays, size_t rank, size_t point)
{
    struct step_shape shape = shape_of(delays, rank, point);
    struct map_slot *first = map_insert(&delays->first_sums, shape.key);

    if (!first)
        return false;
    size_t at = sums_of(delays, first, &shape);
    struct queue_watch watch = {0};
    struct segment_walk walk = {delays->model, rank, point, .watch = &watch};

    size_t settled = at; /* no queue has moved the ends of the segments up to this one */

    change_sum(delays, at)->ns[0]++;
    while (next_segment(&walk)) {
        struct segment_sum *sum = change_sum(delays, ++at);

        for (int side = 0; side < SIDES; side++)
            sum->ns[side] += walk.ns[side];
        /* A queued collective has also changed places with those of other groups. */
        while (walk.ends_queued && settled < at)
            change_sum(delays, ++settled)->is_loose = true;
        if (watch.open <= 1)
            settled = at;
    }
    return true;
}

/* Segments with loose ends between them, which are compared and changed as one. */
struct stretch {
    size_t segments;
    double ns[SIDES], usual_ns[SIDES];
    double excess_ns[SIDES]; /* the part that the cut may remove */
};

/* Leaves the part of a stretch's excess that belongs to the mended faults. */
static void keep_mended_excess(const struct delays *delays, struct step_cut *cut,
                               struct stretch *stretch)
{
    double *excess_ns = stretch->excess_ns;
    struct {
        double ns;
        bool is_unknown;
    } mended[SIDES] = {0}, kept[SIDES] = {0};

    for (struct placed_delay *each = cut->placed; each < cut->placed + cut->placed_count; each++) {
        if (!each->next_sum) {
            (each->is_mended ? mended : kept)[each->side].is_unknown = true;
            continue;
        }
        struct segment_sum sum = sum_at(delays, each->next_sum++);

        for (int side = 0; side < SIDES; side++)
            (each->is_mended ? mended : kept)[side].ns += sum.ns[side] * each->weight;
    }
    for (int side = 0; side < SIDES; side++) {
        if (mended[side].is_unknown)
            excess_ns[side] = fmax(excess_ns[side] - kept[side].ns, 0);
        else if (kept[side].is_unknown)
            excess_ns[side] = fmin(excess_ns[side], mended[side].ns);
        else if (kept[side].ns > 0)
            excess_ns[side] *= mended[side].ns / (mended[side].ns + kept[side].ns);
    }
}

/* Passes the next stretch, and finds how much longer than usual it is. Work that has only moved
 * there from the stretches before it does not count. Returns false after the last. */
static bool next_stretch(const struct delays *delays, struct step_cut *cut,
                         struct segment_walk *walk, struct stretch *stretch)
{
    *stretch = (struct stretch){0};
    for (bool is_loose = true; is_loose && next_segment(walk); stretch->segments++) {
        struct segment_sum sum = {0};

        if (cut->next_sum)
            sum = sum_at(delays, cut->next_sum++);
        for (int side = 0; side < SIDES; side++) {
            stretch->ns[side] += walk->ns[side];
            stretch->usual_ns[side] +=
                cut->next_sum ? sum.ns[side] / cut->steps : cut->sides[side].flat_ns;
        }
        is_loose = sum.is_loose;
    }
    for (int side = 0; side < SIDES; side++) {
        struct side_cut *own = &cut->sides[side];
        double over_ns = stretch->ns[side] - stretch->usual_ns[side] - own->behind_ns;

        own->behind_ns = cut->next_sum ? fmax(-over_ns, 0) : 0;
        stretch->excess_ns[side] = fmax(over_ns, 0);
    }
    if (cut->placed_count)
        keep_mended_excess(delays, cut, stretch);
    return stretch->segments;
}

/* Makes a cut compare its segments with those of the usual steps, if any are like this one. */
static void find_usual(const struct delays *delays, const struct step_shape *shape,
                       struct step_cut *cut)
{
    const struct map_slot *first = map_find(&delays->first_sums, shape->key);

    if (!first)
        return;
    cut->next_sum = first->number;
    cut->steps = fmax(sum_at(delays, first->number - 1).ns[0], 1);
}

/* The cut must be at its first segment, whose index tells the kinds of step apart. */
static uint64_t profile_key(const struct step_cut *cut, uint32_t fault)
{
    return (uint64_t)cut->next_sum << 32 | fault;
}

/* Adds a step that has a single delay to the profile of that delay's fault. */
static bool add_to_profile(struct delays *delays, size_t rank, size_t point,
                           struct step_delays step)
{
    struct step_shape shape = shape_of(delays, rank, point);
    struct step_cut cut = STEP_CUT_NONE;
    struct segment_walk walk = {delays->model, rank, .point = point};
    struct stretch stretch;
    size_t slot = 0;

    find_usual(delays, &shape, &cut);
    if (!cut.next_sum)
        return true;
    while (step.ns[slot] <= 0)
        slot++;
    struct map_slot *first =
        map_insert(&delays->first_profiles, profile_key(&cut, step.fault[slot]));

    if (!first)
        return false;
    size_t at = sums_of(delays, first, &shape);

    change_sum(delays, at)->ns[0] += (double)step.ns[slot];
    while (next_stretch(delays, &cut, &walk, &stretch)) {
        struct segment_sum *sum = change_sum(delays, ++at);

        for (int side = 0; side < SIDES; side++)
            sum->ns[side] += stretch.excess_ns[side];
    }
    return true;
}

/* Measures the steady steps that have so many delays, which is 0 or 1. */
static bool measure_steps(struct delays *delays, size_t count)
{
    const struct step_model *model = delays->model;
    bool ok = true;

    for (size_t number = 0; number < model->rank_count; number++) {
        const struct rank_model *rank = &model->ranks[number];

        for (size_t at = 0; ok && at < rank->points.count; at++) {
            struct rank_point point = model_point(model, rank, at);

            if (point.kind != POINT_STEP_BEGIN)
                continue;
            struct step_delays step = *delays_in(delays, number, point.index);

            for (size_t slot = 0; slot < DELAY_SLOTS; slot++)
                delays->faults = MAX(delays->faults, (size_t)step.fault[slot] + 1);
            delays->is_delayed[number] |= count_delays(&step) > 0;
            delays->has_several |= count_delays(&step) > 1;
            if (count_delays(&step) != count ||
                !model_rank_step(model, rank, point.index).is_steady)
                continue;
            ok = count ? add_to_profile(delays, number, at, step)
                       : add_usual_step(delays, number, at);
        }
    }
    return ok;
}

bool delays_measure(struct delays *delays)
{
    return measure_steps(delays, 0) && (!delays->has_several || measure_steps(delays, 1));
}

/* Looks up where each of a step's delays lies, unless the cut removes them all. */
static void place_delays(const struct delays *delays, struct step_delays step, const bool *mended,
                         struct step_cut *cut)
{
    bool keeps_any = false;

    for (size_t slot = 0; slot < DELAY_SLOTS; slot++)
        keeps_any |= step.ns[slot] > 0 && !mended[step.fault[slot]];
    for (size_t slot = 0; keeps_any && slot < DELAY_SLOTS; slot++) {
        if (step.ns[slot] <= 0)
            continue;
        const struct map_slot *first =
            map_find(&delays->first_profiles, profile_key(cut, step.fault[slot]));
        struct placed_delay *placed = &cut->placed[cut->placed_count++];

        *placed =
            (struct placed_delay){.side = step.side[slot], .is_mended = mended[step.fault[slot]]};
        if (first) {
            placed->next_sum = first->number;
            placed->weight =
                (double)step.ns[slot] / fmax(sum_at(delays, first->number - 1).ns[0], 1);
        }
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
    double wanted_ns[SIDES] = {0}, excess_ns[SIDES] = {0};
    struct step_cut cut = STEP_CUT_NONE;

    for (int side = 0; mended && delays->is_delayed[rank] && side < SIDES; side++)
        wanted_ns[side] = (double)delays_sum(delays_in(delays, rank, step), mended, side);
    cut.cuts = mended && wanted_ns[SIDE_COMPUTE] + wanted_ns[SIDE_IDLE] > 0;
    if (!cut.cuts && !evens)
        return cut;
    struct step_shape shape = shape_of(delays, rank, point);

    for (int side = 0; side < SIDES; side++)
        cut.sides[side].flat_ns =
            fmax(shape.ns[side] - wanted_ns[side], 0) / (double)shape.segments;
    find_usual(delays, &shape, &cut);
    cut.evens = evens && cut.next_sum;
    if (cut.evens || !cut.cuts)
        return cut;
    place_delays(delays, *delays_in(delays, rank, step), mended, &cut);
    struct step_cut ahead = cut;
    struct segment_walk walk = {delays->model, rank, .point = point};

    for (struct stretch stretch; next_stretch(delays, &ahead, &walk, &stretch);) {
        for (int side = 0; side < SIDES; side++)
            excess_ns[side] += stretch.excess_ns[side];
    }
    divide_cut(&cut, &shape, wanted_ns, excess_ns);
    return cut;
}

void delays_cut_segment(const struct delays *delays, size_t rank, size_t point,
                        struct step_cut *cut)
{
    struct segment_walk walk = {delays->model, rank, .point = point};
    struct stretch stretch;

    if (!cut->evens && !cut->cuts)
        return;
    if (cut->segments_left) {
        cut->segments_left--;
        cut->sides[SIDE_COMPUTE].extra_ns = cut->sides[SIDE_IDLE].extra_ns = 0;
        return;
    }
    if (!next_stretch(delays, cut, &walk, &stretch))
        return;
    cut->segments_left = stretch.segments - 1;
    for (int side = 0; side < SIDES; side++) {
        struct side_cut *own = &cut->sides[side];
        double share = stretch.excess_ns[side] / fmax(stretch.ns[side], 1);

        if (cut->evens) {
            own->factor = stretch.usual_ns[side] / fmax(stretch.ns[side], 1);
            own->extra_ns = stretch.ns[side] > 0 ? 0 : stretch.usual_ns[side];
        } else {
            own->factor = 1 - share * own->of_excess - (1 - share) * own->of_rest;
        }
    }
}
