/* What the findings about faults (stragglers/faults.h) have in common. */
#ifndef ANALYSIS_DIAGNOSE_FINDINGS_FAULT_FINDING_H
#define ANALYSIS_DIAGNOSE_FINDINGS_FAULT_FINDING_H

#include "analysis/diagnose/findings/adviser.h"

#define ALLOCATION_REMEDY                                                               \
    "Allocate once and reuse the memory. Do not call empty_cache() in a step, and try " \
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."

/* Calls `add` for each examined fault that is listed, and whose finding is of the running finder's
 * kind. */
void fault_finding_each(struct adviser *adviser,
                        void (*add)(struct adviser *, const struct fault *));

/* Like finding_add(), and sets whom, where, when and the costs. */
struct perf_finding *fault_finding_add(struct adviser *adviser, const struct fault *fault,
                                       const char *remedy);

/* Sets only the finding's steps. */
void fault_finding_set_when(struct adviser *adviser, const struct fault *fault,
                            struct perf_finding *finding);

/* Appends the subject of a title: "Rank 1 on node2", or "Every rank" and the like. */
void fault_finding_add_who(const struct step_model *model, const struct fault *fault,
                           struct buffer *out);

/* Completes a finding: adds when to its title, and the Python line and costs to its evidence. */
void fault_finding_finish(const struct adviser *adviser, const struct fault *fault,
                          struct perf_finding *finding);

/* Completes the finding of a slow link, once it has its saving, if that link is not always slow. */
void slow_link_add_when(struct adviser *adviser, struct fault *fault, struct perf_finding *finding);

/* Whether the finding about throttling is about this fault. */
bool throttling_explains(const struct step_model *model, const struct fault *fault);

#endif
