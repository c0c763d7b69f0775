#include "analysis/utilization/waterfall.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/render/columns.h"
#include "analysis/report/json_writer.h"
#include "base/text.h"

/* X(identifier, `part` in the JSON, title, fix). A part without a fix is not a loss. */
#define WATERFALL_TABLE(X)                                                                         \
    X(PEAK, "peak", "Products at the GPU's peak", NULL)                                            \
    X(MEMORY_BOUND, "memory_bound", "Products bound by memory or type",                            \
      "Use a larger batch, or fewer bits.")                                                        \
    X(BELOW_ROOFLINE, "below_roofline", "Products below their roofline",                           \
      "Use larger matrices, in multiples of 64.")                                                  \
    X(PRODUCTS, "products", "Products", NULL)                                                      \
    X(OTHER_KERNELS, "other_kernels", "Other kernels", "Fuse them, as torch.compile does.")        \
    X(COMPUTE, "compute", "Compute", NULL)                                                         \
    X(UNRECORDED, "unrecorded", "Not recorded", "Record more steps, with all kernels.")            \
    X(EXPOSED, "exposed", "Exposed communication", "Overlap it with compute, or send less.")       \
    X(UNMATCHED, "unmatched", "Communication or waiting", "Record all ranks to tell which.")       \
    X(WAITING, "waiting", "Waiting for other ranks", "Fix what makes those ranks late.")           \
    X(INPUT, "input", "Waiting for input", "Add loader workers, or prefetch more.")                \
    X(COPIES, "copies", "Copies", "Overlap them, or copy less.")                                   \
    X(LAUNCHES, "launches", "Gaps between launches", "Use CUDA graphs, or larger kernels.")        \
    X(PAUSES, "pauses", "Checkpoints and garbage collection", "Make them rarer, or asynchronous.") \
    X(IDLE, "idle", "Other idle time", "See 'collector top --cpu'.")

enum waterfall_part {
#define X(id, name, title, fix) WATERFALL_##id,
    WATERFALL_TABLE(X)
#undef X
    WATERFALL_COUNT,
};

static const struct {
    const char *name, *title, *fix;
} parts[] = {
#define X(id, name, title, fix) {name, title, fix},
    WATERFALL_TABLE(X)
#undef X
};

/* Takes up to `wanted_ns` out of *left_ns. */
static double take(double *left_ns, double wanted_ns)
{
    double ns = CLAMP(wanted_ns, 0, *left_ns);

    *left_ns -= ns;
    return ns;
}

/* The share of the products' time in which they are on their roofline. */
static double roofline_share(const struct utilization *use)
{
    int64_t roofline_ns = 0, product_ns = 0;

    for (size_t i = 0; i < use->kernels.count; i++) {
        const struct kernel_use *kernel = &use->kernels.items[i];
        int64_t ns = MIN(kernel->product_ns, INT64_MAX - product_ns);

        roofline_ns += MIN(kernel->roofline_ns, ns);
        product_ns += ns;
    }
    return (double)roofline_ns / (double)MAX(product_ns, 1);
}

/* The share of the products' time for which the FLOPs are known. */
static double known_share(const struct utilization *use)
{
    double known_ns = 0, all_ns = 0;

    for (const struct kernel_use *kernel = use->kernels.items; kernel < ARRAY_END(use->kernels);
         kernel++) {
        known_ns += (double)kernel->product_ns;
        all_ns += kernel->is_product ? (double)kernel->counted_ns : 0;
    }
    return known_ns < all_ns ? known_ns / all_ns : 1;
}

static void split_compute(const struct step_model *model, double *ns)
{
    const struct utilization *use = model->utilization;
    double left_ns = utilization_compute_ns(model);
    double products_ns = utilization_per_step_ns(model, (double)use->product_ns);
    double peak_ns = use->flops_per_step / use->peak_flops_per_s * 1e9;

    if (isnan(peak_ns)) {
        ns[WATERFALL_PRODUCTS] = take(&left_ns, products_ns);
    } else {
        double known_ns = products_ns * known_share(use);
        double roofline_ns = fmax(known_ns * roofline_share(use), peak_ns);

        ns[WATERFALL_PEAK] = take(&left_ns, peak_ns);
        ns[WATERFALL_MEMORY_BOUND] = take(&left_ns, roofline_ns - peak_ns);
        ns[WATERFALL_BELOW_ROOFLINE] = take(&left_ns, known_ns - roofline_ns);
        ns[WATERFALL_PRODUCTS] = take(&left_ns, products_ns - fmax(known_ns, roofline_ns));
    }
    /* Where no product is recognised, nothing is known about the other kernels. */
    if (use->product_ns)
        ns[WATERFALL_OTHER_KERNELS] =
            take(&left_ns, utilization_per_step_ns(model, (double)use->other_ns));
    ns[WATERFALL_COMPUTE] = left_ns;
}

static void split_step(const struct step_model *model, double *ns)
{
    double idle_ns = utilization_mean_ns(model, PART_IDLE);
    double paused_ns = utilization_mean_ns(model, PART_PAUSED);

    split_compute(model, ns);
    ns[WATERFALL_UNRECORDED] =
        take(&ns[WATERFALL_COMPUTE], utilization_mean_ns(model, PART_UNRECORDED));
    ns[WATERFALL_EXPOSED] = utilization_mean_ns(model, PART_EXPOSED);
    ns[WATERFALL_UNMATCHED] =
        take(&ns[WATERFALL_EXPOSED], utilization_mean_ns(model, PART_UNMATCHED));
    ns[WATERFALL_WAITING] = utilization_mean_ns(model, PART_WAIT);
    ns[WATERFALL_INPUT] = take(&idle_ns, utilization_mean_ns(model, PART_INPUT));
    ns[WATERFALL_COPIES] = take(&idle_ns, utilization_mean_ns(model, PART_PAGEABLE) +
                                              utilization_mean_ns(model, PART_COPY));
    ns[WATERFALL_LAUNCHES] = take(&idle_ns, utilization_mean_ns(model, PART_LAUNCH_GAP) -
                                                utilization_mean_ns(model, PART_HIDDEN_GAP));
    ns[WATERFALL_PAUSES] = take(&idle_ns, paused_ns);
    ns[WATERFALL_IDLE] = idle_ns;

    /* A rank without kernels or operators counts as computing while it pauses. */
    ns[WATERFALL_PAUSES] += take(&ns[WATERFALL_COMPUTE], paused_ns - ns[WATERFALL_PAUSES]);
}

static const char *title_of(enum waterfall_part part, const double *ns)
{
    if (part == WATERFALL_PRODUCTS && ns[WATERFALL_PEAK] > 0)
        return "Products with unknown FLOPs";
    return parts[part].title;
}

static const char *fix_of(const struct step_model *model, enum waterfall_part part)
{
    if (part == WATERFALL_COPIES &&
        utilization_mean_ns(model, PART_PAGEABLE) > utilization_mean_ns(model, PART_COPY))
        return "Pin the memory, and overlap them.";
    return parts[part].fix;
}

/* The mean of the ranks is not quite the mean of the steps if some rank lacks a step, so the parts
 * are scaled to the step. Rounding their running total keeps the sum exact. */
static void add_waterfall(const struct step_model *model, struct buffer *out)
{
    double ns[WATERFALL_COUNT] = {0}, total_ns = 0, passed_ns = 0;
    int64_t written_ns = 0;

    split_step(model, ns);
    for (int part = 0; part < WATERFALL_COUNT; part++) {
        /* A few nanoseconds are what the rounding of the other parts has left. */
        ns[part] = ns[part] < WATERFALL_COUNT ? 0 : round(ns[part]);
        total_ns += ns[part];
    }
    json_writer_table(out, "waterfall");
    for (int part = 0; part < WATERFALL_COUNT && total_ns > 0; part++) {
        passed_ns += ns[part];
        int64_t own_ns = llround(passed_ns / total_ns * (double)model->step_ns) - written_ns;

        if (own_ns <= 0)
            continue;
        written_ns += own_ns;
        json_writer_row(out);
        json_writer_text(out, "part", parts[part].name);
        json_writer_text(out, "title", title_of(part, ns));
        json_writer_number(out, "duration_ns", own_ns);
        json_writer_real(out, "share", (double)own_ns / (double)model->step_ns);
        json_writer_text(out, "fix", fix_of(model, part));
    }
    json_writer_end_table(out);
}

void waterfall_add_to_report(const struct step_model *model)
{
    const struct utilization *use = model->utilization;
    struct buffer *out = &model->report->result;

    json_writer_key(out, "utilization");
    buffer_add_char(out, '{');
    json_writer_rate(out, "flops_per_step", use->flops_per_step);
    json_writer_rate(out, "flops_per_s", use->flops_per_s);
    json_writer_rate(out, "peak_flops_per_s", use->peak_flops_per_s);
    json_writer_real(out, "mfu", use->flops_per_s / use->peak_flops_per_s);
    json_writer_text(out, "gpu", use->kernel_ns ? use->gpu.name : NULL);
    json_writer_text(out, "precision", precision_name(use->precision));
    json_writer_number(out, "step_ns", model->step_ns);
    json_writer_flag(out, "has_kernels", use->kernel_ns > 0);
    json_writer_text(out, "note", use->note);
    buffer_add_char(out, '}');
    add_waterfall(model, out);
}

static double number_of(const struct json_value *object, const char *key)
{
    const struct json_value *value = json_member(object, key);

    return json_is(value, JSON_NUMBER) ? strtod(value->text, NULL) : NAN;
}

static void add_rates(const struct json_value *use, struct buffer *out)
{
    buffer_printf(out, "A rank computes %s/s", text_flops(number_of(use, "flops_per_s")).text);
    if (!isnan(number_of(use, "mfu"))) {
        buffer_printf(out, ": an MFU of %.1f%%, against %s/s in ", 100 * number_of(use, "mfu"),
                      text_flops(number_of(use, "peak_flops_per_s")).text);
        if (json_is(json_member(use, "precision"), JSON_STRING))
            columns_add_member(out, use, "precision");
        else
            buffer_add_string(out, "16 bits (assumed)");
        buffer_add_string(out, " on ");
        columns_add_member(out, use, "gpu");
    }
    buffer_add_char(out, '.');
}

void waterfall_add_text(const struct json_value *result, struct buffer *out)
{
    const struct json_value *use = json_member(result, "utilization");
    bool has_kernels = json_is(json_member(use, "has_kernels"), JSON_TRUE);
    bool has_flops = !isnan(number_of(use, "flops_per_s"));

    if (!has_kernels && !has_flops)
        return;
    buffer_add_char(out, '\n');
    if (has_flops)
        add_rates(use, out);
    else
        buffer_add_string(out, "The MFU is unknown.");
    if (json_is(json_member(use, "note"), JSON_STRING)) {
        buffer_add_char(out, ' ');
        columns_add_member(out, use, "note");
    }
    buffer_add_char(out, '\n');
    if (has_kernels)
        columns_add_text(out, result, "waterfall",
                         "Where the time goes (products are matrix products, convolutions and "
                         "attention)",
                         "part=title|time=duration_ns|share|fix", WATERFALL_COUNT);
}
