/* Reports time in which the ranks neither compute nor communicate, by what the host does instead.
 *
 * Only time that all ranks have in the same step counts, so these findings name no rank. What one
 * rank has beyond that makes it a straggler, and what only some steps have is a stall. */
#include <limits.h>
#include <math.h>

#include "analysis/diagnose/findings/fault_finding.h"
#include "analysis/steps/host_work.h"
#include "analysis/steps/idle_places.h"

/* Idle time with no known reason is a finding only if it is over a quarter of a step. So is the
 * host's work in a job without a GPU, where it leaves nothing idle. */
#define UNEXPLAINED_DIVISOR 4

/* What runs for this share of the step is a loop around everything, and explains nothing. */
#define WRAPPER_SHARE 0.9

/* A Python function is named instead of a range or operator if its score is this much better. */
#define PYTHON_MARGIN 1.2

/* With fewer steps, nothing shows whether the start and the end of the trace are typical. */
#define MIN_STEPS_FOR_EDGES 3

/* With this many long gaps in a step, the host is slow throughout rather than in one place, unless
 * one module holds this share of them. */
#define MANY_GAPS 4
#define ONE_PLACE_SHARE 0.9

/* Transfers can hide gaps. So the gaps also count as many if the rank with the slowest CPU has more
 * than this number in a step. */
#define FEW_GAPS 2

/* Gaps that the ranks do not have in common may be noise, unless they cost this part of a step. */
#define UNSHARED_DIVISOR 12

/* A trace without steps may hold the job's start, so there the gaps must also be this short. */
#define MAX_MEAN_GAP_NS 2000000

/* Time that lies almost wholly in a few steps is said to lie in those. */
#define MAX_LISTED_STEPS 16
#define LISTED_SHARE 0.9

#define LAUNCH_REMEDY                                                                           \
    "Launch fewer, larger kernels: use CUDA graphs, fused or compiled operations, or a larger " \
    "batch. Tracing slows launches too, so compare the step with that of an untraced run."

#define INPUT_TITLE "Input-bound: the job waits for its data"
#define INPUT_REMEDY "Use more data loader workers, prefetch more, or keep the data closer."

#define PART_BIT(part) (1U << (part))

/* A part of a step, with others added or taken away, and the steps in which it counts. */
struct idle_time {
    const struct step_model *model;
    enum step_part part;
    unsigned with, without; /* PART_BIT()s */
    int64_t longest_ns;     /* of a step that counts */
    int64_t until_step;     /* the number of the first that does not */
};

/* The least time of any rank in one step, and how many ranks have the step. */
struct step_least {
    int64_t ns, ranks;
};

/* The numbers of the few steps that hold some time, and its mean in them. */
struct few_steps {
    int numbers[MAX_LISTED_STEPS];
    size_t count; /* 0 if the time is spread over many */
    int64_t ns;
};

static bool is_about_some_steps(const struct perf_finding *finding)
{
    static const char *const kinds[] = {"stall", "slowdown", "checkpoint", "garbage_collection"};

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (!strcmp(finding->kind, kinds[i]))
            return true;
    }
    return false;
}

/* If earlier findings account for the long steps, only the others count. */
static struct idle_time idle_time_of(const struct adviser *adviser, enum step_part part)
{
    const struct step_model *model = adviser->model;
    struct idle_time time = {model, part, 0, 0, INT64_MAX, INT64_MAX};

    for (size_t i = 0; i < adviser->findings.count; i++) {
        const struct perf_finding *finding = &adviser->findings.items[i];

        if (!is_about_some_steps(finding))
            continue;
        time.longest_ns = model_step(model, model->typical_step).duration_ns;
        if (!strcmp(finding->kind, "slowdown") && finding->from_step != UNKNOWN)
            time.until_step = MIN(time.until_step, finding->from_step);
    }
    return time;
}

/* The last step is left out if it is unusually long, since the profiler may have stopped in it. */
static bool step_counts(const void *context, size_t index)
{
    const struct idle_time *time = context;
    struct job_step step = model_step(time->model, index);

    if (index < time->model->first_steady || (step.sampled && time->model->left_out))
        return false;
    if (step.outlier && index + 1 == time->model->steps->count)
        return false;
    return step.duration_ns <= time->longest_ns && step.number < time->until_step;
}

static bool has_kernels(const struct step_model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        if (model->ranks[i].active && model->ranks[i].has_kernels)
            return true;
    }
    return false;
}

static void take_rank(const struct idle_time *time, const struct rank_model *rank,
                      struct paged_array *by_step)
{
    for (size_t i = 0; i < rank->steps.count; i++) {
        struct rank_step own = model_rank_step(time->model, rank, i);
        struct step_least *least = paged_array_change(by_step, own.step);
        int64_t ns = own.parts[time->part];

        for (int part = 0; (time->with | time->without) >> part; part++) {
            if (time->with & PART_BIT(part))
                ns += own.parts[part];
            if (time->without & PART_BIT(part))
                ns -= own.parts[part];
        }
        least->ns = least->ranks++ ? MIN(least->ns, ns) : ns;
    }
}

/* Finds the steps with over twice the mean, among those that `ranks` ranks have. */
static struct few_steps find_few_steps(const struct idle_time *time, struct paged_array *by_step,
                                       int64_t ranks, double sum_ns, double mean_ns)
{
    struct few_steps few = {0};

    for (size_t i = 0; i < time->model->steps->count; i++) {
        struct step_least least = *(const struct step_least *)paged_array_get(by_step, i);

        if (least.ranks < ranks || (double)least.ns <= 2 * mean_ns || !step_counts(time, i))
            continue;
        if (few.count == MAX_LISTED_STEPS)
            return (struct few_steps){0};
        few.numbers[few.count++] = (int)MIN(model_step(time->model, i).number, INT_MAX);
        few.ns += least.ns;
    }
    if (!few.count || (double)few.ns < LISTED_SHARE * sum_ns)
        return (struct few_steps){0};
    few.ns /= (int64_t)few.count;
    return few;
}

/* Averages over the steps that count, and that most ranks have. `few` may be NULL. */
static int64_t mean_of(const struct idle_time *time, struct paged_array *by_step,
                       struct few_steps *few)
{
    int64_t ranks = 0, steps = 0;
    double sum_ns = 0;

    for (size_t i = 0; i < time->model->steps->count; i++) {
        struct step_least least = *(const struct step_least *)paged_array_get(by_step, i);

        if (least.ranks < ranks || !step_counts(time, i))
            continue;
        if (least.ranks > ranks)
            sum_ns = (double)(steps = 0);
        ranks = least.ranks;
        sum_ns += (double)MAX(least.ns, 0);
        steps++;
    }
    double mean_ns = sum_ns / (double)MAX(steps, 1);

    if (few)
        *few = find_few_steps(time, by_step, ranks, sum_ns, mean_ns);
    return llround(mean_ns);
}

/* Returns a stage's work, with as much of the part as communication hides. */
static int64_t load_of(const struct step_model *model, int number, enum step_part part)
{
    const struct pipeline_stage *stage = &model->stages[number];

    if (!stage->ranks.count)
        return 0;
    const int64_t *parts = model->ranks[stage->ranks.items[0]].parts;

    return stage->work_ns + MAX(parts[part] - parts[PART_IDLE], 0);
}

/* Of a pipeline, one stage is enough to hold up the job: the first for input, and otherwise the one
 * with the most work. */
static int choose_stage(const struct step_model *model, enum step_part part)
{
    int best = 0;

    for (int stage = 1; stage < model->stage_count && part != PART_INPUT; stage++) {
        if (load_of(model, stage, part) > load_of(model, best, part))
            best = stage;
    }
    return best;
}

/* Returns the time per step that all ranks have. A rank without a GPU beside others with one does
 * not count. */
static int64_t common_time(struct adviser *adviser, const struct idle_time *time,
                           struct few_steps *few)
{
    struct step_model *model = adviser->model;
    bool on_gpus = has_kernels(model);
    int stage = choose_stage(model, time->part);
    struct paged_array *by_step =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct step_least), 1);

    adviser->failed |= !by_step;
    if (!by_step)
        return 0;
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        if (rank->active && rank->has_kernels == on_gpus && rank->stage == stage)
            take_rank(time, rank, by_step);
    }
    int64_t ns = mean_of(time, by_step, few);

    paged_array_destroy(by_step);
    return ns;
}

/* Some idle time that is worth a finding, and what holds it. */
struct idle_cause {
    int64_t ns, start_ns;
    size_t gaps_per_step;
    struct few_steps few;
    struct idle_place place, python; /* the second is a function within the first */
};

static bool find_cause(struct adviser *adviser, enum step_part part, struct idle_cause *cause)
{
    const struct step_model *model = adviser->model;
    struct idle_time time = idle_time_of(adviser, part);
    int64_t worst = adviser_mean(adviser, part).worst_rank;
    int64_t worth_ns = model->step_ns / WORTH_DIVISOR;
    struct idle_place_answer found;

    /* Most jobs have none of a part, and need no walk over their steps for it. */
    if (worst == UNKNOWN || model->ranks[worst].parts[part] <= worth_ns / 2)
        return false;
    *cause = (struct idle_cause){0};
    cause->ns = common_time(adviser, &time, &cause->few);
    if (cause->ns <= worth_ns)
        return false;
    adviser->failed |= !idle_places_find(adviser->model, part, choose_stage(model, part),
                                         step_counts, &time, &found);
    cause->start_ns = found.start_ns;
    cause->gaps_per_step = found.gaps_per_step;
    cause->place = found.slice;
    if (found.python.score > found.slice.score * PYTHON_MARGIN && part != PART_INPUT)
        cause->place = found.python;
    else if (found.python.category == CATEGORY_PYTHON_SAMPLE &&
             found.python.busy_share < WRAPPER_SHARE)
        cause->python = found.python;
    /* Launch gaps are everywhere, so a place means something only if it has most of them. */
    if (part == PART_LAUNCH_GAP &&
        (cause->place.share < 0.5 || cause->place.busy_share >= WRAPPER_SHARE))
        cause->place = (struct idle_place){0};
    return true;
}

static const char *name_of(const struct adviser *adviser, const struct idle_place *place)
{
    return trace_name(&adviser->model->report->trace, place->name);
}

/* Appends words such as "Every rank is idle for at least 3 ms per step". */
static void begin_evidence(const struct adviser *adviser, enum step_part part, const char *verb,
                           int64_t ns, struct buffer *out)
{
    const struct step_model *model = adviser->model;
    bool has_peers = model->active_ranks > 1;

    buffer_add_string(out, has_peers ? "Every rank" : "The rank");
    if (model->stage_count > 1)
        buffer_printf(out, " of stage %d", choose_stage(model, part));
    buffer_printf(out, " %s for %s%s%s", verb, has_peers ? "at least " : "",
                  text_duration((double)ns).text, adviser->per_step);
}

/* Completes a finding whose evidence has its first sentence. */
static void add_place(struct adviser *adviser, const struct idle_cause *cause,
                      struct perf_finding *finding)
{
    const struct few_steps *few = &cause->few;

    for (size_t i = 0; i < few->count; i++)
        adviser->failed |= !ARRAY_PUSH(finding->steps, few->numbers[i]);
    if (few->count) {
        finding->cost_in_step_ns = few->ns;
        buffer_printf(&finding->evidence, " That is an average: it comes from %s in step%s ",
                      text_duration((double)few->ns).text, text_plural((int64_t)few->count));
        text_add_ranges(&finding->evidence, few->numbers, few->count);
        buffer_add_char(&finding->evidence, '.');
    }
    if (cause->start_ns != UNKNOWN)
        finding->start_ns = cause->start_ns;
    if (!cause->place.name)
        return;
    buffer_add_string(&finding->where, name_of(adviser, &cause->place));
    buffer_printf(&finding->evidence, " %.0f%% of that time is in '%s'.", 100 * cause->place.share,
                  name_of(adviser, &cause->place));
    if (cause->python.name)
        buffer_printf(&finding->evidence, " Python spends %.0f%% of it in '%s'.",
                      100 * cause->python.share, name_of(adviser, &cause->python));
}

static void add_idle_time(struct adviser *adviser, enum step_part part, const char *title,
                          const char *when, const char *remedy)
{
    struct idle_cause cause;

    if (!find_cause(adviser, part, &cause))
        return;
    struct perf_finding *finding = finding_add(adviser, cause.ns, UNKNOWN, remedy);
    bool communicates = part == PART_LAUNCH_GAP && adviser_mean(adviser, PART_HIDDEN_GAP).ns > 0;

    buffer_add_string(&finding->title, title);
    begin_evidence(adviser, part, communicates ? "computes nothing" : "is idle", cause.ns,
                   &finding->evidence);
    buffer_printf(&finding->evidence, " %s.", when);
    add_place(adviser, &cause, finding);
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

/* A Python frame begins with its file, whose name says nothing about the function. */
static enum host_work work_of(const struct adviser *adviser, const struct idle_place *place)
{
    const char *name = name_of(adviser, place);

    bool is_frame =
        place->category == CATEGORY_PYTHON_SAMPLE || place->category == CATEGORY_PYTHON_FUNCTION;

    if (place->is_module)
        return HOST_MODEL;
    return host_work_of(is_frame ? strchrnul(name, ' ') : name);
}

/* Whether a rank has many long gaps in the steps in which it has any. */
static bool has_many_gaps(const struct step_model *model, const struct rank_model *rank)
{
    size_t steps = 0;

    for (size_t i = 0; i < rank->steps.count; i++)
        steps += model_rank_step(model, rank, i).parts[PART_HOST] > 0;
    return steps && model->active_ranks > 1 && rank->host_gaps > FEW_GAPS * steps;
}

static int64_t gaps_of(const struct rank_model *rank)
{
    return rank->parts[PART_HOST] + rank->parts[PART_LAUNCH_GAP] + rank->parts[PART_STARVED];
}

/* Returns the rank whose host is furthest behind, or NULL. That one sets the pace. The others get
 * ahead while their GPUs wait for it, and so have shorter gaps or none. */
static const struct rank_model *slowest_host(const struct step_model *model)
{
    const struct rank_model *slowest = NULL;

    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        if (rank->active && rank->has_kernels && (!slowest || gaps_of(rank) > gaps_of(slowest)))
            slowest = rank;
    }
    return slowest;
}

/* Whether the long gaps that all ranks have lie all over the model. */
static bool is_all_over(const struct adviser *adviser, const struct idle_cause *cause,
                        const struct rank_model *slowest)
{
    if ((cause->gaps_per_step < MANY_GAPS && !has_many_gaps(adviser->model, slowest)) ||
        (cause->place.is_module && cause->place.share >= ONE_PLACE_SHARE) ||
        (cause->place.name && work_of(adviser, &cause->place) != HOST_MODEL))
        return false;
    return adviser->model->step_source ||
           cause->ns / (int64_t)MAX(cause->gaps_per_step, 1) <= MAX_MEAN_GAP_NS;
}

/* Returns what it saves, once the faults are fixed, if no GPU waits for its host. */
static int64_t saving_of_launches(struct adviser *adviser)
{
    struct what_if fast = adviser->all_fixed;

    adviser->failed |= !replay_find_starved(adviser->replay);
    fast.fast_launches = true;
    return adviser->all_fixed_ns - replay_predict(adviser->replay, &fast);
}

/* A host that is slow to launch every kernel leaves both short and long gaps, all over the model.
 */
static struct slow_launches find_slow_launches(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    const struct slow_launches none = {.part = PART_COUNT};
    const struct rank_model *slowest = slowest_host(model);
    struct idle_cause cause;

    if (!model->has_launches || !slowest || gaps_of(slowest) <= model->step_ns / WORTH_DIVISOR / 2)
        return none;
    bool are_short =
        adviser_mean(adviser, PART_LAUNCH_GAP).ns > adviser_mean(adviser, PART_HOST).ns;
    struct slow_launches slow = {.part = are_short ? PART_LAUNCH_GAP : PART_HOST};

    if (find_cause(adviser, PART_HOST, &cause)) {
        if (!is_all_over(adviser, &cause, slowest))
            return none;
        slow.saving_ns = saving_of_launches(adviser);
        return slow;
    }
    /* Hosts that are ahead have no gaps, so the ranks may have none in common. */
    if (!model->step_source || !model->transfers->count ||
        (!are_short && !has_many_gaps(model, slowest)))
        return none;
    struct idle_time time = idle_time_of(adviser, PART_LAUNCH_GAP);
    int64_t common_ns = common_time(adviser, &time, NULL);

    slow.saving_ns = saving_of_launches(adviser);
    return slow.saving_ns > MAX(model->step_ns / UNSHARED_DIVISOR, 2 * common_ns) ? slow : none;
}

/* While a fault slows the kernels, the hosts get ahead. The trace then lacks gaps that a fix of
 * that fault would leave, and shows only what it saves to fix the launches first. Returns that, or
 * UNKNOWN if there is no such fault. */
static int64_t saving_beside_slow_kernels(struct adviser *adviser)
{
    const struct faults *faults = &adviser->stragglers->faults;

    for (size_t i = 0; i < faults->examined_count; i++) {
        if (faults->examined[i]->is_listed && faults->examined[i]->work == WORK_KERNELS)
            return adviser->model->step_ns -
                   replay_predict(adviser->replay, &(struct what_if){.fast_launches = true});
    }
    return UNKNOWN;
}

/* Adds one finding for the gaps of both lengths. A transfer may fill a gap without being its cause.
 */
static void add_slow_launches(struct adviser *adviser, const char *title)
{
    const struct step_model *model = adviser->model;
    struct slow_launches slow = adviser->slow_launches;
    struct idle_time time = idle_time_of(adviser, PART_HOST);
    struct idle_cause cause;

    time.with = PART_BIT(PART_LAUNCH_GAP);
    slow.saving_ns = MAX(slow.saving_ns, common_time(adviser, &time, NULL));
    struct perf_finding *finding = finding_add(adviser, slow.saving_ns, UNKNOWN, LAUNCH_REMEDY);

    if (finding == &adviser->dropped)
        return;
    /* The findings that follow get only what this one leaves. */
    adviser->all_fixed.fast_launches = true;
    adviser->all_fixed_ns = MAX(adviser->all_fixed_ns - slow.saving_ns, 0);
    int64_t first_ns = saving_beside_slow_kernels(adviser);

    if (first_ns > model->step_ns / WORTH_DIVISOR)
        finding->saving_ns = first_ns;
    buffer_add_string(&finding->title, title);
    time.with |= PART_BIT(PART_STARVED);
    int64_t ns = common_time(adviser, &time, NULL);

    if (2 * ns < slow.saving_ns) {
        buffer_printf(&finding->evidence,
                      "The rank whose CPU is furthest behind computes nothing for %s%s, in many "
                      "gaps before its next kernel is launched. The others wait for whichever rank "
                      "is behind.",
                      text_duration((double)gaps_of(slowest_host(model))).text, adviser->per_step);
        return;
    }
    begin_evidence(adviser, slow.part, "computes nothing", ns, &finding->evidence);
    buffer_add_string(&finding->evidence, ", in many gaps before its next kernel is launched.");
    if (!find_cause(adviser, slow.part, &cause) || !cause.place.name)
        return;
    buffer_add_string(&finding->where, name_of(adviser, &cause.place));
    buffer_printf(&finding->evidence, " '%s' has %.0f%% of the idle time in the %s ones.",
                  name_of(adviser, &cause.place), 100 * cause.place.share,
                  slow.part == PART_HOST ? "long" : "short");
}

void find_launch_bound(struct adviser *adviser)
{
    const char *title = "Launch-bound: the GPU waits for the CPU to launch kernels";

    adviser->slow_launches = find_slow_launches(adviser);
    if (adviser->slow_launches.part == PART_LAUNCH_GAP)
        add_slow_launches(adviser, title);
    else if (adviser->slow_launches.part == PART_COUNT)
        add_idle_time(adviser, PART_LAUNCH_GAP, title,
                      "in short gaps that end when the next kernel is launched", LAUNCH_REMEDY);
}

/* Adds the waits for input that only the ranks which have fallen behind show. */
static void add_shared_input(struct adviser *adviser, const struct fault *fault)
{
    struct perf_finding *finding;

    if (adviser_has_finding(adviser, adviser->kind)) {
        finding = &ARRAY_END(adviser->findings)[-1];
        finding->saving_ns += fault->saving_ns;
        buffer_add_char(&finding->evidence, ' ');
    } else {
        finding = finding_add(adviser, fault->saving_ns, UNKNOWN, INPUT_REMEDY);
        if (finding == &adviser->dropped)
            return;
        finding->start_ns = fault->worst_start_ns;
        buffer_add_string(&finding->title, INPUT_TITLE);
        buffer_add_string(&finding->where,
                          trace_name(&adviser->model->report->trace, fault->place.name));
    }
    buffer_printf(&finding->evidence,
                  "Loading data takes about as long on every rank, but it leaves the GPU idle for "
                  "%s longer where the CPU is not ahead of the GPU: on ",
                  text_duration(fault_delay_ns(fault)).text);
    rank_list_add_text(&finding->evidence, &fault->ranks);
    buffer_printf(&finding->evidence, ", in %lld step%s.", (long long)fault->timing.count,
                  text_plural(fault->timing.count));
}

void find_input_starvation(struct adviser *adviser)
{
    add_idle_time(adviser, PART_INPUT, INPUT_TITLE, "while it loads data", INPUT_REMEDY);
    fault_finding_each(adviser, add_shared_input);
}

static const char *choose_remedy(const struct adviser *adviser, const struct idle_place *place,
                                 bool on_gpus)
{
    static const char *const remedies[] = {
        [HOST_COPY] = "Copy from pinned memory with non_blocking=True, and fetch results less "
                      "often.",
        [HOST_ALLOCATION] = ALLOCATION_REMEDY,
        [HOST_COMPILER] = "Keep shapes fixed or mark them dynamic, so that nothing is compiled or "
                          "tuned again. TORCH_LOGS=recompiles gives the reasons.",
        [HOST_LOGGING] = "Log less often, or from a background thread.",
    };
    enum host_work work = work_of(adviser, place);

    if (work < ARRAY_LEN(remedies) && remedies[work])
        return remedies[work];
    if (!adviser->model->step_source || adviser->model->steady_steps < MIN_STEPS_FOR_EDGES)
        return "This may be work that is done only once, such as loading or tuning kernels, so "
               "record several later steps. If it recurs, speed it up or move it out of the step.";
    if (on_gpus && place->category == CATEGORY_CPU_OP)
        return "If that operator computes on the CPU, move its tensors to the GPU. Otherwise call "
               "it "
               "less often, or on fewer tensors.";
    if (place->category == CATEGORY_CUDA_RUNTIME || place->category == CATEGORY_CUDA_DRIVER)
        return "Make that call less often, and check what else uses the driver and the CPU.";
    if (work == HOST_MODEL)
        return "Put ranges around its parts, or record Python stacks, to see which is slow. Look "
               "for code that waits for a result of the GPU, such as .item().";
    return "Speed it up, do it ahead of time, or move it to a data loader worker or a background "
           "thread, so that it overlaps the model's work.";
}

/* Without a GPU, all time is the host's. A place then stands out only if the trace shows what the
 * model's own work is, or if there is just one process, with nothing but its ranges. */
static bool stands_out_on_cpu(const struct adviser *adviser, const struct idle_cause *cause)
{
    const struct step_model *model = adviser->model;
    const struct idle_place *place = &cause->place;

    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        bool shows_model = rank->has_forward_passes || model_uses_operators(rank);

        if (rank->active && (rank->uses_gpu || (!shows_model && model->rank_count > 1)))
            return false;
    }
    if (!model->step_source || work_of(adviser, place) == HOST_MODEL ||
        (place->category != CATEGORY_USER_ANNOTATION && place->busy_share >= WRAPPER_SHARE))
        return false;
    return (double)cause->ns * place->share > (double)model->step_ns / UNEXPLAINED_DIVISOR;
}

void find_host_bound(struct adviser *adviser)
{
    bool on_gpus = has_kernels(adviser->model);
    enum step_part most = adviser->slow_launches.part;
    struct idle_cause cause;

    if (most == PART_HOST)
        add_slow_launches(adviser, "Host-bound: the CPU is too slow to keep the GPU busy");
    if (most != PART_COUNT || !find_cause(adviser, PART_HOST, &cause) || !cause.place.name ||
        (!on_gpus && !stands_out_on_cpu(adviser, &cause)))
        return;
    struct perf_finding *finding =
        finding_add(adviser, llround((double)cause.ns * cause.place.share), UNKNOWN,
                    choose_remedy(adviser, &cause.place, on_gpus));

    buffer_printf(&finding->title, "Host-bound: the %s waits for '%s'", on_gpus ? "GPU" : "job",
                  name_of(adviser, &cause.place));
    begin_evidence(adviser, PART_HOST,
                   on_gpus ? "leaves its GPU without work" : "works on the host", cause.ns,
                   &finding->evidence);
    buffer_add_string(&finding->evidence,
                      on_gpus ? "." : ", outside any recorded model, data loader or transfer.");
    add_place(adviser, &cause, finding);
}

/* Reports the idle time that the findings above do not explain. */
void find_idle_gpu(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    struct idle_time time = idle_time_of(adviser, PART_IDLE);

    time.without = PART_BIT(PART_PAGEABLE) | PART_BIT(PART_COPY) | PART_BIT(PART_INPUT) |
                   PART_BIT(PART_LAUNCH_GAP) | PART_BIT(PART_PAUSED);
    if (adviser_has_finding(adviser, "host_bound") || adviser->slow_launches.part != PART_COUNT)
        time.without |= PART_BIT(PART_HOST);
    else if (model->steady_steps < MIN_STEPS_FOR_EDGES)
        time.without |= PART_BIT(PART_EDGE);
    int64_t idle_ns = has_kernels(model) ? common_time(adviser, &time, NULL) : 0;

    if (idle_ns <= model->step_ns / UNEXPLAINED_DIVISOR)
        return;
    struct perf_finding *finding =
        finding_add(adviser, idle_ns, UNKNOWN,
                    "Run 'collector top --cpu' to see what the CPU does meanwhile. If that shows "
                    "little, record ranges or Python stacks.");

    buffer_add_string(&finding->title, "The GPU is idle, and no single cause stands out");
    begin_evidence(adviser, PART_IDLE, "is idle", idle_ns, &finding->evidence);
    buffer_add_string(&finding->evidence, ", for which no other finding accounts.");
}
