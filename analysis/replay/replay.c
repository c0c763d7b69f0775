#include "analysis/replay/replay.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/replay/op_costs.h"
#include "analysis/replay/replay_order.h"
#include "analysis/replay/starved_ends.h"
#include "analysis/steps/pipeline_stages.h"
#include "base/median.h"

/* One rank's progress through a replay. Times are simulated. */
struct replay_rank {
    size_t begun;         /* operations */
    size_t points, steps; /* that it has passed, and begun */
    struct step_cut cut;
    double scales[SIDES]; /* the factors by which the change scales the two sides of its work */
    double now_ns;
    double pending_ns; /* when the operations end that compute has overlapped so far */
    double ended_ns;   /* when the last of those ends */
    double step_began_ns;
    double factor, extra_ns;             /* scale and pad its work up to the next operation */
    size_t peer_count, peers[MAX_PEERS]; /* if it is fixed: its peers with as many operations */
};

/* The times of one slot; see replay_order.h. */
struct slot_times {
    double began_ns;
    double ready_ns; /* when this member and all before it in its transfer had begun */
};

struct replay {
    struct step_model *model;
    const struct what_if *change;
    const struct delays *delays;
    bool cuts; /* the change removes delays */
    struct op_costs costs;
    struct paged_array *turns;
    struct replay_rank *ranks;
    struct slot_times *slots;
    size_t slot_count;
    bool knows_starved;
    double unchanged_ns;
    struct map results;     /* by what_if_key(): the bits of what run() returned */
    double steps_ns, steps; /* the sum and count of the ranks' steady steps in this run */
};

static int64_t work_before(const struct step_model *model, size_t rank, size_t operation)
{
    return *(const int64_t *)paged_array_get(model->works,
                                             model->ranks[rank].first_work + operation);
}

/* Makes a fixed rank's work up to its next operation take as long as its median peer's. */
static void follow_peers(const struct replay *replay, size_t rank, struct replay_rank *state)
{
    int64_t works[MAX_PEERS];

    for (size_t i = 0; i < state->peer_count; i++)
        works[i] = work_before(replay->model, state->peers[i], state->begun);
    double usual_ns = (double)median_of(works, state->peer_count);
    double own_ns = (double)work_before(replay->model, rank, state->begun);

    state->factor = own_ns > usual_ns ? usual_ns / own_ns : 1;
    state->extra_ns = fmax(usual_ns - own_ns, 0);
}

/* Resets a rank for a run, and works out how the change scales its work. */
static void start_rank(struct replay *replay, size_t number)
{
    const struct rank_model *rank = &replay->model->ranks[number];
    struct replay_rank *state = &replay->ranks[number];
    int64_t stage_ns = replay->model->stages[rank->stage].work_ns;
    size_t peers[MAX_PEERS], count;

    *state = (struct replay_rank){.factor = 1, .cut = STEP_CUT_NONE, .scales = {1, 1}};
    if (!rank->points.count)
        return;
    state->now_ns = (double)model_point(replay->model, rank, 0).time_ns;
    if (replay->change->even_stages && stage_ns)
        state->scales[SIDE_COMPUTE] = (double)replay->model->stage_work_ns / (double)stage_ns;
    if (stages_count_idle(rank))
        state->scales[SIDE_IDLE] = state->scales[SIDE_COMPUTE];
    else if (replay->change->without_idling)
        state->scales[SIDE_IDLE] = 0;
    if (replay->change->compute_speed > 0)
        state->scales[SIDE_COMPUTE] /= replay->change->compute_speed;
    if (replay->change->stage_speed > 0 && rank->stage == replay->change->stage)
        state->scales[SIDE_COMPUTE] /= replay->change->stage_speed;
    if (!replay->change->fixed || !replay->change->fixed[number] ||
        rank->usual_work_ns == UNKNOWN || !rank->parts[PART_WORK])
        return;
    count = replay->change->even_stages ? 0 : stages_choose_peers(replay->model, number, peers);
    for (size_t i = 0; i < count; i++) {
        if (replay->model->ranks[peers[i]].operations == rank->operations)
            state->peers[state->peer_count++] = peers[i];
    }
    state->factor *= fmin(1, (double)rank->usual_work_ns / (double)rank->parts[PART_WORK]);
    /* Following peers operation by operation needs most of them to have as many operations.
     * Otherwise all of the rank's work shrinks by the one factor. */
    state->peer_count = 2 * state->peer_count > count ? state->peer_count : 0;
    if (state->peer_count)
        follow_peers(replay, number, state);
}

/* Begins an operation, but not before the rank's overlapped operations have ended. One that was
 * queued behind the last of those needs nothing else. */
static void begin(struct replay *replay, struct replay_rank *state, const struct replay_turn *turn)
{
    struct slot_times *own = &replay->slots[turn->slot];

    state->now_ns += state->extra_ns;
    own->began_ns = turn->hidden ? state->ended_ns : MAX(state->now_ns, state->pending_ns);
    for (struct slot_times *slot = own; slot < own + turn->completed; slot++)
        slot->ready_ns = MAX(slot->began_ns, slot[-1].ready_ns);
    state->begun++;
    if (state->peer_count)
        follow_peers(replay, turn->rank, state);
}

/* Ends an operation. One that compute overlapped does not hold the rank up until later. Nor
 * does one that merely filled a gap which the change removes. */
static void end(struct replay *replay, struct replay_rank *state, const struct replay_turn *turn)
{
    double ready_ns =
        MAX(replay->slots[turn->slot].began_ns, replay->slots[turn->awaited].ready_ns);
    double done_ns = ready_ns + op_costs_time_ns(&replay->costs, turn->operation_kind);

    if (turn->is_unawaited)
        return;
    state->ended_ns = done_ns;
    state->pending_ns = MAX(state->pending_ns, done_ns);
    bool loses_gap = replay->change->fast_launches || state->cut.sides[SIDE_IDLE].factor < 0.5;

    if (!turn->hidden && !(turn->is_starved && loses_gap))
        state->now_ns = MAX(state->now_ns, state->pending_ns);
}

/* Works out how the change shortens the work after a point that ends no operation. */
static void cut_work(struct replay *replay, struct replay_rank *state,
                     const struct replay_turn *turn)
{
    const struct what_if *change = replay->change;

    /* Most steps have nothing to cut. */
    if (turn->kind != POINT_STEP_BEGIN && !state->cut.cuts && !state->cut.evens)
        return;
    if (turn->kind == POINT_STEP_BEGIN)
        state->cut = delays_plan_cut(replay->delays, turn->rank, state->steps - 1, state->points,
                                     change->mended, change->even_batches);
    else if (turn->kind == POINT_STEP_END)
        state->cut = STEP_CUT_NONE;
    delays_cut_segment(replay->delays, turn->rank, state->points, &state->cut);
    for (int side = 0; side < SIDES; side++)
        state->now_ns += state->cut.sides[side].extra_ns * state->scales[side];
}

/* Scales the idle time of the rank's next step, so that its waits for launches are gone. */
static void remove_launch_waits(const struct replay *replay, size_t number,
                                struct replay_rank *state)
{
    const struct rank_model *rank = &replay->model->ranks[number];

    if (!rank->has_kernels || replay->change->without_idling)
        return;
    struct rank_step step = model_rank_step(replay->model, rank, state->steps);
    int64_t own_ns = step.parts[PART_INPUT] + step.parts[PART_PAGEABLE] + step.parts[PART_COPY] +
                     step.parts[PART_PAUSED];
    int64_t gaps_ns = step.parts[PART_HOST] + step.parts[PART_LAUNCH_GAP];
    int64_t other_ns = MAX(step.parts[PART_IDLE] - own_ns - gaps_ns, 0), mended_ns = 0;

    if (replay->delays && replay->change->mended)
        mended_ns = delays_sum(delays_in(replay->delays, number, state->steps),
                               replay->change->mended, SIDE_IDLE);
    state->scales[SIDE_IDLE] = fmin((double)(MAX(own_ns - mended_ns, 0) + other_ns) /
                                        (double)MAX(step.parts[PART_IDLE] - mended_ns, 1),
                                    1);
}

static void take_turn(struct replay *replay, const struct replay_turn *turn)
{
    struct replay_rank *state = &replay->ranks[turn->rank];
    const double work_ns[SIDES] = {(double)turn->compute_ns,
                                   (double)(turn->work_ns - turn->compute_ns)};

    for (int side = 0; side < SIDES; side++)
        state->now_ns +=
            work_ns[side] * state->cut.sides[side].factor * state->scales[side] * state->factor;
    if (turn->kind == POINT_BEGIN) {
        begin(replay, state, turn);
    } else if (turn->kind == POINT_END) {
        end(replay, state, turn);
    } else if (turn->kind == POINT_STEP_BEGIN) {
        state->step_began_ns = state->now_ns;
        if (replay->change->fast_launches)
            remove_launch_waits(replay, turn->rank, state);
        state->steps++;
    } else {
        state->now_ns = MAX(state->now_ns, state->pending_ns);
        if (turn->is_steady) {
            replay->steps_ns += state->now_ns - state->step_began_ns;
            replay->steps++;
        }
    }
    if (replay->cuts && turn->kind != POINT_END)
        cut_work(replay, state, turn);
    state->points++;
}

/* Replays the job with a change, and returns its mean steady step. */
static double run(struct replay *replay, const struct what_if *change)
{
    replay->change = change;
    replay->cuts = replay->delays && (change->mended || change->even_batches);
    replay->steps_ns = replay->steps = 0;
    op_costs_apply(&replay->costs, change);
    for (size_t i = 0; i < replay->model->rank_count; i++)
        start_rank(replay, i);
    for (size_t i = 0; i < replay->turns->count; i++)
        take_turn(replay, paged_array_get(replay->turns, i));
    return replay->steps ? replay->steps_ns / replay->steps : 0;
}

void replay_set_delays(struct replay *replay, const struct delays *delays)
{
    replay->delays = delays;
    map_clear(&replay->results);
    if (delays->has_slow_transfers)
        op_costs_find_delayed(&replay->costs, delays);
}

bool replay_find_starved(struct replay *replay)
{
    if (replay->knows_starved || !replay->model->has_launches)
        return true;
    map_clear(&replay->results);
    replay->knows_starved =
        starved_ends_mark(replay->model, &replay->costs, replay->turns, replay->slot_count);
    return replay->knows_starved;
}

double replay_unchanged_ns(const struct replay *replay)
{
    return replay->unchanged_ns;
}

/* Like run(), but only once for each change, since the finders often ask about the same one. */
static double run_once(struct replay *replay, const struct what_if *change, uint64_t key)
{
    struct map_slot *known = map_find(&replay->results, key);
    double ns;

    if (known) {
        memcpy(&ns, &known->number, sizeof(ns));
        return ns;
    }
    ns = run(replay, change);
    if ((known = map_insert(&replay->results, key)))
        memcpy(&known->number, &ns, sizeof(ns));
    return ns;
}

int64_t replay_predict(struct replay *replay, const struct what_if *change)
{
    uint64_t key = what_if_key(change, replay->model, replay->delays ? replay->delays->faults : 0);
    double before_ns = replay->unchanged_ns;

    /* The unchanged replay lacks the gaps that lie under a running transfer. */
    if (change->fast_launches)
        before_ns = fmax(before_ns, (double)replay->model->step_ns);
    double ratio = key && replay->unchanged_ns > 0 ? run_once(replay, change, key) / before_ns : 1;

    return llround(fmin((double)replay->model->step_ns * ratio, (double)EVENT_MAX_NS));
}

struct link_change replay_fix_link(const struct step_model *model, const struct slow_place *place)
{
    return (struct link_change){place->host, place->peer, place->direction,
                                model->report->links.typical_bytes_per_s / place->bytes_per_s};
}

struct replay *replay_create(struct step_model *model)
{
    static const struct what_if none;
    struct replay *replay = calloc(1, sizeof(*replay));

    if (!replay)
        return NULL;
    replay->model = model;
    replay->turns =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct replay_turn), 1);
    replay->ranks = calloc(model->rank_count + 1, sizeof(*replay->ranks));
    if (replay->turns && replay->ranks && op_costs_measure(&replay->costs, model) &&
        replay_order_make(model, replay->turns, &replay->slot_count))
        replay->slots = calloc(replay->slot_count, sizeof(*replay->slots));
    if (!replay->slots) {
        replay_destroy(replay);
        return NULL;
    }
    replay->unchanged_ns = run(replay, &none);
    return replay;
}

void replay_destroy(struct replay *replay)
{
    if (!replay)
        return;
    op_costs_free(&replay->costs);
    paged_array_destroy(replay->turns);
    free(replay->ranks);
    free(replay->slots);
    map_free(&replay->results);
    free(replay);
}
