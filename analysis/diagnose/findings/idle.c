/* Reports time in which a rank neither computes nor communicates, by what it does instead. */
#include "analysis/diagnose/findings/adviser.h"

/* Idle time with no known reason is a finding only if it is over a quarter of a step. */
#define UNEXPLAINED_DIVISOR 4

static void add_idle_time(struct adviser *adviser, enum step_part part, const char *title,
                          const char *when, const char *remedy)
{
    struct part_mean idle = adviser_mean(adviser, part);
    struct perf_finding *finding = finding_add(adviser, idle.ns, idle.worst_rank, remedy);

    buffer_add_string(&finding->title, title);
    buffer_printf(&finding->evidence, "The average rank is idle for %s%s %s.",
                  text_duration((double)idle.ns).text, adviser->per_step, when);
}

void find_pageable_copies(struct adviser *adviser)
{
    add_idle_time(
        adviser, PART_PAGEABLE, "Copies use pageable host memory",
        "during copies from or to pageable memory",
        "Pin the host's buffers (pin_memory=True, cudaHostAlloc) and copy asynchronously.");
}

void find_exposed_copies(struct adviser *adviser)
{
    add_idle_time(adviser, PART_COPY, "Copies are not overlapped with compute", "during copies",
                  "Copy on a separate stream while kernels run, or copy less.");
}

void find_launch_bound(struct adviser *adviser)
{
    add_idle_time(adviser, PART_LAUNCH_GAP,
                  "Launch-bound: the GPU waits for the CPU to launch kernels",
                  "in short gaps that end when the next kernel is launched",
                  "Launch fewer, larger kernels: use CUDA graphs, fused or compiled operations, or "
                  "a larger batch.");
}

void find_input_starvation(struct adviser *adviser)
{
    add_idle_time(adviser, PART_INPUT, "Input-bound: the job waits for its data",
                  "while it loads data",
                  "Use more data loader workers, prefetch more, or keep the data closer.");
}

/* Reports the idle time that the findings above do not explain, as far as every GPU has it. */
void find_idle_gpu(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    int64_t least_ns = INT64_MAX;

    for (size_t i = 0; i < model->rank_count; i++) {
        const int64_t *parts = model->ranks[i].parts;
        int64_t explained_ns =
            parts[PART_PAGEABLE] + parts[PART_COPY] + parts[PART_INPUT] + parts[PART_LAUNCH_GAP];

        if (model->ranks[i].active && model->ranks[i].has_kernels)
            least_ns = MIN(least_ns, parts[PART_IDLE] - explained_ns);
    }
    if (least_ns == INT64_MAX || least_ns <= model->step_ns / UNEXPLAINED_DIVISOR)
        return;
    struct perf_finding *finding =
        finding_add(adviser, least_ns, UNKNOWN,
                    "Run 'collector top --cpu' to see what the CPU does meanwhile.");

    buffer_add_string(&finding->title, "The GPU is idle, and the trace does not show why");
    buffer_printf(&finding->evidence, "Every GPU has at least %s of unexplained idle time%s.",
                  text_duration((double)least_ns).text, adviser->per_step);
}
