/* Finds which model of GPU a job ran on: from the hosts' samples in a live trace, and from the
 * "deviceProperties" in the header of an imported file. */
#ifndef ANALYSIS_UTILIZATION_GPU_MODEL_H
#define ANALYSIS_UTILIZATION_GPU_MODEL_H

#include "analysis/utilization/gpu_peaks.h"
#include "merge/trace.h"

/* All zeroes is empty. */
struct gpu_model {
    char name[96];                 /* the first that was seen, or empty */
    const struct gpu_peaks *peaks; /* NULL if they are unknown, or if the models differ */
    bool is_mixed;
};

/* Takes an event of CATEGORY_SAMPLE. */
void gpu_model_add_sample(struct gpu_model *model, const struct trace *trace,
                          const struct event *event);

/* Call these after the events have been read. Running out of memory is noted in the trace. */

/* Fills in the trace's `gpus` from its `sources`, unless it has some. */
void gpu_model_list_sources(struct trace *trace);

/* Adds those GPUs. `devices` has a bit for each ordinal that ran kernels. */
void gpu_model_add_sources(struct gpu_model *model, struct trace *trace, uint64_t devices);

#endif
