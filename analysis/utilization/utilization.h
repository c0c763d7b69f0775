/* How much of the GPUs' peak a job reaches: its FLOPs in a step, their precision, and the time of
 * each kernel against its roofline. Only products count; see products.h.
 *
 * Times come from the steady steps. FLOPs come from the counted steps, which are the sampled ones
 * if operators were sampled, and otherwise the steady ones too. Not thread-safe. */
#ifndef ANALYSIS_UTILIZATION_UTILIZATION_H
#define ANALYSIS_UTILIZATION_UTILIZATION_H

#include "analysis/steps/model.h"
#include "analysis/top/flops.h"
#include "analysis/utilization/gpu_model.h"

/* The kernels of one name, summed over the ranks. */
struct kernel_use {
    uint32_t name;
    bool is_product;
    bool is_graph; /* it stands for a whole CUDA graph, whose kernels are unknown */
    enum precision precision;
    int64_t steady_ns, counted_ns;

    /* Of the products with known FLOPs whose main kernel this is, in the counted steps. */
    flops_sum flops;
    int64_t products, product_ns;
    int64_t roofline_ns; /* the least time that the GPU's arithmetic and memory allow for them */
};

struct utilization {
    struct gpu_model gpu;
    ARRAY(struct kernel_use) kernels; /* those that compute; in no order */
    int64_t kernel_ns;                /* the sum of their steady_ns */
    int64_t product_ns, other_ns;     /* its parts; graphs are in neither */
    int64_t counted_steps;            /* summed over the ranks */

    /* These are of one rank, and NAN if unknown. */
    double flops_per_step, flops_per_s, peak_flops_per_s;
    enum precision precision; /* of most of the FLOPs, and so of the peak */

    /* Why a figure is unknown or incomplete, and what to record for it. Or NULL. */
    const char *note;
};

struct utilization_meter;

/* Borrows the model. Returns NULL when out of memory. */
struct utilization_meter *utilization_create(struct step_model *model);
void utilization_destroy(struct utilization_meter *meter);

/* These take every event, and every match. The events need their arguments. */
void utilization_add_event(struct utilization_meter *meter, const struct event *event);
int utilization_add_match(struct utilization_meter *meter, const struct match *match,
                          struct error *err);

/* After steps_sum_up(): sets the model's `utilization`, which lives as long as the meter. */
int utilization_finish(struct utilization_meter *meter, struct error *err);

/* The time that the average rank spends in one part of a steady step, and in computing. */
double utilization_mean_ns(const struct step_model *model, enum step_part part);
double utilization_compute_ns(const struct step_model *model);

/* Converts a sum of steady_ns to its part of that time. Kernels can run side by side, so it may be
 * less than their mean. */
double utilization_per_step_ns(const struct step_model *model, double steady_ns);

#endif
