/* Reports heavy matrix products, convolutions and attention that the GPU could run much faster:
 * those in 32-bit floats beside idle tensor cores, and those far below their roofline. */
#include <math.h>

#include "analysis/diagnose/findings/adviser.h"
#include "analysis/utilization/kernel_names.h"
#include "analysis/utilization/utilization.h"

/* Tensor cores must be this many times as fast as 32-bit floats to be worth the change. */
#define MIN_TENSOR_SPEED 1.5

/* For a GPU that the trace does not name: their speed on an A100, which is about an H100's too. */
#define USUAL_TENSOR_SPEED 8

/* Good kernels reach 50 to 80% of the roofline. Short ones are bound by latency instead. */
#define SLOW_BELOW 0.25
#define GOOD_SHARE 0.8
#define MIN_MEAN_NS 100000

/* Kernels that are slow for the same reason. */
struct slow_kernels {
    const struct kernel_use *heaviest;
    size_t count;
    int64_t steady_ns, saving_ns; /* sums over ranks and steps */
};

static void add_kernel(struct slow_kernels *slow, const struct trace *trace,
                       const struct kernel_use *kernel, double speed_up)
{
    const struct kernel_use *best = slow->heaviest;
    int64_t ns = MIN(kernel->steady_ns, EVENT_MAX_NS - slow->steady_ns);

    if (!best || kernel->steady_ns > best->steady_ns ||
        (kernel->steady_ns == best->steady_ns &&
         strcmp(trace_name(trace, kernel->name), trace_name(trace, best->name)) < 0))
        slow->heaviest = kernel;
    slow->count++;
    slow->steady_ns += ns;
    slow->saving_ns += llround((double)ns * (1 - 1 / speed_up));
}

/* Adds the finding, and begins its evidence. Returns NULL if the kernels are not heavy enough. */
static struct perf_finding *add_finding(struct adviser *adviser, const struct slow_kernels *slow,
                                        const char *title, const char *remedy)
{
    const struct step_model *model = adviser->model;
    double saved_ns = utilization_per_step_ns(model, (double)slow->saving_ns);
    double compute_ns = utilization_compute_ns(model);

    if (!slow->heaviest || saved_ns <= (double)model->step_ns / WORTH_DIVISOR)
        return NULL;
    struct what_if change = adviser->all_fixed;

    change.compute_speed = compute_ns / fmax(compute_ns - saved_ns, 1);
    int64_t saving_ns = adviser->all_fixed_ns - replay_predict(adviser->replay, &change);
    struct perf_finding *finding =
        finding_add(adviser, MIN(saving_ns, llround(saved_ns)), UNKNOWN, remedy);

    buffer_add_string(&finding->title, title);
    buffer_add_string(&finding->where, trace_name(&model->report->trace, slow->heaviest->name));
    buffer_printf(&finding->evidence,
                  "The average rank spends %s%s in such kernels, of %zu kind%s.",
                  text_duration(utilization_per_step_ns(model, (double)slow->steady_ns)).text,
                  adviser->per_step, slow->count, text_plural((int64_t)slow->count));
    return finding;
}

/* The precision in which tensor cores could take over 32-bit products. */
static enum precision tensor_precision(const struct gpu_peaks *gpu)
{
    return !gpu || gpu->tflops[PRECISION_TF32] > 0 ? PRECISION_TF32 : PRECISION_FP16;
}

/* How many times as fast a kernel could be on tensor cores, or 0 if that does not apply. */
static double tensor_speed(const struct step_model *model, const struct kernel_use *kernel)
{
    const struct gpu_peaks *gpu = model->utilization->gpu.peaks;

    if (!kernel->is_product || !kernel->steady_ns || kernel->precision != PRECISION_FP32)
        return 0;
    if (gpu)
        return gpu->tflops[tensor_precision(gpu)] / gpu->tflops[PRECISION_FP32];
    return kernel_name_implies_tensor_cores(trace_name(&model->report->trace, kernel->name))
               ? USUAL_TENSOR_SPEED
               : 0;
}

static void add_floats(struct adviser *adviser, const struct slow_kernels *slow)
{
    const struct gpu_peaks *gpu = adviser->model->utilization->gpu.peaks;
    enum precision better = tensor_precision(gpu);
    struct perf_finding *finding = add_finding(
        adviser, slow, "Matrix products run in 32-bit floats, without the tensor cores",
        better == PRECISION_TF32
            ? "Use bfloat16 (torch.autocast), or allow TF32: "
              "torch.set_float32_matmul_precision('high'). Check the model's accuracy."
            : "Use mixed precision (torch.autocast with float16). Check the model's accuracy.");

    if (finding && gpu)
        buffer_printf(&finding->evidence, " The peak of the %s is %s/s in fp32, and %s/s in %s.",
                      gpu->model, text_flops(gpu_peak_flops_per_s(gpu, PRECISION_FP32)).text,
                      text_flops(gpu_peak_flops_per_s(gpu, better)).text, precision_name(better));
    else if (finding)
        buffer_printf(&finding->evidence,
                      " The saving assumes tensor cores that are %d times as fast, as an A100's.",
                      USUAL_TENSOR_SPEED);
}

static double roofline_share(const struct kernel_use *kernel)
{
    return (double)MAX(kernel->roofline_ns, 1) / (double)kernel->product_ns;
}

/* The products with known FLOPs must be most of the kernel's runs, to stand for all of them. */
static bool is_below_roofline(const struct kernel_use *kernel)
{
    return kernel->products && kernel->product_ns / kernel->products >= MIN_MEAN_NS &&
           kernel->product_ns > kernel->counted_ns / 2 && roofline_share(kernel) < SLOW_BELOW;
}

static void add_below_roofline(struct adviser *adviser, const struct slow_kernels *slow)
{
    struct perf_finding *finding = add_finding(
        adviser, slow, "Heavy kernels run far below the GPU's roofline",
        "Make their matrices' dimensions multiples of 64, let the library tune itself "
        "(torch.backends.cudnn.benchmark, max-autotune), and check what else uses the GPU.");

    if (!finding)
        return;
    const struct kernel_use *worst = slow->heaviest;

    buffer_printf(&finding->evidence,
                  " The heaviest reaches %s/s, which is %.2g%% of what the arithmetic and memory "
                  "of the %s allow for its shapes.",
                  text_flops((double)worst->flops / (double)worst->product_ns * 1e9).text,
                  100 * roofline_share(worst), adviser->model->utilization->gpu.peaks->model);
}

void find_slow_kernels(struct adviser *adviser)
{
    const struct utilization *use = adviser->model->utilization;
    const struct trace *trace = &adviser->model->report->trace;
    struct slow_kernels floats = {0}, below = {0};

    for (size_t i = 0; use && i < use->kernels.count; i++) {
        const struct kernel_use *kernel = &use->kernels.items[i];
        double speed = tensor_speed(adviser->model, kernel);

        if (speed >= MIN_TENSOR_SPEED)
            add_kernel(&floats, trace, kernel, speed);
        else if (use->gpu.peaks && is_below_roofline(kernel))
            add_kernel(&below, trace, kernel, GOOD_SHARE / roofline_share(kernel));
    }
    if (floats.count)
        add_floats(adviser, &floats);
    if (below.count)
        add_below_roofline(adviser, &below);
}
