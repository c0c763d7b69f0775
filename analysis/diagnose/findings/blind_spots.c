#include "analysis/diagnose/findings/blind_spots.h"

#include <stdlib.h>

/* The share of a step that may go unexplained in a healthy job. */
#define UNEXPLAINED_DIVISOR 10

/* Any job may take this many steps to warm up. */
#define USUAL_WARM_UP_STEPS 3

/* Appends the description of one blind spot, if the trace has it. */
typedef void blind_spot(const struct adviser *adviser, struct buffer *out);

static bool matters(const struct adviser *adviser, int64_t ns)
{
    return ns > 0 && ns >= adviser->model->step_ns / UNEXPLAINED_DIVISOR;
}

/* Appends a sentence about the ranks that fit, if any do. */
static void name_ranks(const struct adviser *adviser,
                       bool (*fits)(const struct step_model *, size_t), const char *before,
                       const char *after, struct buffer *out)
{
    struct rank_list ranks = {0};

    for (size_t i = 0; i < adviser->model->rank_count; i++) {
        if (fits(adviser->model, i))
            out->failed |= !ARRAY_PUSH(ranks, (int)i);
    }
    if (ranks.count) {
        buffer_add_string(out, before);
        rank_list_add_text(out, &ranks);
        buffer_add_string(out, after);
    }
    free(ranks.items);
}

/* Appends a sentence about a time, if it is long enough to matter. */
static void name_time(const struct adviser *adviser, int64_t ns, const char *before,
                      const char *after, struct buffer *out)
{
    if (matters(adviser, ns))
        buffer_printf(out, "%s %s%s (%.0f%%)%s", before, text_duration((double)ns).text,
                      adviser->per_step, 100 * (double)ns / (double)adviser->model->step_ns, after);
}

static int64_t most_of(const struct adviser *adviser, enum step_part part)
{
    int64_t worst = adviser_mean(adviser, part).worst_rank;

    return worst == UNKNOWN ? 0 : adviser->model->ranks[worst].parts[part];
}

static void possible_hang(const struct adviser *adviser, struct buffer *out)
{
    if (adviser->model->report->hang.is_possible)
        buffer_add_string(out, "the trace does not show whether its last GPU work ended, so it may "
                               "hang. Run 'collector hang' while the job is running.");
}

static void overdue_step(const struct adviser *adviser, struct buffer *out)
{
    if (adviser->model->overdue_ns)
        buffer_printf(out,
                      "it is still running, but the trace shows no finished step for %s. Run "
                      "'collector hang' to see what each rank is doing.",
                      text_duration((double)adviser->model->overdue_ns).text);
}

static void no_activity(const struct adviser *adviser, struct buffer *out)
{
    if (adviser->model->step_ns <= 0)
        buffer_add_string(out, "the trace has no activity to judge it by. Record its kernels, or "
                               "put ranges around its steps and their parts.");
}

static void horovod_timeline(const struct adviser *adviser, struct buffer *out)
{
    if (adviser->model->is_horovod)
        buffer_add_string(out, "a Horovod timeline shows when the ranks had their tensors ready, "
                               "but not their compute. Record the job with gpuagent, or with its "
                               "framework's profiler.");
}

static bool is_absent(const struct step_model *model, size_t number)
{
    const struct rank *rank = &model->report->trace.ranks.items[number];

    return rank->left_out || rank->host < 0;
}

static bool is_missing(const struct step_model *model, size_t number)
{
    return is_absent(model, number) || model->report->trace.ranks.items[number].end == RANK_LOST;
}

static void missing_ranks(const struct adviser *adviser, struct buffer *out)
{
    name_ranks(adviser, is_missing, "the trace lacks all or the end of ",
               ", for which the others may be waiting. Record all ranks, give all their files, "
               "and leave out --ranks.",
               out);
}

static bool has_lost_events(const struct step_model *model, size_t rank)
{
    return model->report->trace.ranks.items[rank].lost > 0;
}

static void lost_events(const struct adviser *adviser, struct buffer *out)
{
    name_ranks(adviser, has_lost_events, "events were lost on ",
               ". Record less, or give gpuagent and the collector more room.", out);
}

/* The detailed steps speak for the trimmed ones, unless those took longer. */
static void trimmed_steps(const struct adviser *adviser, struct buffer *out)
{
    const struct step_model *model = adviser->model;
    double trimmed_ns = 0, count = 0;

    if (model->trimmed_steps && !model->first_detailed) {
        buffer_add_string(out, "its steps were trimmed of the detail that could show a problem. "
                               "Keep more detail, or run 'collector capture'.");
        return;
    }
    for (size_t i = 0; i < model->first_detailed; i++) {
        struct job_step step = model_step(model, i);

        if (!step.warm_up) {
            trimmed_ns += (double)step.duration_ns;
            count++;
        }
    }
    name_time(adviser, (int64_t)(trimmed_ns / MAX(count, 1)) - model->step_ns,
              "the steps whose detail was trimmed took",
              " longer than the later ones. Keep more detail, or run 'collector capture' when it "
              "is slow.",
              out);
}

static bool lacks_kernels(const struct step_model *model, size_t rank)
{
    return model->ranks[rank].uses_gpu && !model->ranks[rank].has_kernels;
}

static void missing_kernels(const struct adviser *adviser, struct buffer *out)
{
    name_ranks(adviser, lacks_kernels, "the trace has no compute kernels of ",
               ", although the GPU was in use. Record CUDA activity too.", out);
}

/* Whether about a tenth or more of a rank's kernel time is on other GPUs than its main one. */
static bool has_several_gpus(const struct step_model *model, size_t rank)
{
    return model->ranks[rank].gpus.lead_ns < 0.8 * model->ranks[rank].gpus.total_ns;
}

static void several_gpus(const struct adviser *adviser, struct buffer *out)
{
    name_ranks(adviser, has_several_gpus, "the GPUs of ",
               " are counted together, so one's compute can hide another's waiting. Run one "
               "process for each GPU, or give the trace of JAX's profiler or Nsight Systems.",
               out);
}

static void gpu_gaps(const struct adviser *adviser, struct buffer *out)
{
    name_time(adviser, most_of(adviser, PART_UNRECORDED), "the trace lacks a GPU's work for",
              ", which began before the trace or was missed by the profiler. Record more "
              "steps, with the kernels of CUDA graphs, and with one profiler at a time.",
              out);
}

static void idle_edges(const struct adviser *adviser, struct buffer *out)
{
    name_time(adviser, most_of(adviser, PART_EDGE), "the trace has no GPU events for",
              " at its start or end, which may be the profiler's doing. Record more steps.", out);
}

/* Only gpuagent says which sources it could record. */
static bool is_imported(const struct step_model *model, size_t rank)
{
    return !model->report->trace.ranks.items[rank].heard_unix_ns;
}

static void only_host_events(const struct adviser *adviser, struct buffer *out)
{
    const struct step_model *model = adviser->model;
    bool has_operators = false;

    for (size_t i = 0; i < model->rank_count; i++) {
        if (model->ranks[i].has_kernels)
            return;
        has_operators |= model->ranks[i].has_host_operations;
    }
    if (model->transfers->count)
        return;
    if (!has_operators)
        buffer_add_string(out, "the trace has no kernels, operators, collectives or messages that "
                               "could be matched. Run 'collector top' to see which ranges take "
                               "its time, and record PyTorch with --pytorch, and JAX or "
                               "TensorFlow with its own profiler.");
    else if (is_imported(model, 0))
        buffer_add_string(out, "the trace has only the host's operators. If the job uses a GPU, "
                               "record that too. Run 'collector top' to see which operators take "
                               "its time.");
}

static void no_transfers(const struct adviser *adviser, struct buffer *out)
{
    const struct step_model *model = adviser->model;

    if (model->rank_count > 1 && !model->transfers->count)
        buffer_add_string(out, "the trace has no matched collectives or messages, so it cannot "
                               "show which rank waits for which. Record the communication of all "
                               "ranks over the same steps.");
}

static void unmatched_transfers(const struct adviser *adviser, struct buffer *out)
{
    name_time(adviser, most_of(adviser, PART_UNMATCHED), "a rank spends",
              " in communication whose other ends were not found. Record all ranks over the same "
              "steps.",
              out);
}

static void unexplained_waits(const struct adviser *adviser, struct buffer *out)
{
    name_time(adviser, adviser_mean(adviser, PART_WAIT).ns, "the average rank waits for others for",
              ", but no rank stands out as the cause. Record more steps, with ranges around their "
              "parts.",
              out);
}

static void unexplained_laggard(const struct adviser *adviser, struct buffer *out)
{
    const struct faults *faults = &adviser->stragglers->faults;
    int64_t most_ns = 0;

    for (const struct fault *fault = faults->list.items; fault < ARRAY_END(faults->list); fault++)
        most_ns = MAX(most_ns, fault->is_excused ? fault->saving_ns : 0);
    name_time(adviser, most_ns, "a GPU is idle beyond what is usual for",
              ", although its host works no longer. Run 'collector steps' to see which, and "
              "'collector top --cpu' for the CUDA calls in which that host waits.",
              out);
}

static void unexplained_idling(const struct adviser *adviser, struct buffer *out)
{
    name_time(adviser, adviser_mean(adviser, PART_IDLE).ns, "the average rank is idle for",
              ", and no single cause stands out. Put ranges around the host's work, or record "
              "Python stacks.",
              out);
}

static void unexplained_slow_steps(const struct adviser *adviser, struct buffer *out)
{
    const struct step_model *model = adviser->model;

    name_time(adviser, model->step_ns - model_step(model, model->typical_step).duration_ns,
              "some steps take longer than the others, which adds",
              " on average. Run 'collector steps' to find them, and select them with --steps.",
              out);
}

/* Warm-up steps are not examined, so only a usual warm-up is taken on trust. */
static void slow_start(const struct adviser *adviser, struct buffer *out)
{
    const struct step_model *model = adviser->model;
    int64_t count = 0, extra_ns = 0;

    for (size_t i = 0; i < model->first_steady; i++) {
        struct job_step step = model_step(model, i);

        count += step.warm_up;
        extra_ns += step.warm_up ? step.duration_ns - model->step_ns : 0;
    }
    if (!count || !matters(adviser, extra_ns / (int64_t)model->steps->count) ||
        (count <= USUAL_WARM_UP_STEPS && model_step(model, 0).number < MAX_WARM_UP_STEPS))
        return;
    buffer_printf(out,
                  "its start took %s longer than later steps, which may be warm-up, the "
                  "profiler's doing or a fault. To examine the steps that 'collector steps' marks "
                  "as warm-up, select them with --steps.",
                  text_duration((double)extra_ns).text);
}

bool blind_spots_lack_ranks(const struct step_model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        if (is_absent(model, i))
            return true;
    }
    return false;
}

bool blind_spots_describe(const struct adviser *adviser, struct buffer *out)
{
    /* Each may be the reason for those after it, so only the first is described. */
    static blind_spot *const spots[] = {
        possible_hang,
        overdue_step,
        no_activity,
        horovod_timeline,
        missing_ranks,
        lost_events,
        trimmed_steps,
        missing_kernels,
        several_gpus,
        gpu_gaps,
        idle_edges,
        only_host_events,
        no_transfers,
        unmatched_transfers,
        slow_start,
        unexplained_waits,
        unexplained_laggard,
        unexplained_idling,
        unexplained_slow_steps,
    };
    size_t before = out->size;

    for (size_t i = 0; i < ARRAY_LEN(spots) && out->size == before; i++)
        spots[i](adviser, out);
    return out->size > before;
}
