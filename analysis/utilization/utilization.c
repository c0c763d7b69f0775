#include "analysis/utilization/utilization.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/slices.h"
#include "analysis/utilization/kernel_names.h"
#include "analysis/utilization/products.h"
#include "base/text.h"

/* The FLOPs are unknown if more than this share of the products' time has none. */
#define MAX_UNCOUNTED_SHARE 0.1

/* One run of a kernel, kept until the steps are known. */
struct kernel_run {
    int64_t start_ns, duration_ns;
    int64_t flops; /* as the profiler recorded them, or 0 */
    uint32_t rank, use;
};

struct step_window {
    uint32_t rank;
    size_t index; /* in model.rank_steps */
    int64_t start_ns, end_ns;
    bool is_steady, is_counted;
};

struct utilization_meter {
    struct utilization result;
    struct step_model *model;
    struct trace *trace;
    struct slices slices;
    struct products *products;
    struct spill_buffer *runs;
    struct id_cache use_by_name;   /* the index in result.kernels, plus one */
    uint64_t *devices;             /* by rank: a bit for each GPU that ran its kernels */
    struct paged_array *has_flops; /* a bool for each of model.rank_steps */
    struct step_window last_step;
    bool is_mig, kernels_have_flops, has_graphs, has_empty_graphs;

    /* Sums over the counted steps. */
    flops_sum flops[PRECISION_UNKNOWN + 1];
    int64_t unknown_products;
};

struct utilization_meter *utilization_create(struct step_model *model)
{
    struct utilization_meter *meter = calloc(1, sizeof(*meter));

    if (!meter)
        return NULL;
    meter->model = model;
    meter->trace = meter->slices.trace = &model->report->trace;
    meter->products = products_create(meter->trace, model->pager.budget);
    meter->runs = spill_buffer_create(model->pager.budget, MODEL_SMALL_PERCENT);
    meter->devices = calloc(model->rank_count + 1, sizeof(*meter->devices));
    meter->has_flops = paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(bool), 1);
    if (meter->products && meter->has_flops && meter->runs && meter->devices)
        return meter;
    utilization_destroy(meter);
    return NULL;
}

void utilization_destroy(struct utilization_meter *meter)
{
    if (!meter)
        return;
    free(meter->result.kernels.items);
    slices_free(&meter->slices);
    products_destroy(meter->products);
    spill_buffer_destroy(meter->runs);
    paged_array_destroy(meter->has_flops);
    id_cache_free(&meter->use_by_name);
    free(meter->devices);
    free(meter);
}

/* Finds or adds a kernel's row. Returns NULL when out of memory, which is noted in the trace. */
static struct kernel_use *use_of(struct utilization_meter *meter, uint32_t name)
{
    uint32_t *number = id_cache_at(&meter->use_by_name, name);

    if (number && !*number) {
        const char *text = trace_name(meter->trace, name);
        struct kernel_use use = {name, kernel_name_is_product(text), !strcmp(text, "CUDA graph"),
                                 .precision = kernel_name_precision(text)};

        if (ARRAY_PUSH(meter->result.kernels, use))
            *number = (uint32_t)meter->result.kernels.count;
    }
    meter->trace->failed |= !number || !*number;
    return number && *number ? &meter->result.kernels.items[*number - 1] : NULL;
}

static bool computes(struct utilization_meter *meter, const struct event *event)
{
    return event->category == CATEGORY_KERNEL && event->shape == SHAPE_SLICE &&
           event_is_counted(event) && !event_communicates(event) &&
           !trace_is_nccl_kernel(meter->trace, event->name);
}

static void add_kernel(struct utilization_meter *meter, const struct event *event)
{
    const struct kernel_use *use = use_of(meter, event->name);
    uint64_t uuid = (uint64_t)fields_get(&event->fields, FIELD_DEVICE_UUID, 0);

    if (!use)
        return;
    struct kernel_run run = {event->start_ns, event->end_ns - event->start_ns,
                             .rank = trace_rank_of(meter->trace, event),
                             .use = (uint32_t)(use - meter->result.kernels.items)};

    if (slices_args_mention(&meter->slices, event, FLOPS_RECORDED))
        run.flops = flops_recorded(slices_args(&meter->slices, event));
    meter->has_graphs |= use->is_graph;
    meter->kernels_have_flops |= run.flops > 0;
    meter->devices[run.rank] |= UINT64_C(1) << (fields_get(&event->fields, FIELD_DEVICE, 0) & 63);
    meter->is_mig |= uuid && text_after(trace_name(meter->trace, uuid), "MIG-");
    spill_buffer_add(meter->runs, &run, sizeof(run));
}

void utilization_add_event(struct utilization_meter *meter, const struct event *event)
{
    if (event->category == CATEGORY_SAMPLE)
        gpu_model_add_sample(&meter->result.gpu, meter->trace, event);
    else if (event->category == CATEGORY_CPU_OP && event->shape == SHAPE_SLICE)
        products_add_slice(meter->products, event);
    else if (computes(meter, event))
        add_kernel(meter, event);
}

int utilization_add_match(struct utilization_meter *meter, const struct match *match,
                          struct error *err)
{
    const struct event *call = NULL;
    int rc = 0;

    if (match->kind != MATCH_LAUNCH)
        return 0;
    for (size_t i = 0; !call && i < match->count; i++) {
        if (event_is_cuda_call(&match->members[i].event))
            call = &match->members[i].event;
    }
    /* A call with one kernel is by far the most common, and is taken for a plain launch. */
    bool is_graph =
        call && match->count != 2 && strstr(trace_name(meter->trace, call->name), "GraphLaunch");

    meter->has_graphs |= is_graph;
    if (!products_exist(meter->products))
        return 0;
    meter->has_empty_graphs |= is_graph && match->count == 1;
    for (size_t i = 0; rc == 0 && call && i < match->count; i++) {
        const struct event *event = &match->members[i].event;
        const struct kernel_use *use = computes(meter, event) ? use_of(meter, event->name) : NULL;

        if (use)
            rc = products_add_launch(meter->products, call, event, use->is_product, err);
    }
    return rc;
}

/* The GPU lags behind the host, so the time in which operators were sampled does not tell which
 * step they belong to there. Their kernels do. */
static bool is_counted_by_kernels(const struct rank_model *rank)
{
    return rank->has_sampled_operators && rank->has_kernels;
}

/* Takes the index among the rank's own steps. */
static struct step_window window_of(const struct utilization_meter *meter, uint32_t number,
                                    size_t index)
{
    const struct rank_model *rank = &meter->model->ranks[number];
    struct rank_step step = model_rank_step(meter->model, rank, index);
    struct step_window window = {number,         rank->steps.first + index,
                                 step.start_ns,  step.end_ns,
                                 step.is_steady, step.is_steady};

    if (is_counted_by_kernels(rank))
        window.is_counted = *(const bool *)paged_array_get(meter->has_flops, window.index);
    else if (rank->has_sampled_operators)
        window.is_counted = step.parts[PART_SAMPLED] > 0;
    return window;
}

/* Finds the rank's step at a time. The next time is mostly in the same one. */
static const struct step_window *step_at(struct utilization_meter *meter, uint32_t number,
                                         int64_t time_ns)
{
    static const struct step_window outside;
    struct step_window *last = &meter->last_step;

    if (last->rank == number && last->start_ns <= time_ns && time_ns < last->end_ns)
        return last;
    size_t begun = steps_begun_by(meter->model, number, time_ns);

    if (!begun)
        return &outside;
    *last = window_of(meter, number, begun - 1);
    return time_ns < last->end_ns ? last : &outside;
}

static void add_up(int64_t *sum_ns, int64_t ns)
{
    if (__builtin_add_overflow(*sum_ns, ns, sum_ns))
        *sum_ns = INT64_MAX;
}

/* The kernel's name knows best. Floats that beat the GPU's peak for them ran as TF32. */
static enum precision precision_of(const struct utilization_meter *meter,
                                   const struct product *product, const struct kernel_use *use)
{
    double fp32_per_s = gpu_peak_flops_per_s(meter->result.gpu.peaks, PRECISION_FP32);

    if (use && use->precision != PRECISION_UNKNOWN)
        return use->precision;
    if (use && product->precision == PRECISION_FP32 && fp32_per_s > 0 &&
        gpu_peak_flops_per_s(meter->result.gpu.peaks, PRECISION_TF32) > 0 &&
        (double)product->flops > fp32_per_s * (double)product->kernel_ns / 1e9)
        return PRECISION_TF32;
    return product->precision;
}

static double roofline_ns(const struct gpu_peaks *gpu, const struct product *product,
                          enum precision precision)
{
    double flops_per_s = gpu_peak_flops_per_s(gpu, precision);

    if (flops_per_s <= 0)
        return (double)product->kernel_ns;
    double bytes = (double)product->elements * precision_bytes(precision);
    double memory_ns = gpu->memory_gb_per_s > 0 ? bytes / gpu->memory_gb_per_s : 0;

    return fmax((double)product->flops / flops_per_s * 1e9, memory_ns);
}

static void count_product(void *context, const struct product *product)
{
    struct utilization_meter *meter = context;
    const struct step_window *step = step_at(meter, product->rank, product->start_ns);

    if (step == &meter->last_step && product->kernel && product->flops > 0 &&
        is_counted_by_kernels(&meter->model->ranks[product->rank])) {
        *(bool *)paged_array_change(meter->has_flops, step->index) = true;
        meter->last_step.is_counted = true;
    }
    if (!step->is_counted)
        return;
    if (product->flops == FLOPS_UNKNOWN) {
        meter->unknown_products++;
        return;
    }
    struct kernel_use *use = product->kernel ? use_of(meter, product->kernel) : NULL;
    enum precision precision = precision_of(meter, product, use);

    meter->flops[precision] += (flops_sum)product->flops;
    if (!use)
        return;
    use->is_product = true;
    use->flops += (flops_sum)product->flops;
    use->products++;
    add_up(&use->product_ns, product->kernel_ns);
    add_up(&use->roofline_ns, llround(fmin(roofline_ns(meter->result.gpu.peaks, product, precision),
                                           (double)EVENT_MAX_NS)));
}

static int count_runs(struct utilization_meter *meter, struct error *err)
{
    struct kernel_run run;

    for (int64_t at = 0; at < spill_buffer_size(meter->runs); at += sizeof(run)) {
        const void *kept = spill_buffer_get(meter->runs, at, sizeof(run));

        if (!kept)
            break;
        memcpy(&run, kept, sizeof(run));
        struct kernel_use *use = &meter->result.kernels.items[run.use];
        const struct step_window *step = step_at(meter, run.rank, run.start_ns);

        if (step->is_steady)
            add_up(&use->steady_ns, run.duration_ns);
        if (step->is_counted)
            add_up(&use->counted_ns, run.duration_ns);
        if (run.flops)
            count_product(meter, &(struct product){run.rank, run.start_ns, run.flops, 0,
                                                   PRECISION_UNKNOWN, use->name, run.duration_ns});
    }
    return spill_buffer_check(meter->runs, err);
}

/* Counts the steps that have the FLOPs, and returns the mean number of GPUs of a rank. */
static double count_steps_and_gpus(struct utilization_meter *meter)
{
    const struct step_model *model = meter->model;
    double gpus = 0, ranks = 0;

    for (size_t i = 0; i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];

        if (!rank->has_kernels && !rank->has_host_operations)
            continue;
        for (size_t at = 0; at < rank->steps.count; at++)
            meter->result.counted_steps += window_of(meter, (uint32_t)i, at).is_counted;
        gpus += __builtin_popcountll(meter->devices[i]);
        ranks += meter->devices[i] != 0;
    }
    return ranks > 0 ? gpus / ranks : 0;
}

/* Sums the kernels' times. Returns the share of the products' time that has no FLOPs. */
static double sum_kernels(struct utilization *result)
{
    int64_t counted_ns = 0, known_ns = 0;

    for (const struct kernel_use *use = result->kernels.items; use < ARRAY_END(result->kernels);
         use++) {
        add_up(&result->kernel_ns, use->steady_ns);
        if (!use->is_graph)
            add_up(use->is_product ? &result->product_ns : &result->other_ns, use->steady_ns);
        if (use->is_graph || use->is_product)
            add_up(&counted_ns, use->counted_ns);
        add_up(&known_ns, use->product_ns);
    }
    return counted_ns ? 1 - (double)known_ns / (double)counted_ns : 0;
}

/* Chooses the precision with the most FLOPs, or without those, the most time. */
static enum precision choose_precision(const struct utilization_meter *meter, bool by_flops)
{
    flops_sum weights[PRECISION_UNKNOWN + 1] = {0};
    enum precision best = PRECISION_UNKNOWN;

    if (by_flops)
        memcpy(weights, meter->flops, sizeof(weights));
    for (size_t i = 0; !by_flops && i < meter->result.kernels.count; i++) {
        const struct kernel_use *use = &meter->result.kernels.items[i];

        if (use->is_product)
            weights[use->precision] += (flops_sum)use->steady_ns;
    }
    for (enum precision each = 0; each < PRECISION_UNKNOWN; each++) {
        if (weights[each] > weights[best])
            best = each;
    }
    return best;
}

/* Returns why the FLOPs of a step are unknown, or NULL if they are known. */
static const char *explain_flops(const struct utilization_meter *meter, flops_sum flops,
                                 double uncounted)
{
    bool has_kernels = meter->result.product_ns > 0;

    if (!flops && meter->result.other_ns && uncounted == 0 && !meter->unknown_products)
        return "No kernel is recognised as a matrix product, a convolution or attention.";
    if (!flops && meter->has_graphs)
        return "FLOPs come from the shapes of PyTorch's operators, and CUDA graphs have none. If "
               "the job uses PyTorch, record it in eager mode, with gpuagent --pytorch or "
               "torch.profiler's record_shapes=True.";
    if (!flops)
        return "FLOPs come from the shapes of PyTorch's operators. If the job uses PyTorch, record "
               "them with gpuagent --pytorch (which has them in step 1 and in each capture), or "
               "with torch.profiler's record_shapes=True.";
    if (meter->unknown_products && (!has_kernels || uncounted > MAX_UNCOUNTED_SHARE))
        return "Some operators lack the shapes or strides that their FLOPs need. Record with a "
               "recent torch.profiler and record_shapes=True.";
    if (uncounted > MAX_UNCOUNTED_SHARE && !meter->has_graphs)
        return "Over a tenth of the products' time has no FLOPs: it is in custom operators, for "
               "which no formula is known, or was launched before the trace began.";
    if (uncounted > MAX_UNCOUNTED_SHARE)
        return "Over a tenth of the products' time has no FLOPs: it is in CUDA graphs or custom "
               "operators, or was launched before the trace began. Record whole steps in eager "
               "mode.";
    return NULL;
}

static const char *explain_peak(const struct utilization_meter *meter)
{
    const struct gpu_model *gpu = &meter->result.gpu;

    if (!meter->result.kernel_ns)
        return "The trace has no GPU kernels, so there is no peak to compare with.";
    if (gpu->is_mixed)
        return "The job's GPUs are of different models. Give one peak to 'collector predict "
               "--peak-tflops'.";
    if (!*gpu->name)
        return "The trace does not name the GPU. Give its peak to 'collector predict "
               "--peak-tflops'.";
    return "This GPU's peak is not known. Give it to 'collector predict --peak-tflops'.";
}

static void sum_up(struct utilization_meter *meter)
{
    struct utilization *result = &meter->result;
    double gpus = count_steps_and_gpus(meter), uncounted = sum_kernels(result);
    double unrecorded = utilization_mean_ns(meter->model, PART_UNRECORDED) /
                        fmax(utilization_compute_ns(meter->model), 1);
    flops_sum flops = 0;

    if (meter->has_empty_graphs)
        uncounted = fmax(uncounted, unrecorded);
    for (size_t i = 0; i < ARRAY_LEN(meter->flops); i++)
        flops += meter->flops[i];
    result->note = explain_flops(meter, flops, uncounted);
    result->precision = choose_precision(meter, !result->note);
    result->flops_per_step = result->note ? NAN : (double)flops / (double)result->counted_steps;
    result->flops_per_s = result->flops_per_step / (double)meter->model->step_ns * 1e9;
    result->peak_flops_per_s = gpus * gpu_peak_flops_per_s(result->gpu.peaks, result->precision);
    if (result->peak_flops_per_s <= 0)
        result->peak_flops_per_s = NAN;
    if (result->note)
        return;
    if (isnan(result->peak_flops_per_s)) {
        result->note = explain_peak(meter);
    } else if (result->flops_per_s > result->peak_flops_per_s) {
        result->peak_flops_per_s = NAN;
        result->note = "The FLOPs exceed the GPU's peak, so they include work that was skipped, "
                       "such as the masked half of causal attention.";
    } else if (unrecorded > MAX_UNCOUNTED_SHARE && !meter->model->has_gpu_gaps) {
        result->note = "The rate is a lower bound, since the GPU also ran work from before the "
                       "trace. Record more steps.";
    } else if (uncounted > MAX_UNCOUNTED_SHARE / 10) {
        result->note = "The FLOPs leave out custom operators and CUDA graphs, which have up to a "
                       "tenth of the products' time.";
    }
}

int utilization_finish(struct utilization_meter *meter, struct error *err)
{
    uint64_t devices = 0;

    for (size_t i = 0; i < meter->model->rank_count; i++)
        devices |= meter->devices[i];
    gpu_model_add_sources(&meter->result.gpu, meter->trace, devices);

    /* On ROCm, kernels may number their devices differently from the header. */
    if (!*meter->result.gpu.name)
        gpu_model_add_sources(&meter->result.gpu, meter->trace, UINT64_MAX);
    if (meter->is_mig)
        meter->result.gpu.peaks = NULL;
    meter->has_flops->count = meter->model->rank_steps->count;
    int rc =
        meter->kernels_have_flops ? 0 : products_visit(meter->products, count_product, meter, err);

    if (rc == 0)
        rc = count_runs(meter, err);
    if (rc < 0)
        return rc;
    sum_up(meter);
    meter->model->utilization = &meter->result;
    return 0;
}

double utilization_mean_ns(const struct step_model *model, enum step_part part)
{
    double sum_ns = 0;

    for (size_t i = 0; i < model->rank_count; i++)
        sum_ns += (double)model->ranks[i].parts[part];
    return sum_ns / (double)MAX(model->active_ranks, 1);
}

double utilization_compute_ns(const struct step_model *model)
{
    return utilization_mean_ns(model, PART_COMPUTE) + utilization_mean_ns(model, PART_OVERLAP);
}

double utilization_per_step_ns(const struct step_model *model, double steady_ns)
{
    double steps = 0;

    for (size_t i = 0; i < model->rank_count; i++)
        steps += (double)model->ranks[i].steady_steps;
    double share = steady_ns / (double)MAX(model->utilization->kernel_ns, 1);

    return fmin(steady_ns / fmax(steps, 1), share * utilization_compute_ns(model));
}
