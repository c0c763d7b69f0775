#include "analysis/diagnose/replay.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/diagnose/op_costs.h"
#include "analysis/diagnose/replay_order.h"
#include "base/median.h"

struct runner {
    size_t begun;
    double now_ns;
    double pending_ns; /* when the operations are done that compute has hidden so far */
    double step_began_ns;
    double factor, extra_ns;             /* for its work up to the next operation */
    size_t peer_count, peers[MAX_PEERS]; /* of a mended rank: those with the same operations */
};

struct seat_times {
    double began_ns;
    double ready_ns; /* when it and those before it in its joint had begun */
};

struct replay {
    const struct model *model;
    const struct change *change;
    struct op_costs kinds;
    struct paged_array *turns;
    struct runner *runners;
    struct seat_times *seats;
    int64_t *stage_work_ns;
    double unchanged_ns, steps_ns, steps;
};

static int64_t work_before(const struct model *model, size_t rank, size_t operation)
{
    return *(const int64_t *)paged_array_get(model->works,
                                             model->ranks[rank].first_work + operation);
}

/* A mended rank takes as long as its peers from each operation to the next. */
static void follow_peers(const struct replay *replay, size_t rank, struct runner *runner)
{
    int64_t works[MAX_PEERS];

    if (!runner->peer_count)
        return;
    for (size_t i = 0; i < runner->peer_count; i++)
        works[i] = work_before(replay->model, runner->peers[i], runner->begun);
    double usual_ns = (double)median_of(works, runner->peer_count);
    double own_ns = (double)work_before(replay->model, rank, runner->begun);

    runner->factor = own_ns > usual_ns ? usual_ns / own_ns : 1;
    runner->extra_ns = fmax(usual_ns - own_ns, 0);
}

static void start_runner(struct replay *replay, size_t number)
{
    const struct rank_model *rank = &replay->model->ranks[number];
    struct runner *runner = &replay->runners[number];
    size_t peers[MAX_PEERS], count;

    *runner = (struct runner){.factor = 1};
    if (!rank->points.count)
        return;
    runner->now_ns = (double)model_point(replay->model, rank, 0).time_ns;
    if (replay->change->even_stages && replay->stage_work_ns[rank->stage])
        runner->factor =
            (double)replay_stage_work(replay, -1) / (double)replay->stage_work_ns[rank->stage];
    if (!replay->change->mended || !replay->change->mended[number] ||
        rank->usual_work_ns == UNKNOWN || !rank->parts[PART_WORK])
        return;
    count = replay->change->even_stages ? 0 : stages_choose_peers(replay->model, number, peers);
    for (size_t i = 0; i < count; i++) {
        if (replay->model->ranks[peers[i]].operations == rank->operations)
            runner->peers[runner->peer_count++] = peers[i];
    }
    runner->factor *= fmin(1, (double)rank->usual_work_ns / (double)rank->parts[PART_WORK]);
    /* Unless those few are most of its peers, all its work shrinks alike. */
    runner->peer_count = 2 * runner->peer_count > count ? runner->peer_count : 0;
    follow_peers(replay, number, runner);
}

static void begin(struct replay *replay, struct runner *runner, const struct turn *turn)
{
    struct seat_times *own = &replay->seats[turn->seat];

    runner->now_ns += runner->extra_ns;
    own->began_ns = MAX(runner->now_ns, runner->pending_ns);
    for (struct seat_times *seat = own; seat < own + turn->completed; seat++)
        seat->ready_ns = MAX(seat->began_ns, seat[-1].ready_ns);
    runner->begun++;
    follow_peers(replay, turn->rank, runner);
}

static void end(struct replay *replay, struct runner *runner, const struct turn *turn)
{
    double ready_ns =
        MAX(replay->seats[turn->seat].began_ns, replay->seats[turn->awaited].ready_ns);
    double done_ns = ready_ns + op_costs_time_ns(&replay->kinds, turn->operation_kind);

    runner->pending_ns = MAX(runner->pending_ns, done_ns);
    if (!turn->hidden)
        runner->now_ns = MAX(runner->now_ns, runner->pending_ns);
}

static void take_turn(struct replay *replay, const struct turn *turn, double compute_saved)
{
    struct runner *runner = &replay->runners[turn->rank];

    runner->now_ns +=
        ((double)turn->work_ns - (double)turn->compute_ns * compute_saved) * runner->factor;
    if (turn->kind == POINT_BEGIN) {
        begin(replay, runner, turn);
    } else if (turn->kind == POINT_END) {
        end(replay, runner, turn);
    } else if (turn->kind == POINT_STEP_BEGIN) {
        runner->step_began_ns = runner->now_ns;
    } else {
        runner->now_ns = MAX(runner->now_ns, runner->pending_ns);
        if (turn->is_steady) {
            replay->steps_ns += runner->now_ns - runner->step_began_ns;
            replay->steps++;
        }
    }
}

/* Returns the mean of the steady steps. */
static double run(struct replay *replay, const struct change *change)
{
    double compute_saved = change->compute_speed > 0 ? 1 - 1 / change->compute_speed : 0;

    replay->change = change;
    replay->steps_ns = replay->steps = 0;
    op_costs_apply(&replay->kinds, change);
    for (size_t i = 0; i < replay->model->rank_count; i++)
        start_runner(replay, i);
    for (size_t i = 0; i < replay->turns->count; i++)
        take_turn(replay, paged_array_get(replay->turns, i), compute_saved);
    return replay->steps ? replay->steps_ns / replay->steps : 0;
}

double replay_unchanged_ns(const struct replay *replay)
{
    return replay->unchanged_ns;
}

static bool changes_anything(const struct model *model, const struct change *change)
{
    bool any = change->even_stages || change->compute_speed > 0 || change->free || change->ranks;

    for (size_t i = 0; i < CHANGE_MAX_LINKS; i++)
        any |= change->links[i].speed > 0;
    return any || (change->mended && memchr(change->mended, true, model->rank_count));
}

int64_t replay_predict(struct replay *replay, const struct change *change)
{
    double ratio = replay->unchanged_ns > 0 && changes_anything(replay->model, change)
                       ? run(replay, change) / replay->unchanged_ns
                       : 1;

    return llround(fmin((double)replay->model->step_ns * ratio, (double)EVENT_MAX_NS));
}

struct link_change replay_mend_place(const struct model *model, const struct slow_place *place)
{
    return (struct link_change){place->host, place->peer, place->direction,
                                model->report->links.typical_bytes_per_s / place->bytes_per_s};
}

int64_t replay_stage_work(const struct replay *replay, int stage)
{
    return replay->stage_work_ns[stage < 0 ? replay->model->stage_count : stage];
}

static bool measure_stages(struct replay *replay)
{
    const struct model *model = replay->model;
    int64_t *works = calloc(model->rank_count + 1, sizeof(*works));

    if (!works)
        return false;
    for (int stage = 0; stage < model->stage_count; stage++) {
        struct extent ranks = stages_extent(model, stage);

        for (size_t i = 0; i < ranks.count; i++)
            works[i] = model->ranks[model->by_stage.items[ranks.first + i].rank].parts[PART_WORK];
        replay->stage_work_ns[stage] = median_of(works, ranks.count);
        replay->stage_work_ns[model->stage_count] +=
            replay->stage_work_ns[stage] / model->stage_count;
    }
    free(works);
    return true;
}

struct replay *replay_create(struct model *model)
{
    static const struct change none;
    struct replay *replay = calloc(1, sizeof(*replay));
    size_t seat_count = 0;

    if (!replay)
        return NULL;
    replay->model = model;
    replay->turns = paged_array_create(&model->pager, PACE_SMALL_PERCENT, sizeof(struct turn), 1);
    replay->runners = calloc(model->rank_count + 1, sizeof(*replay->runners));
    replay->stage_work_ns = calloc((size_t)model->stage_count + 1, sizeof(int64_t));
    if (!replay->turns || !replay->runners || !replay->stage_work_ns || !measure_stages(replay) ||
        !op_costs_measure(&replay->kinds, model) ||
        !replay_order_make(model, replay->turns, &seat_count) ||
        !(replay->seats = calloc(seat_count, sizeof(*replay->seats)))) {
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
    op_costs_free(&replay->kinds);
    paged_array_destroy(replay->turns);
    free(replay->runners);
    free(replay->seats);
    free(replay->stage_work_ns);
    free(replay);
}
