#include "merge/write/size_limit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "merge/step.h"
#include "merge/write/folded_slices.h"
#include "merge/write/sort_record.h"

/* A stage's levels follow its base. */
#define STAGE_LEVELS 64
#define ORDINARY_BASE 0
#define DIFFERING_BASE STAGE_LEVELS
#define TRANSFER_BASE (2 * STAGE_LEVELS)
#define RANK_BASE (3 * STAGE_LEVELS)
#define STEP_BASE (RANK_BASE + 20)
#define NEVER (SIZE_LIMIT_LAST_LEVEL + 1)

#define FIRST_LIMIT_NS 100.0

/* A summary spans so many of the longest events in it, within limits on their number per track. */
#define SPAN_EVENTS 16
#define MIN_SUMMARIES 16
#define MAX_SUMMARIES 65536

struct size_limit {
    const struct trace *trace;
    const bool *differs;
    int64_t limits_ns[STAGE_LEVELS + 1]; /* by place in a stage */
    uint8_t *matches, *arrows;           /* their levels, by id */
    uint64_t match_count, arrow_count;
    struct {
        int last_arrow_level;
        int64_t events_at[NEVER + 1], matches_at[NEVER + 1], entries_at[NEVER + 1];
    } tally;

    /* Of the pass. */
    int level;
    int64_t step_track, steps;
};

/* The limits of a stage's inner places rise by one ratio, from the first to the last. */
static void spread_limits(struct size_limit *reducer, double first_ns, double last_ns)
{
    for (int i = 1; i < STAGE_LEVELS; i++)
        reducer->limits_ns[i] =
            llround(first_ns * pow(last_ns / first_ns, (i - 1.0) / (STAGE_LEVELS - 2)));
}

struct size_limit *size_limit_create(const struct trace *trace, const bool *differs,
                                     const struct match_totals *totals)
{
    struct size_limit *reducer = calloc(1, sizeof(*reducer));
    double range = fmax((double)trace->duration_ns / FIRST_LIMIT_NS, 2);

    if (!reducer)
        return NULL;
    *reducer = (struct size_limit){trace, differs, .match_count = (uint64_t)totals->matches,
                                   .arrow_count = totals->arrows};
    spread_limits(reducer, FIRST_LIMIT_NS,
                  FIRST_LIMIT_NS * pow(range, (STAGE_LEVELS - 2.0) / (STAGE_LEVELS - 1)));
    reducer->limits_ns[STAGE_LEVELS] = INT64_MAX;
    reducer->matches = calloc(reducer->match_count + 1, 1);
    reducer->arrows = calloc(reducer->arrow_count + 1, 1);
    if (reducer->matches && reducer->arrows)
        return reducer;
    size_limit_destroy(reducer);
    return NULL;
}

void size_limit_destroy(struct size_limit *reducer)
{
    if (!reducer)
        return;
    free(reducer->matches);
    free(reducer->arrows);
    free(reducer);
}

/* The first place in a stage that folds it. What tells of a hang or a loss goes last. */
static int place_of(const struct size_limit *reducer, const struct event *event, bool goes_last)
{
    int low = 0, high = STAGE_LEVELS;

    while (!goes_last && high - low > 1) {
        int middle = (low + high) / 2;

        if (event->end_ns - event->start_ns < reducer->limits_ns[middle])
            high = middle;
        else
            low = middle;
    }
    return high;
}

static int transfer_level(const struct size_limit *reducer, const struct event *event)
{
    return TRANSFER_BASE + place_of(reducer, event,
                                    fields_has(&event->fields, FIELD_UNFINISHED) ||
                                        event->category == CATEGORY_TRACER);
}

static bool ranks_with_transfers(const struct event *event)
{
    return event_communicates(event) || event_op(event) == OP_MIGRATE ||
           fields_has(&event->fields, FIELD_UNFINISHED) ||
           (event->category == CATEGORY_TRACER && !folded_slices_is_one(event));
}

/* 0 if it has none. */
static uint64_t match_of(const struct size_limit *reducer, const struct event *event)
{
    uint64_t match = (uint64_t)fields_get(&event->fields, FIELD_MATCH, 0);
    return match <= reducer->match_count ? match : 0;
}

/* Odd numbers go first, then the odd ones among the rest, and 0 never. */
static int halving_level(int base, int last, uint64_t number)
{
    return number && base + __builtin_ctzll(number) < last ? base + __builtin_ctzll(number) + 1
                                                           : NEVER;
}

static int rank_level(const struct size_limit *reducer, uint32_t rank)
{
    return reducer->differs[rank] ? NEVER : halving_level(RANK_BASE, STEP_BASE, rank);
}

static int step_level(struct size_limit *reducer, const struct event *event)
{
    if (event->track != reducer->step_track)
        reducer->steps = 0;
    reducer->step_track = event->track;
    int level = halving_level(STEP_BASE, SIZE_LIMIT_LAST_LEVEL, (uint64_t)reducer->steps++);

    return MIN(level, rank_level(reducer, trace_rank_of(reducer->trace, event)));
}

static int level_of(struct size_limit *reducer, const struct event *event)
{
    if (match_of(reducer, event))
        return reducer->matches[match_of(reducer, event)];
    if (step_of(reducer->trace, event) != STEP_NONE)
        return step_level(reducer, event);
    if (ranks_with_transfers(event))
        return transfer_level(reducer, event);
    return (reducer->differs[trace_rank_of(reducer->trace, event)] ? DIFFERING_BASE
                                                                   : ORDINARY_BASE) +
           place_of(reducer, event, false);
}

/* A transfer stays as long as its longest end does. */
static int survey_matches(struct size_limit *reducer, struct sorter *ordered, struct error *err)
{
    struct sorted_record record;
    struct event event;
    int rc = sorter_rewind(ordered, err);

    while (rc >= 0 && (rc = sorter_next(ordered, &record, err)) > 0) {
        sort_record_unpack(&record, &event);
        uint64_t match = match_of(reducer, &event);
        int level = match ? transfer_level(reducer, &event) : 0;

        reducer->matches[match] = (uint8_t)MAX(reducer->matches[match], level);
    }
    for (uint64_t match = 1; match <= reducer->match_count; match++)
        reducer->tally.matches_at[reducer->matches[match]]++;
    return rc;
}

/* An arrow goes with the first of its ends. */
static void survey_arrow_end(struct size_limit *reducer, uint64_t id, int level)
{
    uint8_t *arrow = &reducer->arrows[id];

    if (*arrow) {
        level = MIN(level, *arrow);
        reducer->tally.last_arrow_level = MAX(reducer->tally.last_arrow_level, level);
        reducer->tally.entries_at[level]++;
    }
    *arrow = (uint8_t)level;
}

static int survey_events(struct size_limit *reducer, struct sorter *ordered, struct error *err)
{
    struct sorted_record record;
    struct event event;
    int level = NEVER, rc = sorter_rewind(ordered, err);

    size_limit_start(reducer, 0);
    while (rc >= 0 && (rc = sorter_next(ordered, &record, err)) > 0) {
        const struct arrows *arrows = sort_record_unpack(&record, &event);

        if (event.shape < SHAPE_COUNT && event.category != CATEGORY_SAMPLE) {
            level = level_of(reducer, &event);
            reducer->tally.entries_at[level]++;
            reducer->tally.events_at[level] +=
                folded_slices_events_in(&event) && !folded_slices_is_one(&event);
        }
        for (uint32_t i = 0; arrows && i < arrows->out_count; i++)
            survey_arrow_end(reducer, arrows->first_out + i, level);
        if (arrows && arrows->in)
            survey_arrow_end(reducer, arrows->in, level);
    }
    return rc;
}

int size_limit_survey(struct size_limit *reducer, struct sorter *ordered, struct error *err)
{
    memset(reducer->matches, 0, reducer->match_count + 1);
    memset(reducer->arrows, 0, reducer->arrow_count + 1);
    memset(&reducer->tally, 0, sizeof(reducer->tally));
    int rc = survey_matches(reducer, ordered, err);

    return rc < 0 ? rc : survey_events(reducer, ordered, err);
}

bool size_limit_refine(struct size_limit *reducer, int *lower, int *higher)
{
    int place = *lower % STAGE_LEVELS;
    const int64_t *limits_ns = &reducer->limits_ns[place];

    if (*lower >= RANK_BASE || !place || place == STAGE_LEVELS - 1 ||
        limits_ns[1] - limits_ns[0] < 2)
        return false;
    spread_limits(reducer, (double)limits_ns[0], (double)limits_ns[1]);
    *higher = *lower - place + STAGE_LEVELS - 1;
    *lower = *lower - place + 1;
    return true;
}

static int64_t count_kept(const int64_t *by_level, int level)
{
    int64_t count = 0;

    while (level < NEVER)
        count += by_level[++level];
    return count;
}

static int64_t limit_ns(const struct size_limit *reducer, int base, int level)
{
    return reducer->limits_ns[CLAMP(level - base, 0, STAGE_LEVELS)];
}

struct reduction size_limit_describe(const struct size_limit *reducer, int level)
{
    return (struct reduction){
        .level = level,
        .ordinary_ns = limit_ns(reducer, ORDINARY_BASE, level),
        .differing_ns = limit_ns(reducer, DIFFERING_BASE, level),
        .transfer_ns = limit_ns(reducer, TRANSFER_BASE, level),
        .rank_stride = INT64_C(1) << (CLAMP(level, RANK_BASE, STEP_BASE) - RANK_BASE),
        .step_stride = INT64_C(1) << (MAX(level, STEP_BASE) - STEP_BASE),
        .kept_events = count_kept(reducer->tally.events_at, level),
        .kept_matches = count_kept(reducer->tally.matches_at, level),
        .matches = count_kept(reducer->tally.matches_at, 0),
    };
}

int64_t size_limit_weigh(const struct size_limit *reducer, int level)
{
    return count_kept(reducer->tally.entries_at, level) + (int64_t)reducer->trace->tracks.count + 1;
}

void size_limit_start(struct size_limit *reducer, int level)
{
    reducer->level = level;
    reducer->step_track = -1;
}

bool size_limit_keeps(struct size_limit *reducer, const struct event *event)
{
    return level_of(reducer, event) > reducer->level;
}

bool size_limit_keeps_arrow(const struct size_limit *reducer, uint64_t id)
{
    return reducer->arrows[id] > reducer->level;
}

bool size_limit_keeps_any_arrow(const struct size_limit *reducer)
{
    return reducer->tally.last_arrow_level > reducer->level;
}

bool size_limit_empties(const struct size_limit *reducer, uint32_t rank)
{
    return rank_level(reducer, rank) <= reducer->level;
}

int64_t size_limit_span_ns(const struct size_limit *reducer, uint32_t rank)
{
    int64_t duration_ns = MAX(reducer->trace->duration_ns, MIN_SUMMARIES);
    bool is_ordinary = rank != SIZE_LIMIT_NO_RANK && !reducer->differs[rank];
    int64_t folded_ns =
        limit_ns(reducer, is_ordinary ? ORDINARY_BASE : DIFFERING_BASE, reducer->level);

    if (reducer->level > STEP_BASE)
        return duration_ns;
    if (!folded_ns)
        return 0;
    if (folded_ns > duration_ns / MIN_SUMMARIES / SPAN_EVENTS)
        return duration_ns / MIN_SUMMARIES;
    return MAX(folded_ns * SPAN_EVENTS, duration_ns / MAX_SUMMARIES);
}
