#include "analysis/diagnose/findings.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "base/text.h"

/* Less than this part of a step is no finding, unless it is a fault. */
#define WORTH_DIVISOR 20

/* Idle time without a known reason takes more. */
#define IDLE_DIVISOR 4

#define MAX_STRAGGLERS 8
#define MANY_SMALL_IN_STEP 50
#define MANY_SMALL_IN_ALL 1000

struct finding {
    const char *kind, *remedy;
    uint32_t title, evidence; /* names */
    int64_t saving_ns;        /* in a step, or UNKNOWN */
    int64_t rank, start_ns;   /* or UNKNOWN */
    size_t order;
    bool is_hidden; /* behind another fault */
};

struct adviser {
    struct model *model;
    struct trace *trace;
    struct replay *replay;
    const struct stragglers *stragglers;
    struct slow_hosts places;
    bool *late, *alone;   /* by rank */
    struct change mended; /* every fault */
    size_t faults;
    int64_t mended_ns;
    const char *each; /* " a step", if there are steps */
    ARRAY(struct finding) findings;
    bool failed;
};

static PRINTF_LIKE(2) uint32_t say(struct adviser *adviser, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    return string_table_add_string(&adviser->trace->names, text);
}

static void add(struct adviser *adviser, struct finding finding)
{
    finding.order = adviser->findings.count;
    if (finding.is_hidden)
        finding.evidence =
            say(adviser, "%s Most of the saving comes only once the other faults are mended too.",
                trace_name(adviser->trace, finding.evidence));
    adviser->failed |= !ARRAY_PUSH(adviser->findings, finding);
}

static void add_if_worth(struct adviser *adviser, struct finding finding)
{
    finding.start_ns = model_step(adviser->model, adviser->model->typical_step).start_ns;
    if (finding.saving_ns > adviser->model->step_ns / WORTH_DIVISOR)
        add(adviser, finding);
}

/* One fault can hide behind another, so its saving is the more of what mending it saves first or
 * last. */
static void weigh_fault(struct adviser *adviser, const struct change *only,
                        const struct change *all_but, struct finding *finding)
{
    int64_t only_ns =
        adviser->faults > 1 ? replay_predict(adviser->replay, only) : adviser->mended_ns;
    int64_t first_ns = adviser->model->step_ns - only_ns;
    int64_t last_ns = replay_predict(adviser->replay, all_but) - adviser->mended_ns;

    finding->saving_ns = MAX(MAX(first_ns, last_ns), 0);
    finding->is_hidden = first_ns < last_ns / 2;
}

/* Points the finding at the link's slowest transfer, if it has any. */
static void locate_slowest(const struct model *model, const struct link *link,
                           struct finding *finding)
{
    const struct rank *ranks = model->report->trace.ranks.items;
    int64_t slowest_ns = -1;
    struct joint joint;

    for (size_t at = 0; model_has_joint(model, at, &joint); at++) {
        if (joint_is_collective(&joint) || ranks[joint.src].host != link->src ||
            ranks[joint.dst].host != link->dst)
            continue;
        for (size_t i = 0; i < joint.count; i++) {
            struct operation each = model_operation(model, joint.first + i);

            if (each.transfer_ns > slowest_ns) {
                slowest_ns = each.transfer_ns;
                finding->rank = each.rank;
                finding->start_ns = each.ready_ns;
            }
        }
    }
}

static void advise_link(struct adviser *adviser, size_t number)
{
    const struct report *report = adviser->model->report;
    const struct slow_place *place = &adviser->places.items[number];
    struct change only = {.links = {adviser->mended.links[number]}}, all_but = adviser->mended;
    bool inward = place->direction == DIRECTION_IN, both = place->direction == DIRECTION_BOTH;
    struct finding finding = {.kind = "slow_link", .rank = UNKNOWN, .start_ns = UNKNOWN};

    locate_slowest(adviser->model, place->slowest, &finding);
    all_but.links[number].speed = 0;
    weigh_fault(adviser, &only, &all_but, &finding);
    finding.evidence =
        say(adviser, "%s over %lld link%s went at %s, where the typical link gives %s.",
            text_bytes(place->bytes).text, (long long)place->links, text_plural(place->links),
            text_rate(place->bytes_per_s).text, text_rate(report->links.typical_bytes_per_s).text);
    if (place->peer < 0) {
        finding.title = say(adviser, "The links %s %s are slow",
                            both     ? "to and from"
                            : inward ? "to"
                                     : "from",
                            report_host(report, place->host));
        finding.remedy = "Check that host's network card, its cable and the speed that it has "
                         "negotiated, or run without the host.";
    } else {
        finding.title = say(
            adviser, both ? "The link between %s and %s is slow" : "The link from %s to %s is slow",
            report_host(report, inward ? place->peer : place->host),
            report_host(report, inward ? place->host : place->peer));
        finding.remedy = "Check the switches and the route between the two hosts, and the network "
                         "card of each.";
    }
    add(adviser, finding);
}

static const char *const remedies[] = {
    [CAUSE_KERNELS] = "Give the ranks equal shares of the batch. If they have them, check that "
                      "GPU, and what else runs on it.",
    [CAUSE_THROTTLED] = "Check that GPU's cooling and power limit, or run without it.",
    [CAUSE_INPUT] = "Check that rank's share of the data and its storage, and load further ahead.",
    [CAUSE_RANGE] = "Spread the work of that range over the ranks, or move it out of the step.",
    [CAUSE_HOST] = "Check that rank's CPU binding, what else runs on its host, and work that only "
                   "it does, such as logging. Ranges around its work would show which.",
};

static void advise_straggler(struct adviser *adviser, const struct straggler *row)
{
    const char *host = trace_host_of(adviser->trace, row->rank);
    struct change only = {.mended = adviser->alone};
    struct finding finding = {"straggler", remedies[row->cause], .rank = row->rank,
                              .start_ns = row->start_ns};

    adviser->alone[row->rank] = true;
    adviser->late[row->rank] = false;
    weigh_fault(adviser, &only, &adviser->mended, &finding);
    adviser->alone[row->rank] = false;
    adviser->late[row->rank] = true;
    finding.title =
        say(adviser, "Rank %u%s%s is late", row->rank, host ? " on " : "", host ? host : "");
    if (row->in_group)
        finding.evidence =
            say(adviser, "It enters %lld of %lld collectives last, and %s.", (long long)row->last,
                (long long)row->of, trace_name(adviser->trace, row->detail));
    else
        finding.evidence =
            say(adviser, "Others wait for it, and %s.", trace_name(adviser->trace, row->detail));
    add(adviser, finding);
}

static void advise_faults(struct adviser *adviser)
{
    const struct straggler *rows[MAX_STRAGGLERS];
    size_t count = 0, places = MIN(adviser->places.count, CHANGE_MAX_LINKS);

    for (size_t i = 0; i < adviser->stragglers->list.count; i++) {
        const struct straggler *row = &adviser->stragglers->list.items[i];

        if (row->moving || row->cause == CAUSE_TRIMMED || row->first_cause != row->rank ||
            adviser->late[row->rank])
            continue;
        adviser->late[row->rank] = true;
        if (count < MAX_STRAGGLERS)
            rows[count++] = row;
    }
    for (size_t i = 0; i < places; i++)
        adviser->mended.links[i] = replay_mend_place(adviser->model, &adviser->places.items[i]);
    adviser->faults = places + count;
    adviser->mended.mended = adviser->late;
    adviser->mended_ns = replay_predict(adviser->replay, &adviser->mended);
    for (size_t i = 0; i < places; i++)
        advise_link(adviser, i);
    for (size_t i = 0; i < count; i++)
        advise_straggler(adviser, rows[i]);
}

static void advise_trimmed(struct adviser *adviser)
{
    size_t count = 0;

    for (size_t i = 0; i < adviser->stragglers->list.count && count < MAX_STRAGGLERS; i++) {
        const struct straggler *row = &adviser->stragglers->list.items[i];

        if (row->cause != CAUSE_TRIMMED || row->first_cause != row->rank)
            continue;
        count++;
        add(adviser,
            (struct finding){
                "straggler", "If that happens again, 'collector capture' records its cause.",
                say(adviser, "Rank %u was late in steps that have lost their detail", row->rank),
                say(adviser, "It is last at the collectives: %s.",
                    trace_name(adviser->trace, row->detail)),
                UNKNOWN, .rank = row->rank, .start_ns = row->start_ns});
    }
}

static void advise_moving(struct adviser *adviser)
{
    const struct straggler *moving = &adviser->stragglers->moving;

    if (!moving->cost_ns)
        return;
    add(adviser,
        (struct finding){
            "straggler",
            "Look for uneven batches, and for pauses that each rank takes by itself, such as "
            "garbage collection.",
            say(adviser, "A different rank is late from step to step"),
            say(adviser, "%lld of %lld collectives waited long for one of %lld ranks, %s in all.",
                (long long)moving->last, (long long)moving->of,
                (long long)adviser->stragglers->moving_ranks,
                text_duration((double)moving->cost_ns).text),
            MIN(moving->cost_ns / (int64_t)model_whole_steps(adviser->model),
                adviser->model->step_ns),
            .rank = moving->rank, .start_ns = moving->start_ns});
}

/* Over the ranks that the job has, and the one where it is largest. */
static int64_t mean_part(const struct model *model, enum part part, int64_t *worst)
{
    double sum_ns = 0, count = 0;

    *worst = UNKNOWN;
    for (size_t i = 0; i < model->rank_count; i++) {
        if (!model->ranks[i].active)
            continue;
        sum_ns += (double)model->ranks[i].parts[part];
        count++;
        if (*worst == UNKNOWN || model->ranks[i].parts[part] > model->ranks[*worst].parts[part])
            *worst = (int64_t)i;
    }
    return count ? llround(sum_ns / count) : 0;
}

/* What it saves, once the faults are mended, if these transfers take no time. */
static int64_t saving_without(struct adviser *adviser, unsigned transfers)
{
    struct change change = adviser->mended;

    change.free = transfers;
    return MAX(adviser->mended_ns - replay_predict(adviser->replay, &change), 0);
}

static void advise_transfers(struct adviser *adviser)
{
    const struct model *model = adviser->model;
    double small = (double)model->small_operations, ranks = 0,
           steps = (double)model_whole_steps(model);
    int64_t rank, compute_ns = mean_part(model, PART_COMPUTE, &rank);
    int64_t exposed_ns = mean_part(model, PART_EXPOSED, &rank);

    for (size_t i = 0; i < model->rank_count; i++)
        ranks += model->ranks[i].active;
    small /= fmax(ranks, 1) * steps;
    bool many = small >= (model->step_source ? MANY_SMALL_IN_STEP : MANY_SMALL_IN_ALL);

    if (many)
        add_if_worth(
            adviser,
            (struct finding){
                "small_messages",
                "Gather them into fewer and larger ones, such as larger buckets of gradients.",
                say(adviser, "Many transfers are small"),
                say(adviser, "A rank takes part in %.0f transfers%s of up to %s.", small,
                    adviser->each, text_bytes(SMALL_TRANSFER_BYTES).text),
                saving_without(adviser, FREE_SMALL), .rank = UNKNOWN});
    /* Without partners there is nothing to replay. */
    int64_t fetcher,
        hidden_ns = model->joints->count
                        ? saving_without(adviser, FREE_OTHERS | (many ? 0 : FREE_SMALL))
                        : exposed_ns - mean_part(model, PART_FETCH, &fetcher);

    add_if_worth(
        adviser,
        (struct finding){"exposed_communication",
                         "Start transfers earlier and without blocking, so that compute covers "
                         "them, or send less.",
                         say(adviser, "Communication is not covered by compute"),
                         say(adviser, "A rank spends %s%s on transfers with nothing to compute.",
                             text_duration((double)exposed_ns).text, adviser->each),
                         MIN(hidden_ns, MIN(compute_ns, exposed_ns)), .rank = rank});
}

static void advise_fetches(struct adviser *adviser)
{
    int64_t rank, stalled_ns = mean_part(adviser->model, PART_FETCH, &rank);

    /* What a slow link costs is that link's finding. */
    add_if_worth(
        adviser,
        (struct finding){"remote_fetch",
                         "Fetch ahead of use, or keep the data with the rank that reads it.",
                         say(adviser, "Ranks stall on remote fetches"),
                         say(adviser, "A rank computes nothing for %s%s while it fetches.",
                             text_duration((double)stalled_ns).text, adviser->each),
                         adviser->places.count ? saving_without(adviser, FREE_FETCHES) : stalled_ns,
                         .rank = rank});
}

static void advise_idle(struct adviser *adviser)
{
    static const struct {
        enum part part;
        const char *kind, *title, *during, *remedy;
    } sorts[] = {
        {PART_PAGEABLE, "pageable_copies", "Copies use pageable memory",
         "during copies from or to pageable memory",
         "Pin the host's buffers (pin_memory=True, cudaHostAlloc) and copy asynchronously."},
        {PART_COPY, "exposed_copies", "Copies are not covered by compute", "during copies",
         "Copy on a stream of its own while kernels run, or copy less."},
        {PART_STARVED, "launch_bound", "The GPU waits for launches",
         "in short gaps that end when the next kernel is launched",
         "Launch fewer and larger kernels: CUDA graphs, fused or compiled operations, or a larger "
         "batch."},
        {PART_INPUT, "input_starvation", "The job waits for its input", "while it loads data",
         "Use more loader workers, load further ahead, or keep the data closer."},
    };

    for (size_t i = 0; i < ARRAY_LEN(sorts); i++) {
        int64_t rank, idle_ns = mean_part(adviser->model, sorts[i].part, &rank);

        add_if_worth(adviser, (struct finding){sorts[i].kind, sorts[i].remedy,
                                               say(adviser, "%s", sorts[i].title),
                                               say(adviser, "A rank computes nothing for %s%s %s.",
                                                   text_duration((double)idle_ns).text,
                                                   adviser->each, sorts[i].during),
                                               idle_ns, .rank = rank});
    }
}

/* Idle time that has no other finding, and that every GPU has. */
static void advise_host(struct adviser *adviser)
{
    const struct model *model = adviser->model;
    int64_t least_ns = INT64_MAX;

    for (const struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count;
         rank++) {
        const int64_t *parts = rank->parts;

        if (rank->active && rank->has_kernels)
            least_ns = MIN(least_ns, parts[PART_IDLE] - parts[PART_PAGEABLE] - parts[PART_COPY] -
                                         parts[PART_INPUT] - parts[PART_STARVED]);
    }
    if (least_ns == INT64_MAX || least_ns <= model->step_ns / IDLE_DIVISOR)
        return;
    add_if_worth(
        adviser,
        (struct finding){
            "idle_gpu", "See what the host does meanwhile, with 'collector top --cpu'.",
            say(adviser, "The GPU has nothing to do"),
            say(adviser, "Each GPU idles for at least %s%s, for no reason that the trace shows.",
                text_duration((double)least_ns).text, adviser->each),
            least_ns, .rank = UNKNOWN});
}

static void advise_stages(struct adviser *adviser)
{
    struct change even = adviser->mended;
    int heaviest = 0;
    int64_t rank, wait_ns = mean_part(adviser->model, PART_WAIT, &rank);

    if (adviser->model->stage_count < 2)
        return;
    for (int stage = 1; stage < adviser->model->stage_count; stage++) {
        if (replay_stage_work(adviser->replay, stage) >
            replay_stage_work(adviser->replay, heaviest))
            heaviest = stage;
    }
    even.even_stages = true;
    int64_t even_ns = replay_predict(adviser->replay, &even),
            work_ns = replay_stage_work(adviser->replay, -1);

    add_if_worth(adviser,
                 (struct finding){
                     "uneven_stages", "Move layers from that stage to the others.",
                     say(adviser, "Stage %d of the pipeline has the most work", heaviest),
                     say(adviser, "It works %s%s, and the mean stage %s.",
                         text_duration((double)replay_stage_work(adviser->replay, heaviest)).text,
                         adviser->each, text_duration((double)work_ns).text),
                     adviser->mended_ns - even_ns, .rank = UNKNOWN});
    even.free = FREE_SMALL | FREE_FETCHES | FREE_OTHERS;
    add_if_worth(
        adviser,
        (struct finding){
            "pipeline_bubble", "Use more micro-batches, or a schedule that interleaves the stages.",
            say(adviser, "The pipeline's stages wait for each other"),
            say(adviser, "A rank of its %d stages waits %s%s.", adviser->model->stage_count,
                text_duration((double)wait_ns).text, adviser->each),
            replay_predict(adviser->replay, &even) - work_ns, .rank = rank});
}

static void advise_throttling(struct adviser *adviser)
{
    const struct model *model = adviser->model;
    double span_ns = (double)model->step_ns * (double)model_steady_steps(model);
    const struct rank_model *worst = model->ranks;
    int64_t count = 0;

    for (const struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count;
         rank++) {
        count += (double)rank->throttled_ns > span_ns / WORTH_DIVISOR;
        worst = rank->throttled_ns > worst->throttled_ns ? rank : worst;
    }
    if (!count || span_ns <= 0)
        return;
    double share = fmin((double)worst->throttled_ns / span_ns, 1);
    double compute_ns = (double)(worst->parts[PART_COMPUTE] + worst->parts[PART_OVERLAP]);

    add(adviser,
        (struct finding){
            "throttling", "Check the cooling and the power limit (nvidia-smi -q -d PERFORMANCE).",
            say(adviser, "The GPU%s of %lld rank%s throttled", text_plural(count), (long long)count,
                count == 1 ? " is" : "s are"),
            say(adviser,
                "Rank %td has %s for %.0f%% of the time, at %.0f%% of its best clock rate.",
                worst - model->ranks, trace_name(adviser->trace, worst->throttled_by), 100 * share,
                100 * (1 - worst->lost_speed)),
            worst->lost_speed > 0 ? llround(compute_ns * share * worst->lost_speed) : UNKNOWN,
            .rank = worst - model->ranks,
            .start_ns = model_step(model, model->typical_step).start_ns});
}

static void advise_losses(struct adviser *adviser)
{
    const struct rank *ranks = adviser->trace->ranks.items;
    int64_t lost = 0, worst = 0;

    for (size_t i = 0; i < adviser->model->rank_count; i++) {
        lost += ranks[i].lost;
        worst = ranks[i].lost > ranks[worst].lost ? (int64_t)i : worst;
    }
    const char *remedy = "Give gpuagent a larger --ring-size, or record less.";

    if (adviser->model->is_capped)
        remedy = "Give the collector a larger --store-size, or gpuagent a larger --spool-size, as "
                 "the warnings say; or record less.";
    if (lost)
        add(adviser,
            (struct finding){"lost_events", remedy, say(adviser, "Events were lost"),
                             say(adviser,
                                 "%s are missing, most of them on rank %lld, so the other figures "
                                 "may be too low.",
                                 text_count(lost).text, (long long)worst),
                             UNKNOWN, .rank = worst, .start_ns = UNKNOWN});
}

static int compare_findings(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    return a->saving_ns != b->saving_ns ? COMPARE(b->saving_ns, a->saving_ns)
                                        : COMPARE(a->order, b->order);
}

static uint32_t verdict_of(struct adviser *adviser)
{
    const struct finding *first = adviser->findings.items;
    double step_ns = (double)adviser->model->step_ns;

    if (!adviser->findings.count && adviser->model->trimmed_steps && !adviser->model->first_whole)
        return say(adviser,
                   "Nothing was found, but the steps lack the detail that would show more.");
    if (!adviser->findings.count)
        return say(adviser, step_ns > 0 ? "Nothing was found that would save 5%% of the time."
                                        : "The trace has nothing to judge the job by.");
    if (first->saving_ns <= 0 || step_ns <= 0)
        return say(adviser, "%s.", trace_name(adviser->trace, first->title));
    return say(adviser, "%s. Mending that would save up to %s of the %s %s (%.0f%%).",
               trace_name(adviser->trace, first->title),
               text_duration((double)first->saving_ns).text, text_duration(step_ns).text,
               adviser->model->step_source ? "of a step" : "traced",
               100 * (double)first->saving_ns / step_ns);
}

static void add_answer(struct adviser *adviser)
{
    struct buffer *out = &adviser->model->report->answer;
    uint32_t verdict = verdict_of(adviser);

    json_writer_text(out, "verdict", trace_name(adviser->trace, verdict));
    json_writer_table(out, "findings");
    for (const struct finding *each = adviser->findings.items; each < ARRAY_END(adviser->findings);
         each++) {
        bool known = each->saving_ns != UNKNOWN && adviser->model->step_ns;

        json_writer_row(out);
        json_writer_text(out, "kind", each->kind);
        json_writer_text(out, "title", trace_name(adviser->trace, each->title));
        json_writer_number(out, "saving_ns", each->saving_ns);
        json_writer_real(out, "saving_share",
                         known ? (double)each->saving_ns / (double)adviser->model->step_ns : NAN);
        json_writer_text(out, "evidence", trace_name(adviser->trace, each->evidence));
        json_writer_text(out, "remedy", each->remedy);
        json_writer_number(out, "rank", each->rank);
        json_writer_number(out, "start_ns", each->start_ns);
    }
    json_writer_end_table(out);
}

bool findings_answer(struct model *model, struct replay *replay,
                     const struct stragglers *stragglers)
{
    struct adviser adviser = {
        .model = model,
        .trace = &model->report->trace,
        .replay = replay,
        .stragglers = stragglers,
        .late = calloc(model->rank_count + 1, sizeof(bool)),
        .alone = calloc(model->rank_count + 1, sizeof(bool)),
        .each = model->step_source ? " a step" : "",
    };

    adviser.failed =
        !adviser.late || !adviser.alone || !slow_hosts_find(model->report, &adviser.places);
    if (!adviser.failed && model->steps->count) {
        advise_faults(&adviser);
        advise_moving(&adviser);
        advise_trimmed(&adviser);
        /* A trimmed step does not show the compute that hid a GPU's transfers. */
        if (!model->has_nccl || model->first_whole || !model->trimmed_steps)
            advise_transfers(&adviser);
        advise_fetches(&adviser);
        advise_idle(&adviser);
        advise_host(&adviser);
        advise_stages(&adviser);
        advise_throttling(&adviser);
    }
    advise_losses(&adviser);
    ARRAY_SORT(adviser.findings, compare_findings);
    add_answer(&adviser);
    free(adviser.late);
    free(adviser.alone);
    free(adviser.places.items);
    free(adviser.findings.items);
    return !adviser.failed;
}
