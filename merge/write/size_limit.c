#include "merge/write/size_limit.h"

#include <math.h>
#include <stdlib.h>

#include "merge/step.h"
#include "merge/write/folded_slices.h"
#include "merge/write/sort_record.h"

/* The levels of a stage are its base plus 1 to STAGE_LEVELS. */
#define STAGE_LEVELS 64
#define ORDINARY_BASE 0
#define DIFFERING_BASE STAGE_LEVELS
#define TRANSFER_BASE (2 * STAGE_LEVELS)
#define RANK_BASE (3 * STAGE_LEVELS)
#define STEP_BASE (RANK_BASE + 20)
#define NEVER (SIZE_LIMIT_LAST_LEVEL + 1)

#define FIRST_LIMIT_NS 100.0

/* A summary spans this many times the longest event that may be folded, within these limits on the
 * number of summaries per track. */
#define SPAN_EVENTS 16
#define MIN_SUMMARIES 16
#define MAX_SUMMARIES 65536

struct size_limit {
    const struct trace *trace;
    const bool *differs;
    int64_t limits_ns[STAGE_LEVELS + 1]; /* by level within a stage */
    uint8_t *matches, *arrows;           /* the level of each, by id */
    uint64_t match_count, arrow_count;
    struct {
        int last_arrow_level;
        int64_t events_at[NEVER + 1], matches_at[NEVER + 1], entries_at[NEVER + 1];
    } tally;

    /* Of the current pass. */
    int level;
    int64_t step_track, steps;
};

/* Spaces the duration limits of a stage's inner levels geometrically, from first_ns to last_ns. */
static void spread_limits(struct size_limit *limit, double first_ns, double last_ns)
{
    for (int i = 1; i < STAGE_LEVELS; i++)
        limit->limits_ns[i] =
            llround(first_ns * pow(last_ns / first_ns, (i - 1.0) / (STAGE_LEVELS - 2)));
}

struct size_limit *size_limit_create(const struct trace *trace, const bool *differs,
                                     const struct match_totals *totals)
{
    struct size_limit *limit = calloc(1, sizeof(*limit));
    double range = fmax((double)trace->duration_ns / FIRST_LIMIT_NS, 2);

    if (!limit)
        return NULL;
    *limit = (struct size_limit){trace, differs, .match_count = (uint64_t)totals->matches,
                                 .arrow_count = totals->arrows};
    spread_limits(limit, FIRST_LIMIT_NS,
                  FIRST_LIMIT_NS * pow(range, (STAGE_LEVELS - 2.0) / (STAGE_LEVELS - 1)));
    limit->limits_ns[STAGE_LEVELS] = INT64_MAX;
    limit->matches = calloc(limit->match_count + 1, 1);
    limit->arrows = calloc(limit->arrow_count + 1, 1);
    if (limit->matches && limit->arrows)
        return limit;
    size_limit_destroy(limit);
    return NULL;
}

void size_limit_destroy(struct size_limit *limit)
{
    if (!limit)
        return;
    free(limit->matches);
    free(limit->arrows);
    free(limit);
}

/* Returns the first level within a stage that folds the event. `goes_last` is for evidence of a
 * hang or a loss, which only the last level folds. */
static int level_in_stage(const struct size_limit *limit, const struct event *event, bool goes_last)
{
    int low = 0, high = STAGE_LEVELS;

    while (!goes_last && high - low > 1) {
        int middle = (low + high) / 2;

        if (event->end_ns - event->start_ns < limit->limits_ns[middle])
            high = middle;
        else
            low = middle;
    }
    return high;
}

static int transfer_level(const struct size_limit *limit, const struct event *event)
{
    return TRANSFER_BASE + level_in_stage(limit, event,
                                          fields_has(&event->fields, FIELD_UNFINISHED) ||
                                              event->category == CATEGORY_TRACER);
}

/* Whether an event is folded in the stage of the transfers. */
static bool folds_with_transfers(const struct event *event)
{
    return event_communicates(event) || event_op(event) == OP_MIGRATE ||
           fields_has(&event->fields, FIELD_UNFINISHED) ||
           (event->category == CATEGORY_TRACER && !folded_slices_is_one(event));
}

/* Returns the id of the event's match, or 0. */
static uint64_t match_of(const struct size_limit *limit, const struct event *event)
{
    uint64_t match = (uint64_t)fields_get(&event->fields, FIELD_MATCH, 0);
    return match <= limit->match_count ? match : 0;
}

/* Returns the level at which a rank or step with this number is dropped. Odd numbers go first, then
 * every second one of the rest, and so on. Number 0 is never dropped. */
static int halving_level(int base, int last, uint64_t number)
{
    return number && base + __builtin_ctzll(number) < last ? base + __builtin_ctzll(number) + 1
                                                           : NEVER;
}

static int rank_level(const struct size_limit *limit, uint32_t rank)
{
    return limit->differs[rank] ? NEVER : halving_level(RANK_BASE, STEP_BASE, rank);
}

static int step_level(struct size_limit *limit, const struct event *event)
{
    if (event->track != limit->step_track)
        limit->steps = 0;
    limit->step_track = event->track;
    int level = halving_level(STEP_BASE, SIZE_LIMIT_LAST_LEVEL, (uint64_t)limit->steps++);

    return MIN(level, rank_level(limit, trace_rank_of(limit->trace, event)));
}

static int level_of(struct size_limit *limit, const struct event *event)
{
    if (match_of(limit, event))
        return limit->matches[match_of(limit, event)];
    if (step_of(limit->trace, event) != STEP_NONE)
        return step_level(limit, event);
    if (folds_with_transfers(event))
        return transfer_level(limit, event);
    return (limit->differs[trace_rank_of(limit->trace, event)] ? DIFFERING_BASE : ORDINARY_BASE) +
           level_in_stage(limit, event, false);
}

/* Gives each transfer the level of its longest end. */
static int count_matches(struct size_limit *limit, struct sorter *ordered, struct error *err)
{
    struct sorted_record record;
    struct event event;
    int rc = sorter_rewind(ordered, err);

    while (rc >= 0 && (rc = sorter_next(ordered, &record, err)) > 0) {
        sort_record_unpack(&record, &event);
        uint64_t match = match_of(limit, &event);
        int level = match ? transfer_level(limit, &event) : 0;

        limit->matches[match] = (uint8_t)MAX(limit->matches[match], level);
    }
    for (uint64_t match = 1; match <= limit->match_count; match++)
        limit->tally.matches_at[limit->matches[match]]++;
    return rc;
}

/* An arrow is dropped as soon as either of its ends is. */
static void count_arrow_end(struct size_limit *limit, uint64_t id, int level)
{
    uint8_t *arrow = &limit->arrows[id];

    if (*arrow) {
        level = MIN(level, *arrow);
        limit->tally.last_arrow_level = MAX(limit->tally.last_arrow_level, level);
        limit->tally.entries_at[level]++;
    }
    *arrow = (uint8_t)level;
}

static int count_events(struct size_limit *limit, struct sorter *ordered, struct error *err)
{
    struct sorted_record record;
    struct event event;
    int level = NEVER, rc = sorter_rewind(ordered, err);

    size_limit_start(limit, 0);
    while (rc >= 0 && (rc = sorter_next(ordered, &record, err)) > 0) {
        const struct arrows *arrows = sort_record_unpack(&record, &event);

        if (event.shape < SHAPE_COUNT && event.category != CATEGORY_SAMPLE) {
            level = level_of(limit, &event);
            limit->tally.entries_at[level]++;
            limit->tally.events_at[level] +=
                folded_slices_events_in(&event) && !folded_slices_is_one(&event);
        }
        for (uint32_t i = 0; arrows && i < arrows->out_count; i++)
            count_arrow_end(limit, arrows->first_out + i, level);
        if (arrows && arrows->in)
            count_arrow_end(limit, arrows->in, level);
    }
    return rc;
}

int size_limit_count(struct size_limit *limit, struct sorter *ordered, struct error *err)
{
    memset(limit->matches, 0, limit->match_count + 1);
    memset(limit->arrows, 0, limit->arrow_count + 1);
    memset(&limit->tally, 0, sizeof(limit->tally));
    int rc = count_matches(limit, ordered, err);

    return rc < 0 ? rc : count_events(limit, ordered, err);
}

bool size_limit_refine(struct size_limit *limit, int *lower, int *higher)
{
    int step = *lower % STAGE_LEVELS;
    const int64_t *limits_ns = &limit->limits_ns[step];

    if (*lower >= RANK_BASE || !step || step == STAGE_LEVELS - 1 || limits_ns[1] - limits_ns[0] < 2)
        return false;
    spread_limits(limit, (double)limits_ns[0], (double)limits_ns[1]);
    *higher = *lower - step + STAGE_LEVELS - 1;
    *lower = *lower - step + 1;
    return true;
}

static int64_t count_kept(const int64_t *by_level, int level)
{
    int64_t count = 0;

    while (level < NEVER)
        count += by_level[++level];
    return count;
}

static int64_t limit_ns(const struct size_limit *limit, int base, int level)
{
    return limit->limits_ns[CLAMP(level - base, 0, STAGE_LEVELS)];
}

struct reduction size_limit_describe(const struct size_limit *limit, int level)
{
    return (struct reduction){
        .level = level,
        .ordinary_ns = limit_ns(limit, ORDINARY_BASE, level),
        .differing_ns = limit_ns(limit, DIFFERING_BASE, level),
        .transfer_ns = limit_ns(limit, TRANSFER_BASE, level),
        .rank_stride = INT64_C(1) << (CLAMP(level, RANK_BASE, STEP_BASE) - RANK_BASE),
        .step_stride = INT64_C(1) << (MAX(level, STEP_BASE) - STEP_BASE),
        .kept_events = count_kept(limit->tally.events_at, level),
        .kept_matches = count_kept(limit->tally.matches_at, level),
        .matches = count_kept(limit->tally.matches_at, 0),
    };
}

int64_t size_limit_weigh(const struct size_limit *limit, int level)
{
    return count_kept(limit->tally.entries_at, level) + (int64_t)limit->trace->tracks.count + 1;
}

void size_limit_start(struct size_limit *limit, int level)
{
    limit->level = level;
    limit->step_track = -1;
}

bool size_limit_keeps(struct size_limit *limit, const struct event *event)
{
    return level_of(limit, event) > limit->level;
}

bool size_limit_keeps_arrow(const struct size_limit *limit, uint64_t id)
{
    return limit->arrows[id] > limit->level;
}

bool size_limit_keeps_any_arrow(const struct size_limit *limit)
{
    return limit->tally.last_arrow_level > limit->level;
}

bool size_limit_empties(const struct size_limit *limit, uint32_t rank)
{
    return rank_level(limit, rank) <= limit->level;
}

int64_t size_limit_span_ns(const struct size_limit *limit, uint32_t rank)
{
    int64_t duration_ns = MAX(limit->trace->duration_ns, MIN_SUMMARIES);
    bool is_ordinary = rank != SIZE_LIMIT_NO_RANK && !limit->differs[rank];
    int64_t folded_ns = limit_ns(limit, is_ordinary ? ORDINARY_BASE : DIFFERING_BASE, limit->level);

    if (limit->level > STEP_BASE)
        return duration_ns;
    if (!folded_ns)
        return 0;
    if (folded_ns > duration_ns / MIN_SUMMARIES / SPAN_EVENTS)
        return duration_ns / MIN_SUMMARIES;
    return MAX(folded_ns * SPAN_EVENTS, duration_ns / MAX_SUMMARIES);
}
