#include "analysis/diagnose/findings/findings.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/diagnose/findings/blind_spots.h"
#include "analysis/diagnose/findings/moments.h"
#include "analysis/report/failure.h"
#include "analysis/report/json_writer.h"

static const char *const outcome_names[] = {
    [OUTCOME_FAILED] = "failed",   [OUTCOME_HUNG] = "hung",
    [OUTCOME_SLOW] = "slow",       [OUTCOME_INCONCLUSIVE] = "inconclusive",
    [OUTCOME_HEALTHY] = "healthy",
};

static void run_finder(struct adviser *adviser, const char *kind, enum finding_listing listing,
                       void (*find)(struct adviser *))
{
    adviser->kind = kind;
    adviser->listing = listing;
    if (!adviser->failed && (adviser->model->steps->count || listing == LIST_EVEN_WITHOUT_STEPS))
        find(adviser);
}

static int compare_findings(const void *left, const void *right)
{
    const struct perf_finding *a = left, *b = right;
    int64_t a_ns = MIN(a->saving_ns, a->sorts_below_ns),
            b_ns = MIN(b->saving_ns, b->sorts_below_ns);

    return a_ns != b_ns ? COMPARE(b_ns, a_ns) : COMPARE(a->order, b->order);
}

static void add_top_finding(const struct adviser *adviser, struct buffer *out)
{
    struct perf_finding *top = adviser->findings.items;
    double step_ns = (double)adviser->model->step_ns;

    buffer_printf(out, "%s.", buffer_string(&top->title));
    if (top->saving_ns > 0 && step_ns > 0)
        buffer_printf(out,
                      adviser->model->step_source
                          ? " A fix would save up to %s of each %s step (%.0f%%)."
                          : " A fix would save up to %s of the %s of activity (%.0f%%).",
                      text_duration((double)top->saving_ns).text, text_duration(step_ns).text,
                      100 * (double)top->saving_ns / step_ns);
}

/* The verdict is the first line of the output: a failure or a hang, else the top finding, else what
 * the trace cannot show. */
static enum outcome write_verdict(const struct adviser *adviser, struct buffer *out)
{
    enum outcome outcome = failure_add_verdict(adviser->model->report, out);

    if (outcome != OUTCOME_INCONCLUSIVE)
        return outcome;
    /* Lost events come last, and say nothing about the job. */
    if (adviser->findings.count && strcmp(adviser->findings.items->kind, "lost_events") != 0) {
        if (adviser->model->report->hang.is_possible || adviser->model->overdue_ns)
            buffer_add_string(out, "The job may hang now: run 'collector hang'. Before that: ");
        add_top_finding(adviser, out);
        return OUTCOME_SLOW;
    }
    buffer_add_string(out, "Cannot tell whether the job is healthy: ");
    if (blind_spots_describe(adviser, out))
        return OUTCOME_INCONCLUSIVE;
    out->size = 0;
    buffer_add_string(out, "No problem was found whose fix would save 5% of the time.");
    return OUTCOME_HEALTHY;
}

static void add_row(struct buffer *out, struct perf_finding *finding, int64_t step_ns)
{
    bool has_share = finding->saving_ns != UNKNOWN && step_ns;

    json_writer_row(out);
    json_writer_text(out, "kind", finding->kind);
    json_writer_text(out, "title", buffer_string(&finding->title));
    json_writer_number(out, "saving_ns", finding->saving_ns);
    json_writer_real(out, "saving_share",
                     has_share ? (double)finding->saving_ns / (double)step_ns : NAN);
    json_writer_text(out, "evidence", buffer_string(&finding->evidence));
    json_writer_text(out, "remedy", finding->remedy);
    json_writer_number(out, "rank", finding->rank);
    json_writer_number(out, "start_ns", finding->start_ns);
    if (finding->host.size)
        json_writer_text(out, "host", buffer_string(&finding->host));
    if (finding->where.size)
        json_writer_text(out, "where", buffer_string(&finding->where));
    if (finding->from_step != UNKNOWN)
        json_writer_number(out, "from_step", finding->from_step);
    if (finding->every_steps != UNKNOWN)
        json_writer_number(out, "every_steps", finding->every_steps);
    if (finding->cost_in_step_ns != UNKNOWN)
        json_writer_number(out, "cost_in_step_ns", finding->cost_in_step_ns);
    if (finding->steps.count)
        json_writer_numbers(out, "steps", finding->steps.items, finding->steps.count);
    out->failed |= finding->title.failed || finding->evidence.failed;
}

static void free_finding(struct perf_finding *finding)
{
    buffer_free(&finding->title);
    buffer_free(&finding->evidence);
    buffer_free(&finding->host);
    buffer_free(&finding->where);
    free(finding->steps.items);
}

bool findings_add_to_report(struct step_model *model, struct replay *replay,
                            const struct stragglers *stragglers)
{
    struct buffer *out = &model->report->result, verdict = {0};
    struct adviser adviser = {model,
                              replay,
                              stragglers,
                              model_per_step(model),
                              .slow_hosts = stragglers->faults.slow_hosts,
                              .all_fixed = stragglers->faults.all_fixed};

    adviser.all_fixed_ns = replay_predict(replay, &adviser.all_fixed);
#define X(kind, listing) run_finder(&adviser, #kind, listing, find_##kind);
    FINDING_TABLE(X)
#undef X
    ARRAY_SORT(adviser.findings, compare_findings);
    json_writer_text(out, "outcome", outcome_names[write_verdict(&adviser, &verdict)]);
    json_writer_text(out, "verdict", buffer_string(&verdict));
    moments_add_to_report(&adviser);
    excluded_hosts_add(&adviser);
    json_writer_table(out, "findings");
    for (size_t i = 0; i < adviser.findings.count; i++) {
        add_row(out, &adviser.findings.items[i], model->step_ns);
        free_finding(&adviser.findings.items[i]);
    }
    json_writer_end_table(out);
    out->failed |= verdict.failed;
    buffer_free(&verdict);
    free_finding(&adviser.dropped);
    map_free(&adviser.group_speeds);
    free(adviser.findings.items);
    return !adviser.failed;
}
