/* Finds the stalls and slowdowns that hit a rank and its peers alike. */
#include <math.h>

#include "analysis/stragglers/fault_search.h"

/* How a set's usual work changes over the run. */
struct set_course {
    size_t set;
    int64_t base_ns, base_batch;
    struct series_shift shift;
    int64_t spike_ns; /* the least that is a stall */
};

static struct set_course follow_set(const struct fault_search *search, size_t set)
{
    const struct step_model *model = search->model;
    struct series series = {search->table, search->kind, true, .owner = set};
    struct step_window all = {model->first_steady, model->steps->count};
    struct set_course course = {set, .base_ns = series_base_ns(&series)};
    int64_t noise_ns = MAX(series_measure(&series, all).noise_ns, search->noise_ns[set]);

    series.base_ns = course.base_ns;
    course.base_batch = work_usual(search->table, set, model->typical_step).batch;
    course.shift = series_find_shift(&series, part_of_step(search, SHIFT_DIVISOR), 0);
    course.spike_ns = MAX(part_of_step(search, NOISY_DIVISOR),
                          SPIKE_NOISES * MIN(noise_ns, EVENT_MAX_NS / SPIKE_NOISES));
    return course;
}

/* Returns the delay that all of a set have in a step, or 0, and whether it is a stall. */
static int64_t common_delay_ns(const struct fault_search *search, const struct set_course *course,
                               size_t step, bool *is_stall)
{
    struct usual_work usual = work_usual(search->table, course->set, step);
    int64_t level_ns = window_holds(course->shift.window, step) ? course->shift.level_ns : 0;
    int64_t ns = usual.ns[search->kind] - course->base_ns;

    *is_stall =
        !fault_search_batch_explains(usual.batch, course->base_batch, ns, course->base_ns) &&
        fault_search_is_spike(search, usual.is_steady, ns - level_ns,
                              MAX(course->spike_ns, level_ns));
    if (*is_stall)
        return ns - level_ns;
    return level_ns && usual.is_steady ? MAX(ns, 0) : 0;
}

static bool has_common_delay(const struct fault_search *search, const struct set_course *course)
{
    bool is_stall;

    for (size_t step = search->model->first_steady; step < search->model->steps->count; step++) {
        if (common_delay_ns(search, course, step, &is_stall))
            return true;
    }
    return false;
}

/* Slower kernels cost a rank in proportion to its batch. A straggler's own delay already has the
 * part that falls on its extra work. */
static int64_t delay_of_rank(const struct fault_search *search, const struct work_cell *cell,
                             int64_t common_ns)
{
    int64_t usual_ns =
        work_usual(search->table, search->table->set_of[cell->rank], cell->step).ns[WORK_KERNELS];

    if (search->kind != WORK_KERNELS || search->suspects[cell->rank].is_blamed || usual_ns <= 0)
        return common_ns;
    return llround((double)common_ns / (double)usual_ns * (double)cell->ns[WORK_KERNELS]);
}

void fault_search_common(struct fault_search *search)
{
    uint32_t stall = fault_search_add(search, FAULT_STALL, false);
    uint32_t slowdown = fault_search_add(search, FAULT_SLOWDOWN, true);

    for (size_t set = 0; set < search->table->sets.count; set++) {
        const struct rank_list *ranks = &search->table->sets.items[set];
        struct set_course course = follow_set(search, set);
        bool is_stall;

        if (!has_common_delay(search, &course))
            continue;
        fault_search_widen(search, slowdown, course.shift);
        for (size_t i = 0; i < ranks->count; i++) {
            WORK_EACH (cell, search->table, (size_t)ranks->items[i]) {
                int64_t ns = common_delay_ns(search, &course, cell.step, &is_stall);

                fault_search_add_delay(search, is_stall ? stall : slowdown, &cell,
                                       delay_of_rank(search, &cell, ns));
            }
        }
    }
}
