#include "analysis/stragglers/series.h"

#include <math.h>
#include <stdlib.h>

#include "base/median.h"

/* Medians are taken over about this many steps. */
#define MAX_SAMPLED_STEPS 255

/* A shift in a part of the run must have this many more raised steps than others. */
#define MIN_SHIFT_STEPS 4

/* How many standard errors a shift must be: of the whole run, and of a part that was chosen for
 * being high. Thousands of ranks may be tested, and none should pass by chance. */
#define WHOLE_RUN_ERRORS 5
#define PART_ERRORS 8

/* So few ranks are compared with the fastest of them, which then seems to have no noise. */
#define FEW_PEERS 3

/* Steps at an end of the run belong to a shift unless they are this many standard errors below. */
#define EDGE_ERRORS 4

/* For normal noise, the median distance between two values is this many standard deviations, and
 * that from their median this many. */
#define MEDIAN_CHANGE 0.954
#define MEDIAN_DEVIATION 0.674

struct series_walk {
    const struct series *series;
    size_t next;
    size_t step; /* the current one, and its value */
    int64_t ns;
};

static bool read_value(struct series_walk *walk, size_t at)
{
    const struct series *series = walk->series;
    struct work_cell cell;

    if (series->is_of_set) {
        struct usual_work usual = work_usual(series->table, series->owner, at);

        walk->step = at;
        walk->ns = usual.ns[series->kind] - series->base_ns;
        return usual.is_steady;
    }
    if (!work_read(series->table, series->owner, at, &cell))
        return false;
    walk->step = cell.step;
    walk->ns = cell.over_ns[series->kind] - series->base_ns;
    walk->ns = series->is_negated ? -walk->ns : walk->ns;
    return cell.is_steady;
}

static bool next_value(struct series_walk *walk, struct step_window window)
{
    const struct series *series = walk->series;
    const struct step_model *model = series->table->model;
    size_t count =
        series->is_of_set ? model->steps->count : model->ranks[series->owner].steps.count;

    while (walk->next < count) {
        if (read_value(walk, walk->next++) && walk->step >= window.first)
            return walk->step < window.end;
    }
    return false;
}

static struct step_window whole_run(const struct series *series)
{
    return (struct step_window){series->table->model->first_steady,
                                series->table->model->steps->count};
}

struct series_level series_measure(const struct series *series, struct step_window window)
{
    int64_t values[MAX_SAMPLED_STEPS], changes[MAX_SAMPLED_STEPS], last_ns = 0;
    double share = MAX_SAMPLED_STEPS / (double)MAX(window.end - window.first, 1);
    size_t steps = 0, count = 0;

    for (struct series_walk walk = {.series = series}; next_value(&walk, window);
         last_ns = walk.ns) {
        /* Multiples of the golden ratio spread evenly, and line up with no period. */
        double turn = (double)steps++ * 0.6180339887498949;

        if (turn - floor(turn) < share && count < MAX_SAMPLED_STEPS) {
            values[count] = walk.ns;
            changes[count++] = llabs(walk.ns - last_ns);
        }
    }
    /* The first value has none before it. */
    double change_ns = count ? (double)median_of(changes + 1, count - 1) : 0;

    int64_t median_ns = median_of(values, count);

    for (size_t i = 0; i < count; i++)
        values[i] = llabs(values[i] - median_ns);
    /* A shift inflates the deviations, and frequent stalls inflate the changes. */
    double noise_ns =
        fmin(change_ns / MEDIAN_CHANGE, (double)median_of(values, count) / MEDIAN_DEVIATION);

    return (struct series_level){median_ns, llround(noise_ns), steps};
}

int64_t series_base_ns(const struct series *series)
{
    /* The median of the first `steps` counts if it is over `noises` standard deviations below the
     * run's. Fewer steps can more easily be low by chance, so they need the wider margin. */
    static const struct {
        size_t steps;
        int64_t noises;
    } starts[] = {{3, 8}, {5, 2}};
    struct step_window all = whole_run(series);
    struct series_level whole = series_measure(series, all);
    int64_t base_ns = whole.median_ns;

    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        struct step_window start = {all.first, all.first + starts[i].steps};
        int64_t first_ns = series_measure(series, start).median_ns;

        if ((whole.median_ns - first_ns) / starts[i].noises > whole.noise_ns)
            base_ns = MIN(base_ns, first_ns);
    }
    return base_ns;
}

/* Steps in a row, and how many more of them are over a threshold than not. */
struct raised_run {
    struct step_window window;
    int64_t lead;
};

static struct raised_run find_run(const struct series *series, int64_t threshold_ns)
{
    struct raised_run best = {0}, run = {0};

    for (struct series_walk walk = {.series = series}; next_value(&walk, whole_run(series));) {
        if (run.lead <= 0)
            run = (struct raised_run){.window.first = walk.step};
        run.lead += walk.ns > threshold_ns ? 1 : -1;
        run.window.end = walk.step + 1;
        if (run.lead > best.lead)
            best = run;
    }
    return best;
}

/* One step is too few to tell: the first and the last often lack the work between two steps. */
static bool is_lower(const struct series *series, struct step_window window,
                     struct series_level shift, int64_t least_ns)
{
    struct series_level level = series_measure(series, window);

    /* A rank that is plainly slow there too has only got worse. */
    if (!series->is_of_set && level.steps >= MIN_SHIFT_STEPS && level.median_ns > least_ns &&
        (double)level.median_ns * sqrt((double)level.steps) >
            WHOLE_RUN_ERRORS * (double)MAX(level.noise_ns, shift.noise_ns))
        return false;
    return level.steps > 1 && level.median_ns <= shift.median_ns / 2 &&
           (double)(shift.median_ns - level.median_ns) * sqrt((double)level.steps) >
               EDGE_ERRORS * (double)shift.noise_ns;
}

/* A slower rank also varies more. What chance could do shows in its peers, if it has enough. */
static int64_t noise_of(const struct series *series, int64_t own_ns, int64_t peers_ns)
{
    const struct work_table *table = series->table;

    if (series->is_of_set || table->sets.items[table->set_of[series->owner]].count <= FEW_PEERS)
        return MAX(own_ns, peers_ns);
    return CLAMP(own_ns, peers_ns, peers_ns + peers_ns / 2);
}

struct series_shift series_find_shift(const struct series *series, int64_t least_ns,
                                      int64_t noise_ns)
{
    const struct step_window all = whole_run(series);
    int64_t needed = (int64_t)MIN(MIN_SHIFT_STEPS, series->table->model->steady_steps);
    struct raised_run run = find_run(series, least_ns);

    if (run.lead < MAX(needed - 1, 1))
        return (struct series_shift){0};
    /* Half of its height is the threshold that tells best where a shift begins and ends. */
    run = find_run(series, series_measure(series, run.window).median_ns / 2);
    struct series_level level = series_measure(series, run.window);
    struct step_window window = run.window;

    level.noise_ns = MAX(level.noise_ns, noise_ns);
    if (!is_lower(series, (struct step_window){all.first, window.first}, level, least_ns))
        window.first = all.first;
    if (!is_lower(series, (struct step_window){window.end, all.end}, level, least_ns))
        window.end = all.end;
    level = series_measure(series, window);
    double errors =
        window.end - window.first < all.end - all.first ? PART_ERRORS : WHOLE_RUN_ERRORS;
    double error_ns =
        (double)noise_of(series, level.noise_ns, noise_ns) / sqrt((double)MAX(level.steps, 1));

    if (run.lead < MAX(needed, (int64_t)level.steps / 3) || level.median_ns <= least_ns ||
        (double)level.median_ns <= errors * error_ns)
        return (struct series_shift){0};
    return (struct series_shift){window, level.median_ns};
}
