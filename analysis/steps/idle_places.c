#include "analysis/steps/idle_places.h"

#include <stdio.h>
#include <stdlib.h>

#include "analysis/report/slices.h"

/* Spread evenly, so that each stage of most pipelines has one. */
#define WATCHED_RANKS 8

/* Enough steps to tell where the time goes, however long the run is. */
#define MAX_STEPS 500

/* What holds less of the time is not worth naming. */
#define MIN_SHARE 0.25

/* A function of the job's own script is preferred to a library's that is about as good. */
#define SCRIPT_WEIGHT 1.1

struct host_slice {
    int64_t start_ns, end_ns;
    uint32_t track, name, category;
    bool is_module; /* the name is its path in the model */
};

struct gap {
    int64_t start_ns, end_ns;
    int64_t before_ns; /* in a search: the sum of the earlier gaps */
    uint32_t rank, step;
    enum step_part part;
};

struct idle_places {
    bool *is_watched; /* by rank */
    struct paged_array *slices, *gaps;
    struct map launching; /* the tracks that make CUDA calls */
    struct slices args;
};

/* The record of a slice or frame in the sorter, whose key is its function, name and start. Only a
 * sampled frame has a name other than its function, since that includes the line. */
struct candidate {
    int64_t end_ns;
    uint32_t category;
    bool is_module, is_in_script;
};

/* The times of one function, and of the name within it that is being summed up. */
struct tally {
    uint32_t function, name, best_name;
    struct candidate first;
    int64_t total_ns, covered_ns, name_ns, best_name_ns, until_ns;
};

struct idle_place_search {
    struct step_model *model;
    enum step_part part;
    size_t rank;
    struct paged_array *gaps; /* those that were asked about */
    size_t guess, steps;
    int64_t gap_ns, from_ns, to_ns;
    struct sorter *candidates;
    struct error err;
};

static bool *choose_watched(const struct trace *trace)
{
    bool *is_watched = calloc(trace->ranks.count + 1, sizeof(*is_watched));
    size_t stride = (trace->ranks.count + WATCHED_RANKS - 1) / WATCHED_RANKS;

    for (size_t i = 0, next = 0; is_watched && i < trace->ranks.count; i++) {
        is_watched[i] =
            i >= next && trace->ranks.items[i].host >= 0 && !trace->ranks.items[i].left_out;
        if (is_watched[i])
            next = i + stride;
    }
    return is_watched;
}

struct idle_places *idle_places_create(struct step_model *model)
{
    const struct trace *trace = &model->report->trace;
    struct idle_places *places = calloc(1, sizeof(*places));

    if (!places)
        return NULL;
    places->args.trace = &model->report->trace;
    places->is_watched = choose_watched(trace);
    places->slices =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct host_slice), 2);
    places->gaps = paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct gap), 2);
    if (places->is_watched && places->slices && places->gaps)
        return places;
    idle_places_destroy(places);
    return NULL;
}

void idle_places_destroy(struct idle_places *places)
{
    if (!places)
        return;
    paged_array_destroy(places->slices);
    paged_array_destroy(places->gaps);
    map_free(&places->launching);
    slices_free(&places->args);
    free(places->is_watched);
    free(places);
}

static bool may_hold(const struct trace *trace, const struct event *event)
{
    if (event->category == CATEGORY_GPU_MEMCPY)
        return true;
    if (event->end_ns - event->start_ns < IDLE_PLACES_MIN_NS)
        return false;
    if (event->category == CATEGORY_PYTHON_SAMPLE)
        return fields_has(&event->fields, FIELD_MAIN_THREAD);
    return event_op(event) == OP_NONE && event->category != CATEGORY_MPI &&
           slices_is_on_host(trace, event);
}

void idle_places_add_event(struct step_model *model, const struct event *event)
{
    struct idle_places *places = model->idle_places;
    struct trace *trace = &model->report->trace;

    if (!places->is_watched[trace_rank_of(trace, event)])
        return;
    if (event_is_cuda_call(event) && !map_find(&places->launching, event->track))
        trace->failed |= !map_insert(&places->launching, event->track);
    if (!may_hold(trace, event))
        return;
    uint32_t module = slices_module_name(&places->args, event);
    uint32_t name = module ? module : event->name;

    PAGED_ARRAY_PUSH(places->slices, struct host_slice,
                     (struct host_slice){event->start_ns, event->end_ns, event->track, name,
                                         event->category, module != 0});
}

void idle_places_add_gap(struct step_model *model, size_t rank, size_t step, enum step_part part,
                         int64_t start_ns, int64_t end_ns)
{
    if (model->idle_places->is_watched[rank])
        PAGED_ARRAY_PUSH(model->idle_places->gaps, struct gap,
                         (struct gap){start_ns, end_ns, 0, (uint32_t)rank, (uint32_t)step, part});
}

/* Returns the watched rank with the least of this part, since all of that is common to the ranks.
 */
static size_t choose_rank(const struct step_model *model, enum step_part part, int stage)
{
    struct paged_array *slices = model->idle_places->slices;
    size_t best = SIZE_MAX;

    for (size_t i = 0; i < slices->count; i++) {
        const struct host_slice *slice = paged_array_get(slices, i);
        size_t rank = model->report->trace.tracks.items[slice->track].rank;
        int64_t ns = model->ranks[rank].parts[part];

        if (slice->category == CATEGORY_GPU_MEMCPY && part != PART_COPY &&
            slice->end_ns - slice->start_ns < IDLE_PLACES_MIN_NS)
            continue;
        if (ns && model->ranks[rank].stage == stage &&
            (best == SIZE_MAX || ns < model->ranks[best].parts[part] ||
             (ns == model->ranks[best].parts[part] && rank < best)))
            best = rank;
    }
    return best;
}

/* Copies the gaps that were asked about, and returns the start of the longest. */
static int64_t choose_gaps(struct idle_place_search *search, bool (*counts)(const void *, size_t),
                           const void *context)
{
    const struct step_model *model = search->model;
    struct gap longest = {.start_ns = UNKNOWN, .end_ns = UNKNOWN};
    size_t passed = 0, last_step = SIZE_MAX;
    struct rank_step own;

    for (size_t i = 0; i < model->idle_places->gaps->count; i++) {
        struct gap gap = *(const struct gap *)paged_array_get(model->idle_places->gaps, i);

        if (gap.rank != search->rank || gap.part != search->part || !counts(context, gap.step))
            continue;
        if (gap.step != last_step) {
            if (search->steps == MAX_STEPS ||
                !steps_find_own(model, &model->ranks[gap.rank], gap.step, &passed, &own))
                break;
            if (!search->steps)
                search->from_ns = own.start_ns;
            search->to_ns = own.end_ns;
            last_step = gap.step;
            search->steps++;
        }
        if (gap.end_ns - gap.start_ns > longest.end_ns - longest.start_ns)
            longest = gap;
        gap.before_ns = search->gap_ns;
        search->gap_ns += gap.end_ns - gap.start_ns;
        PAGED_ARRAY_PUSH(search->gaps, struct gap, gap);
    }
    return longest.start_ns;
}

static int compare_starts(const void *gap, const void *time_ns)
{
    return COMPARE(((const struct gap *)gap)->start_ns, *(const int64_t *)time_ns);
}

static int64_t gap_time_before(struct idle_place_search *search, int64_t time_ns)
{
    search->guess = paged_array_count_up_to(search->gaps, 0, search->gaps->count, search->guess,
                                            &time_ns, compare_starts);
    if (!search->guess)
        return 0;
    const struct gap *gap = paged_array_get(search->gaps, search->guess - 1);

    return gap->before_ns + MIN(time_ns, gap->end_ns) - gap->start_ns;
}

static int add_candidate(struct idle_place_search *search, const struct host_slice *slice,
                         uint32_t function, uint32_t name, bool is_in_script)
{
    struct sort_key key = {{function, name, (uint64_t)MAX(slice->start_ns, search->from_ns)}};
    struct candidate candidate = {MIN(slice->end_ns, search->to_ns), slice->category,
                                  slice->is_module, is_in_script};

    return sorter_add(search->candidates, key, &candidate, sizeof(candidate), &search->err);
}

/* Adds each frame of a stack such as "train.py:31 tokenize;train.py:50 <module>". */
static int add_frames(struct idle_place_search *search, const struct host_slice *sample)
{
    struct string_table *names = &search->model->report->trace.names;
    char *stack = strdup(string_table_get(names, sample->name)), *rest = stack;
    int rc = 0;

    if (!stack)
        return -ENOMEM;
    const char *script = strrchr(stack, ';') ? strrchr(stack, ';') + 1 : stack;
    size_t script_size = strcspn(script, ": ");

    for (const char *frame; rc == 0 && (frame = strsep(&rest, ";"));) {
        int file_size = (int)strcspn(frame, ": ");
        char function[256];

        snprintf(function, sizeof(function), "%.*s%s", file_size, frame, strchrnul(frame, ' '));
        uint32_t function_id = string_table_add_string(names, function);

        rc =
            add_candidate(search, sample, function_id, string_table_add_string(names, frame),
                          (size_t)file_size == script_size && !strncmp(frame, script, script_size));
    }
    free(stack);
    return rc;
}

/* A thread that never calls CUDA, such as a logger's, is not what the GPU waits for. A copy from
 * pinned memory holds its own time, since the host has moved on by then. */
static bool is_relevant(const struct idle_place_search *search, const struct host_slice *slice)
{
    const struct step_model *model = search->model;
    const struct track *track = &model->report->trace.tracks.items[slice->track];
    bool is_copy = slice->category == CATEGORY_GPU_MEMCPY;

    if (track->rank != search->rank || is_copy != (search->part == PART_COPY))
        return false;
    if (is_copy)
        return true;
    return !model->idle_places->launching.count || track->kind == TRACK_RANGES ||
           slice->category == CATEGORY_PYTHON_SAMPLE ||
           map_find(&model->idle_places->launching, slice->track) ||
           map_find(&model->idle_places->launching,
                    slices_thread_of(&model->report->trace, slice->track));
}

static int sort_candidates(struct idle_place_search *search)
{
    struct paged_array *slices = search->model->idle_places->slices;
    int rc = 0;

    for (size_t i = 0; i < slices->count && rc == 0; i++) {
        struct host_slice slice = *(const struct host_slice *)paged_array_get(slices, i);
        bool spans_all = slice.start_ns <= search->from_ns && slice.end_ns >= search->to_ns;

        if (slice.end_ns <= search->from_ns || slice.start_ns >= search->to_ns ||
            !is_relevant(search, &slice))
            continue;
        if (slice.category == CATEGORY_PYTHON_SAMPLE)
            rc = add_frames(search, &slice);
        else if (!spans_all)
            rc = add_candidate(search, &slice, slice.name, slice.name, false);
    }
    return rc < 0 ? rc : sorter_rewind(search->candidates, &search->err);
}

/* Slices of one name that overlap count once. */
static void count_record(struct idle_place_search *search, struct tally *tally,
                         const struct sorted_record *record)
{
    const struct candidate *candidate = record->data;

    if (tally->name != record->key.part[1]) {
        tally->name = (uint32_t)record->key.part[1];
        tally->name_ns = tally->until_ns = 0;
    }
    int64_t start_ns = MAX((int64_t)record->key.part[2], tally->until_ns);
    int64_t end_ns = MAX(candidate->end_ns, start_ns);
    int64_t before_ns = gap_time_before(search, start_ns);
    int64_t covered_ns = gap_time_before(search, end_ns) - before_ns;

    tally->until_ns = end_ns;
    tally->total_ns += end_ns - start_ns;
    tally->covered_ns += covered_ns;
    tally->name_ns += covered_ns;
    if (tally->name_ns > tally->best_name_ns) {
        tally->best_name_ns = tally->name_ns;
        tally->best_name = tally->name;
    }
}

/* Ties go to a range, and then by name, so that the order of the events does not matter. */
static bool is_better(const struct trace *trace, const struct idle_place *a,
                      const struct idle_place *b)
{
    if (a->score != b->score)
        return a->score > b->score;
    if (a->category != b->category)
        return a->category < b->category;
    return strcmp(trace_name(trace, a->name), trace_name(trace, b->name)) < 0;
}

static void judge(const struct idle_place_search *search, const struct tally *tally,
                  struct idle_place_answer *answer)
{
    uint32_t category = tally->first.category;
    bool is_sample = category == CATEGORY_PYTHON_SAMPLE;
    double covered_ns = (double)tally->covered_ns, total_ns = (double)tally->total_ns;

    if (!tally->covered_ns)
        return;
    struct idle_place place = {tally->best_name,
                               category,
                               MIN(covered_ns / (double)search->gap_ns, 1),
                               total_ns / (double)(search->to_ns - search->from_ns),
                               0,
                               tally->first.is_module};
    struct idle_place *best =
        is_sample || category == CATEGORY_PYTHON_FUNCTION ? &answer->python : &answer->slice;

    double work_ns = (double)MAX(search->to_ns - search->from_ns - search->gap_ns, 1);

    /* If a rank hardly works, a range around everything fits the gaps almost as well as their true
     * place. It differs in that it also covers the work. */
    place.score = place.share * covered_ns / total_ns;
    place.score *= 1 - MIN((total_ns - covered_ns) / work_ns, 1) / 2;
    place.score *= tally->first.is_in_script ? SCRIPT_WEIGHT : 1;
    /* Samples blur the edges of a gap, so their sum says more than their overlap with it. */
    if (is_sample)
        place.share = MIN(MIN(total_ns, 2 * covered_ns) / (double)search->gap_ns, 1);
    if (place.share >= MIN_SHARE && is_better(&search->model->report->trace, &place, best))
        *best = place;
}

static int judge_candidates(struct idle_place_search *search, struct idle_place_answer *answer)
{
    struct sorted_record record;
    struct tally tally = {0};
    int rc;

    while ((rc = sorter_next(search->candidates, &record, &search->err)) > 0) {
        if (tally.function != record.key.part[0]) {
            judge(search, &tally, answer);
            tally = (struct tally){.function = (uint32_t)record.key.part[0],
                                   .first = *(const struct candidate *)record.data};
        }
        count_record(search, &tally, &record);
    }
    judge(search, &tally, answer);
    return rc;
}

bool idle_places_find(struct step_model *model, enum step_part part, int stage,
                      bool (*counts)(const void *context, size_t step), const void *context,
                      struct idle_place_answer *answer)
{
    struct idle_place_search search = {
        .model = model,
        .part = part,
        .rank = choose_rank(model, part, stage),
        .gaps = paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct gap), 2),
        .candidates = sorter_create(model->pager.budget, MODEL_SORT_PERCENT),
    };
    int rc = search.gaps && search.candidates ? 0 : -ENOMEM;

    *answer = (struct idle_place_answer){.start_ns = UNKNOWN};
    if (rc == 0)
        answer->start_ns = choose_gaps(&search, counts, context);
    if (search.steps)
        answer->gaps_per_step = search.gaps->count / search.steps;
    if (rc == 0 && search.gap_ns)
        rc = sort_candidates(&search);
    if (rc == 0 && search.gap_ns)
        rc = judge_candidates(&search, answer);
    paged_array_destroy(search.gaps);
    sorter_destroy(search.candidates);
    return rc == 0;
}
