#include "analysis/replay/starved_ends.h"

#include <stdlib.h>

#include "analysis/replay/replay_order.h"

/* A kernel that had been launched starts within this time of what it waited for. */
#define MAX_START_DELAY_NS 50000

/* Compute overlaps an operation if it runs for this share of the operation's time. */
#define OVERLAP_SHARE 0.25

/* How many scattered votes must fit in memory together. */
#define RESIDENT_VOTES 64

struct rank_progress {
    int64_t compute_ns;  /* so far */
    size_t after_end;    /* 1 + its last turn, if that ended an operation while nothing computed */
    bool was_overlapped; /* that operation */
};

struct starved_search {
    const struct op_costs *costs;
    struct paged_array *turns;
    struct paged_array *votes; /* by kind: the calls that no kernel waited for, less the others */
    struct rank_progress *ranks;
    int64_t *began_ns; /* by slot: its rank's compute when it began */
};

static void vote(struct starved_search *search, uint32_t kind, int change)
{
    *(int64_t *)paged_array_change(search->votes, kind) += change;
}

/* Judges the rank's last end by the work that follows it. */
static void judge_end(struct starved_search *search, const struct replay_turn *next)
{
    const struct rank_progress *rank = &search->ranks[next->rank];
    struct replay_turn *end = paged_array_change(search->turns, rank->after_end - 1);

    end->is_starved = next->work_ns - next->compute_ns > MAX_START_DELAY_NS;
    if (!rank->was_overlapped && (end->is_starved || next->compute_ns))
        vote(search, end->operation_kind, end->is_starved ? 1 : -1);
}

static void take_turn(struct starved_search *search, size_t index)
{
    struct replay_turn turn = *(const struct replay_turn *)paged_array_get(search->turns, index);
    struct rank_progress *rank = &search->ranks[turn.rank];

    if (rank->after_end)
        judge_end(search, &turn);
    rank->compute_ns += turn.compute_ns;
    rank->after_end = turn.kind == POINT_END && !turn.hidden ? index + 1 : 0;
    if (turn.kind == POINT_BEGIN)
        search->began_ns[turn.slot] = rank->compute_ns;
    if (turn.kind != POINT_END)
        return;
    rank->was_overlapped = (double)(rank->compute_ns - search->began_ns[turn.slot]) >
                           OVERLAP_SHARE * op_costs_mean_ns(search->costs, turn.operation_kind);
    if (rank->was_overlapped)
        vote(search, turn.operation_kind, 1);
}

/* A message is taken to be needed. So is a collective whose kind is mostly awaited. */
static bool is_needed(const struct starved_search *search, uint32_t kind)
{
    return !op_costs_is_collective(search->costs, kind) ||
           *(const int64_t *)paged_array_get(search->votes, kind) < 0;
}

bool starved_ends_mark(struct step_model *model, const struct op_costs *costs,
                       struct paged_array *turns, size_t slot_count)
{
    struct starved_search search = {
        .costs = costs,
        .turns = turns,
        .votes =
            paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(int64_t), RESIDENT_VOTES),
        .ranks = calloc(model->rank_count + 1, sizeof(*search.ranks)),
        .began_ns = calloc(slot_count + 1, sizeof(*search.began_ns)),
    };
    bool ok = search.votes && search.ranks && search.began_ns;

    for (size_t i = 0; ok && i < turns->count; i++)
        take_turn(&search, i);
    for (size_t i = 0; ok && i < turns->count; i++) {
        const struct replay_turn *turn = paged_array_get(turns, i);

        if (turn->is_starved && is_needed(&search, turn->operation_kind))
            ((struct replay_turn *)paged_array_change(turns, i))->is_starved = false;
    }
    paged_array_destroy(search.votes);
    free(search.ranks);
    free(search.began_ns);
    return ok;
}
