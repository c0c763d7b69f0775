#include "analysis/stragglers/faults.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/steps/pipeline_stages.h"
#include "analysis/stragglers/slow_transfers.h"

/* The share of the run's time that a fault must cost. Time on the host varies most by itself, so it
 * takes more there, and more again if no rank has it alone and no batch explains it. */
#define WORTH_SHARE 0.05
#define WORTH_ON_HOST 0.07
#define WORTH_MOVING_ON_HOST 0.10

/* A fault that comes back regularly, or has come to stay, is listed from a smaller share on, if it
 * makes the steps that it hits this much longer. */
#define WORTH_IF_REGULAR 0.01
#define REGULAR_GROWTH 0.09
#define REGULAR_GROWTH_ON_HOST 0.2

/* So is a rank that plainly works longer than its peers, even if they are often busy meanwhile. */
#define WORTH_IF_PLAIN 0.02
#define PLAIN_GROWTH 0.2

/* Irregular delays are taken for hiccups of the machine, unless together they last this long, or
 * one rank's last this many steps. Each of those that hit all ranks must be long too. */
#define HICCUP_NS 250000000
#define HICCUP_STEPS 4
#define MIN_STALL_NS 20000000

/* A hiccup rarely falls in one rank's kernels, or in its wait for input. */
#define RARE_HICCUP_NS 100000000

/* It takes this many delays to say that they move between ranks. */
#define MIN_MOVING_DELAYS 3

/* Outside the model, such delays on the host must each take this share of a step. */
#define MIN_PAUSE_SHARE 0.2

void faults_free(struct faults *faults)
{
    for (size_t i = 0; i < faults->list.count; i++) {
        free(faults->list.items[i].ranks.items);
        free(faults->list.items[i].timing.steps.items);
    }
    free(faults->list.items);
    free(faults->slow_hosts.items);
    free(faults->listed);
    map_free(&faults->sets_hit);
    paged_array_destroy(faults->longest_ns);
    delays_free(&faults->delays);
    work_free(&faults->work);
    places_free(&faults->places);
}

static bool is_on_several_gpu_hosts(const struct step_model *model, const struct rank_list *ranks)
{
    const struct rank *all = model->report->trace.ranks.items;
    int first_host = all[ranks->items[0]].host;

    for (const int *rank = ranks->items; rank < ARRAY_END(*ranks); rank++) {
        if (model->ranks[*rank].has_kernels && first_host >= 0 && all[*rank].host >= 0 &&
            all[*rank].host != first_host)
            return true;
    }
    return false;
}

/* Whether a fault's delays could be noise, whatever they cost. */
static bool may_be_noise(struct faults *faults, const struct fault *fault)
{
    const struct step_model *model = faults->work.model;
    double step_ns = (double)faults->work.step_ns, each_ns = fault_delay_ns(fault);
    bool is_periodic = fault->timing.pattern == PATTERN_PERIODIC;

    /* If other work shrank as much, time has only moved from one kind to another. */
    if (fault->growth_ns < fault->excess_ns / 2)
        return true;
    if (fault_moves(fault))
        return fault->ranks.count < 2 || fault->timing.count < MIN_MOVING_DELAYS;
    if (fault->kind == FAULT_STRAGGLER)
        return fault->is_by_chance && !is_periodic &&
               fault->total_ns < fmin(fault->work == WORK_HOST ? HICCUP_NS : RARE_HICCUP_NS,
                                      HICCUP_STEPS * step_ns);
    if (fault->kind != FAULT_STALL)
        return false;
    if (fault->timing.count > 1 && !strcmp(model->step_source, "ranges") &&
        slow_transfers_are_on_gpus(model, fault) && slow_transfers_take_longer(faults, fault))
        return false;
    /* A job may do more in some steps by design, as when it accumulates gradients. And inferred
     * steps may be mere parts of the true ones. */
    if ((fault->work == WORK_KERNELS || fault->work == WORK_TRANSFERS) && each_ns < step_ns)
        return true;
    if (strcmp(model->step_source, "ranges") != 0)
        return each_ns < HICCUP_NS;
    /* One machine's hiccup does not leave the GPUs of several without work. */
    if (is_on_several_gpu_hosts(model, &fault->ranks))
        return !is_periodic && each_ns < MIN_STALL_NS;
    return !is_periodic && (fault->total_ns < HICCUP_NS || each_ns < MIN_STALL_NS);
}

static bool is_worth_listing(const struct faults *faults, const struct fault *fault)
{
    const struct fault_timing *timing = &fault->timing;
    double share = (double)fault->saving_ns / (double)MAX(faults->work.model->step_ns, 1);
    double usual_ns = (double)(faults->work.model->step_ns - fault->saving_ns);
    bool is_on_host = (fault->work == WORK_HOST || fault->work == WORK_TRANSFERS) &&
                      !slow_transfers_are_on_gpus(faults->work.model, fault);

    if (fault_moves(fault))
        return share >
               (is_on_host && !fault_follows_batches(fault) ? WORTH_MOVING_ON_HOST : WORTH_ON_HOST);
    if (share > (is_on_host ? WORTH_ON_HOST : WORTH_SHARE))
        return true;
    if (fault->kind == FAULT_STRAGGLER && fault->is_shift &&
        fault_delay_ns(fault) > usual_ns * PLAIN_GROWTH)
        return share > WORTH_IF_PLAIN;
    return (timing->pattern == PATTERN_PERIODIC || timing->pattern == PATTERN_SINCE) &&
           share > WORTH_IF_REGULAR &&
           (double)fault->in_step_ns >
               usual_ns * (is_on_host ? REGULAR_GROWTH_ON_HOST : REGULAR_GROWTH);
}

/* Sets what a fault costs, from what it costs in the mean steady step. The steps that the means
 * leave out are not replayed, so the delays in those count in full. */
static void set_cost(const struct faults *faults, struct fault *fault, double steady_ns)
{
    const struct step_model *model = faults->work.model;
    double steps = (double)MAX(model->steady_steps, 1);
    double total_ns = fmax(steady_ns, 0) * steps + fault->sampled_ns;

    fault->saving_ns = llround(fmin(total_ns / steps, (double)model->step_ns));
    fault->in_step_ns =
        llround(fmin(total_ns / (double)MAX(fault->timing.count, 1), (double)EVENT_MAX_NS));
    fault->is_listed = is_worth_listing(faults, fault);
}

/* Keeps a fault among the examined ones, if it is one of the costliest. */
static void examine(struct faults *faults, struct fault *fault)
{
    size_t at = faults->examined_count;

    faults->examined_count = MIN(at + 1, MAX_EXAMINED_FAULTS);
    for (; at && faults->examined[at - 1]->total_ns < fault->total_ns; at--) {
        if (at < MAX_EXAMINED_FAULTS)
            faults->examined[at] = faults->examined[at - 1];
    }
    if (at < MAX_EXAMINED_FAULTS)
        faults->examined[at] = fault;
}

/* Judges a fault by its delays alone, which is usually the most that it can cost. */
static void estimate(struct faults *faults, struct fault *fault)
{
    const struct step_model *model = faults->work.model;

    if (!fault->delays)
        return;
    fault_timing_find(faults, fault);
    rank_list_sort_unique(&fault->ranks);
    if (fault->ranks.count == 1 && model->active_ranks > 1 && fault->work != WORK_TRANSFERS)
        fault->rank = fault->ranks.items[0];
    if (may_be_noise(faults, fault))
        return;
    set_cost(faults, fault,
             (fault->total_ns - fault->sampled_ns) / (double)MAX(model->steady_steps, 1));
    /* Uneven microbatches hold a pipeline up even where they even out within a step. */
    fault->is_listed |= fault_moves(fault) && fault->work == WORK_KERNELS && model->stage_count > 1;
    if (fault->is_listed)
        examine(faults, fault);
}

/* Whether delays that move between ranks lie in the model's own work, which depends on the data. */
static bool is_uneven_work(const struct fault *fault)
{
    return fault->work == WORK_KERNELS ||
           (fault->work == WORK_HOST && (fault_follows_batches(fault) || fault->place.is_in_model));
}

/* Uneven work is evened out and not removed, so its steps count among the usual ones. */
static void forget_delays(struct faults *faults, const struct fault *fault)
{
    size_t slot = fault_slot(fault->work, false);

    for (size_t i = 0; i < faults->work.model->rank_steps->count; i++) {
        const struct step_delays *step = paged_array_get(faults->delays.by_step, i);

        if (step->fault[slot] == fault->number)
            ((struct step_delays *)paged_array_change(faults->delays.by_step, i))->ns[slot] = 0;
    }
}

/* In a host-bound job, a rank that has once fallen behind stays behind. Its GPU then idles, while
 * those of its peers spend the same time waiting for it. No rank's host is slower than another's.
 * The finders of idle time have such a job's cost, except for that of its data loader. */
static void excuse_laggards(struct faults *faults)
{
    for (size_t i = 0; i < faults->examined_count; i++) {
        struct fault *fault = faults->examined[i];

        if (!fault->place.is_no_longer ||
            !faults->work.model->ranks[fault->ranks.items[0]].has_kernels)
            continue;
        if (fault->work == WORK_HOST) {
            fault->is_excused = true;
            fault->is_listed = false;
        } else if (fault->work == WORK_INPUT && !fault_is_common(fault)) {
            fault->kind = FAULT_SHARED;
            fault->rank = UNKNOWN;
        }
    }
}

/* Where all ranks' work varies, a few long steps of one rank are only the tail of that. */
static void drop_tails(struct faults *faults, const struct fault *uneven)
{
    for (struct fault *fault = faults->list.items; fault < ARRAY_END(faults->list); fault++) {
        if (fault->is_by_chance && fault->work == uneven->work &&
            fault->timing.pattern != PATTERN_PERIODIC && fault->total_ns < uneven->total_ns / 2)
            fault->is_listed = false;
    }
}

static void find_uneven(struct faults *faults)
{
    bool is_found = false;

    for (struct fault *fault = faults->list.items; fault < ARRAY_END(faults->list); fault++) {
        if (fault->kind != FAULT_MOVING || !fault->delays)
            continue;
        if (fault->is_listed && !is_found && is_uneven_work(fault)) {
            fault->kind = FAULT_UNEVEN;
            is_found = true;
            drop_tails(faults, fault);
        } else if (fault->work == WORK_HOST) {
            fault->is_listed &=
                fault_delay_ns(fault) > MIN_PAUSE_SHARE * (double)faults->work.step_ns;
        }
        if (fault->kind == FAULT_UNEVEN || !fault->is_listed)
            forget_delays(faults, fault);
    }
}

/* Makes all_fixed fix the faults that are listed so far. Returns how many it fixes. */
static size_t fix_listed(struct faults *faults)
{
    struct what_if *all = &faults->all_fixed;
    size_t count = MIN(faults->slow_hosts.count, CHANGE_MAX_LINKS);

    *all = (struct what_if){0};
    for (size_t i = 0; i < count; i++)
        all->links[i] = replay_fix_link(faults->work.model, &faults->slow_hosts.items[i]);
    for (const struct fault *fault = faults->list.items; fault < ARRAY_END(faults->list); fault++) {
        faults->listed[fault->number] = fault->is_listed;
        if (!fault->is_listed)
            continue;
        all->mended = faults->listed;
        all->even_batches |= fault->kind == FAULT_UNEVEN;
        all->usual_transfers |= fault->work == WORK_TRANSFERS;
        count++;
    }
    return count;
}

/* One fault can hide behind another, so this takes the larger of what it saves to fix only that
 * fault, and to fix it after all the others. `alone` is by number, and all false. */
static void price(struct faults *faults, struct replay *replay, struct fault *fault,
                  const struct what_if *all, int64_t all_ns, bool *alone)
{
    alone[fault->number] = true;
    int64_t first_ns =
        faults->work.model->step_ns - replay_predict(replay, &(struct what_if){.mended = alone});

    alone[fault->number] = faults->listed[fault->number] = false;
    int64_t last_ns = replay_predict(replay, all) - all_ns;

    /* A heavy stage can hide a fault in another one. */
    if (faults->work.model->stage_count > 1 &&
        (double)MAX(first_ns, last_ns) < WORTH_ON_HOST * (double)faults->work.model->step_ns) {
        struct what_if even = *all;

        even.even_stages = true;
        last_ns = replay_predict(replay, &even);
        faults->listed[fault->number] = true;
        last_ns -= replay_predict(replay, &even);
    }
    faults->listed[fault->number] = true;
    fault->is_hidden = first_ns < last_ns / 2;
    set_cost(faults, fault, (double)MAX(first_ns, last_ns));
}

/* A transfer's delay costs less than its length where the rank would have waited anyway. */
static void price_transfers(struct faults *faults, struct replay *replay, struct fault *fault,
                            struct what_if all, int64_t all_ns)
{
    const struct step_model *model = faults->work.model;
    int64_t seen_ns = slow_transfers_cost_ns(model, faults->longest_ns,
                                             (fault->number - 1) * model->steps->count);

    all.usual_transfers = false;
    int64_t replayed_ns = MIN(replay_predict(replay, &all) - all_ns, fault->saving_ns);

    set_cost(faults, fault, (double)slow_transfers_choose_ns(seen_ns, replayed_ns));
}

/* Measures the stages without the listed faults, so that those do not make a stage seem heavy. */
static void measure_stages(struct faults *faults)
{
    struct step_model *model = faults->work.model;
    int64_t *delays_ns = calloc(model->rank_count + 1, sizeof(*delays_ns));

    for (size_t i = 0; delays_ns && i < model->rank_count; i++) {
        WORK_EACH (cell, &faults->work, i) {
            const struct step_delays *step = delays_in(&faults->delays, i, cell.at);
            int64_t ns = delays_sum(step, faults->listed, SIDE_COMPUTE);

            if (stages_count_idle(&model->ranks[i]))
                ns += delays_sum(step, faults->listed, SIDE_IDLE);
            if (cell.is_steady)
                delays_ns[i] += ns / (int64_t)model->ranks[i].steady_steps;
        }
    }
    faults->failed |= !delays_ns || !stages_measure(model, delays_ns);
    free(delays_ns);
}

static void price_all(struct faults *faults, struct replay *replay)
{
    bool *alone = calloc(faults->list.count + 1, sizeof(*alone));
    bool is_only = fix_listed(faults) == 1 && faults->work.model->stage_count == 1;
    struct what_if all = faults->all_fixed;

    if (faults->work.model->stage_count > 1)
        measure_stages(faults);
    for (size_t i = 0; i < faults->examined_count; i++) {
        if (faults->examined[i]->is_listed && faults->examined[i]->work != WORK_KERNELS)
            faults->failed |= !replay_find_starved(replay);
    }
    /* Even batches would remove the other faults too. */
    all.even_batches = false;
    int64_t all_ns = replay_predict(replay, &all);

    faults->failed |= !alone;
    for (size_t i = 0; alone && i < faults->examined_count; i++) {
        struct fault *fault = faults->examined[i];

        if (!fault->is_listed)
            continue;
        if (fault->work == WORK_TRANSFERS)
            price_transfers(faults, replay, fault, all, all_ns);
        else if (fault->kind == FAULT_UNEVEN)
            set_cost(faults, fault, (double)(all_ns - replay_predict(replay, &faults->all_fixed)));
        else if (is_only)
            set_cost(faults, fault, (double)(faults->work.model->step_ns - all_ns));
        else
            price(faults, replay, fault, &all, all_ns, alone);
    }
    /* Many slow ranks hide each other, so they are judged by what it saves to fix them all. */
    bool are_many = faults->examined_count == MAX_EXAMINED_FAULTS;
    double all_share = 1 - (double)all_ns / (double)MAX(faults->work.model->step_ns, 1);

    for (struct fault *fault = faults->list.items; fault < ARRAY_END(faults->list); fault++)
        fault->is_listed &= !are_many || all_share > WORTH_SHARE;
    free(alone);
}

static int prepare(struct faults *faults, struct step_model *model, struct error *err)
{
    faults->longest_ns = paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(int64_t),
                                            MAX_EXAMINED_FAULTS);
    if (!faults->longest_ns || !work_init(&faults->work, model) ||
        !delays_init(&faults->delays, model, faults->work.set_of) ||
        !slow_hosts_find(model->report, &faults->slow_hosts))
        return error_no_memory(err);
    int rc = places_count_pauses(&faults->places, &faults->work, err);

    if (rc == 0)
        work_compare(&faults->work);
    return rc;
}

int faults_find(struct faults *faults, struct step_model *model, struct replay *replay,
                struct error *err)
{
    int rc = prepare(faults, model, err);

    if (rc < 0)
        return rc;
    fault_search_run(faults);
    faults->listed = calloc(faults->list.count + 1, sizeof(*faults->listed));
    if (!faults->listed || faults->failed)
        return error_no_memory(err);
    for (size_t i = 0; i < faults->list.count; i++)
        estimate(faults, &faults->list.items[i]);
    if (faults->examined_count) {
        rc = fault_place_find(faults, err);
        excuse_laggards(faults);
    }
    /* A pipeline's bubble is measured with the usual work, even if it has no fault. */
    if (faults->examined_count || model->stage_count > 1) {
        find_uneven(faults);
        faults->failed |= !delays_measure(&faults->delays);
        replay_set_delays(replay, &faults->delays);
    }
    if (faults->examined_count)
        price_all(faults, replay);
    fix_listed(faults);
    if (faults->examined_count && model->stage_count > 1)
        measure_stages(faults);
    if (rc == 0 && model->stage_count > 1)
        rc = fault_stage_find(faults, err);
    return rc == 0 && faults->failed ? error_no_memory(err) : rc;
}
