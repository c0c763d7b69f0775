#include "analysis/stragglers/slow_transfers.h"

#include <math.h>

#include "base/median.h"

/* The usual step is the median of at most this many. */
#define MAX_SAMPLED_STEPS 255

/* How many scattered kinds must fit in memory together. */
#define RESIDENT_KINDS 64

/* A link is always slow if it is so in this share of the steps in which it is used. */
#define ALWAYS_SHARE 0.9

struct step_total {
    double ns, usual_ns;
};

/* One kind's operations in the steps that a fault hits, and in the others. */
struct kind_times {
    double hit_ns, other_ns;
    uint32_t hit, others;
};

bool slow_transfers_are_on_gpus(const struct step_model *model, const struct fault *fault)
{
    return fault->work == WORK_TRANSFERS && model->has_nccl &&
           model->ranks[fault->ranks.items[0]].has_kernels;
}

static void add_operation(const struct faults *faults, const struct fault *fault,
                          const struct rank_op *operation, struct paged_array *kinds)
{
    const struct step_model *model = faults->work.model;

    if (!steps_is_steady_at(model, operation->rank, operation->start_ns))
        return;
    size_t step = steps_begun_by(model, operation->rank, operation->start_ns) - 1;
    const struct step_delays *delays = delays_in(&faults->delays, operation->rank, step);
    struct kind_times *kind = paged_array_change(kinds, operation->kind);

    if (delays->fault[fault_slot(WORK_TRANSFERS, true)] == fault->number) {
        kind->hit_ns += (double)operation->transfer_ns;
        kind->hit++;
    } else {
        kind->other_ns += (double)operation->transfer_ns;
        kind->others++;
    }
}

bool slow_transfers_take_longer(struct faults *faults, const struct fault *fault)
{
    struct step_model *model = faults->work.model;
    struct paged_array *kinds = paged_array_create(&model->pager, MODEL_SMALL_PERCENT,
                                                   sizeof(struct kind_times), RESIDENT_KINDS);
    struct graph_transfer transfer;
    double longer_ns = 0;

    if (!kinds) {
        faults->failed = true;
        return false;
    }
    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        /* Without their sizes, transfers of one kind need not be the same. */
        for (size_t i = 0; transfer.bytes != UNKNOWN && i < transfer.count; i++) {
            struct rank_op operation = model_op(model, transfer.first + i);

            add_operation(faults, fault, &operation, kinds);
        }
    }
    for (size_t i = 0; i < model->kind_count; i++) {
        const struct kind_times *kind = paged_array_get(kinds, i);

        if (kind->others)
            longer_ns += kind->hit_ns - kind->hit * kind->other_ns / kind->others;
    }
    paged_array_destroy(kinds);
    return longer_ns > fault->excess_ns / 2;
}

int64_t slow_transfers_cost_ns(const struct step_model *model, struct paged_array *delays_ns,
                               size_t first)
{
    int64_t others_ns[MAX_SAMPLED_STEPS];
    size_t others = 0;
    double hit = 0, hit_ns = 0, most_ns = 0;

    for (size_t i = model->first_steady; i < model->steps->count; i++) {
        struct job_step step = model_step(model, i);
        int64_t delay_ns = *(const int64_t *)paged_array_get(delays_ns, first + i);

        if (model->left_out && step.sampled)
            continue;
        if (delay_ns > 0) {
            hit++;
            hit_ns += (double)step.duration_ns;
            most_ns += (double)delay_ns;
        } else if (others < MAX_SAMPLED_STEPS) {
            others_ns[others++] = step.duration_ns;
        }
    }
    if (others)
        most_ns = CLAMP(hit_ns - hit * (double)median_of(others_ns, others), 0, most_ns);
    return llround(fmin(most_ns / (double)MAX(model->steady_steps, 1), (double)model->step_ns));
}

struct paged_array *slow_transfers_create_steps(struct step_model *model)
{
    return paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct step_total), 1);
}

void slow_transfers_add(const struct step_model *model, struct paged_array *steps,
                        const struct rank_op *operation, double ns, double usual_ns)
{
    if (!steps_is_steady_at(model, operation->rank, operation->start_ns))
        return;
    size_t own = steps_begun_by(model, operation->rank, operation->start_ns) - 1;
    struct step_total *total =
        paged_array_change(steps, model_rank_step(model, &model->ranks[operation->rank], own).step);

    total->ns += ns;
    total->usual_ns += usual_ns;
}

/* Gives each step in which the link is slow its delay. Returns whether it is slow in some steps
 * only. */
static bool find_delays(const struct step_model *model, struct paged_array *steps, double ratio,
                        struct paged_array *delays_ns)
{
    double used = 0, slow = 0;

    for (size_t i = model->first_steady; i < model->steps->count; i++) {
        const struct step_total *total = paged_array_get(steps, i);

        used += total->ns > 0;
        if (total->ns <= ratio * total->usual_ns)
            continue;
        slow++;
        *(int64_t *)paged_array_change(delays_ns, i) =
            llround(CLAMP(total->ns - total->usual_ns, 1, (double)EVENT_MAX_NS));
    }
    return slow > 0 && slow < ALWAYS_SHARE * used;
}

bool slow_transfers_find_when(struct step_model *model, struct paged_array *steps, double ratio,
                              struct fault *fault)
{
    struct faults alone = {
        .work.model = model,
        .longest_ns = paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(int64_t), 1),
    };

    *fault = (struct fault){.number = 1, .kind = FAULT_STRAGGLER, .work = WORK_TRANSFERS};
    alone.failed = !steps || !alone.longest_ns;
    if (!alone.failed && find_delays(model, steps, ratio, alone.longest_ns)) {
        fault_timing_find(&alone, fault);
        fault->saving_ns = slow_transfers_cost_ns(model, alone.longest_ns, 0);
    }
    paged_array_destroy(steps);
    paged_array_destroy(alone.longest_ns);
    return !alone.failed;
}
