#include "analysis/diagnose/predict.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "analysis/utilization/utilization.h"
#include "base/text.h"

/* The factor of the example changes, and of --link without --link-speed. */
#define EXAMPLE_SPEED 2

/* The user is warned if the unchanged replay is off by more than this share of a step. */
#define POOR_FIT 0.1

/* Builds up one change at a time, until add_prediction() replays it. */
struct predictor {
    struct step_model *model;
    struct replay *replay;
    const struct stragglers *stragglers;
    bool *fixed; /* by rank; what change.fixed points at */
    struct what_if change;
    struct buffer label; /* the change in words; empty if there is none yet */
};

/* Returns the label, ready for one more item. */
static struct buffer *next_label(struct predictor *predictor)
{
    buffer_add_string(&predictor->label, predictor->label.size ? ", " : "");
    return &predictor->label;
}

static void fix_stragglers(struct predictor *predictor)
{
    int64_t count = 0, last = 0;

    for (size_t i = 0; i < predictor->stragglers->list.count; i++) {
        int64_t rank = predictor->stragglers->list.items[i].root_cause;

        if (rank != UNKNOWN && !predictor->fixed[rank]) {
            predictor->fixed[rank] = true;
            last = rank;
            count++;
        }
    }
    predictor->change.fixed = predictor->fixed;
    if (count == 1)
        buffer_printf(next_label(predictor), "rank %lld fixed", (long long)last);
    else if (count)
        buffer_printf(next_label(predictor), "%lld stragglers fixed", (long long)count);
}

/* Brings the slow links up to the typical rate. The last of change.links is kept for
 * --link-speed. */
static bool fix_links(struct predictor *predictor)
{
    struct slow_hosts slow = {0};
    bool ok = slow_hosts_find(predictor->model->report, &slow);

    for (size_t i = 0; i < MIN(slow.count, CHANGE_MAX_LINKS - 1); i++)
        predictor->change.links[i] = replay_fix_link(predictor->model, &slow.items[i]);
    if (slow.count)
        buffer_add_string(next_label(predictor), "slow links fixed");
    free(slow.items);
    return ok;
}

static int fix_ranks(struct predictor *predictor, const char *list, struct error *err)
{
    const struct step_model *model = predictor->model;

    predictor->change.fixed = predictor->fixed;
    buffer_printf(next_label(predictor), "rank %s fixed", list);
    for (const char *at = list;; at++) {
        int64_t rank = text_take_number(&at);

        if (rank < 0 || (*at && *at != ','))
            return error_set(err, -EINVAL,
                             "--mend takes stragglers, links, all, or ranks such as 3,5, not '%s'",
                             list);
        if ((size_t)rank >= model->rank_count || model->ranks[rank].usual_work_ns == UNKNOWN)
            return error_set(err, -EINVAL,
                             "rank %lld is not in the trace, or has no peer that does the same "
                             "work; 'collector stragglers' lists the ranks to fix",
                             (long long)rank);
        predictor->fixed[rank] = true;
        if (!*at)
            return 0;
    }
}

/* Applies the argument of --mend. */
static int fix(struct predictor *predictor, const char *what, struct error *err)
{
    bool ranks = !strcmp(what, "stragglers") || !strcmp(what, "all");
    bool links = !strcmp(what, "links") || !strcmp(what, "all");

    if (!ranks && !links)
        return fix_ranks(predictor, what, err);
    if (ranks)
        fix_stragglers(predictor);
    return links && !fix_links(predictor) ? error_no_memory(err) : 0;
}

static int find_host(const struct report *report, const char *name, size_t size, int *host,
                     struct error *err)
{
    for (*host = 0; (size_t)*host < report->trace.hosts.count; ++*host) {
        if (strlen(report_host(report, *host)) == size &&
            !memcmp(report_host(report, *host), name, size))
            return 0;
    }
    return error_set(err, -EINVAL,
                     "the trace has no host '%.*s'; 'collector report' lists its hosts", (int)size,
                     name);
}

/* Applies --link-speed to the host or pair of hosts in `link`, or to all links if that is NULL. */
static int speed_links(struct predictor *predictor, const char *link, double speed,
                       struct error *err)
{
    struct link_change *change = &predictor->change.links[CHANGE_MAX_LINKS - 1];
    const char *comma = link ? strchr(link, ',') : NULL;
    int rc = 0;

    *change = (struct link_change){-1, -1, DIRECTION_BOTH, speed};
    if (link)
        rc = find_host(predictor->model->report, link, strcspn(link, ","), &change->host, err);
    if (comma && rc == 0)
        rc = find_host(predictor->model->report, comma + 1, strlen(comma + 1), &change->peer, err);
    buffer_add_string(next_label(predictor), link ? "links of " : "all links");
    buffer_printf(&predictor->label, "%s %g times as fast", link ? link : "", speed);
    return rc;
}

static void speed_compute(struct predictor *predictor, double speed)
{
    predictor->change.compute_speed = speed;
    buffer_printf(next_label(predictor), "compute %g times as fast", speed);
}

static void scale(struct predictor *predictor, int64_t ranks, enum exchange_kind exchange)
{
    static const char *const names[] = {"ring", "tree", "butterfly", "one-to-all"};

    predictor->change.ranks = ranks;
    predictor->change.exchange = exchange;
    buffer_printf(next_label(predictor), "%lld rank%s, %s", (long long)ranks, text_plural(ranks),
                  names[exchange]);
}

/* Replays the current change and adds its row, unless it is empty. Then starts a new change. */
static void add_prediction(struct predictor *predictor)
{
    struct buffer *out = &predictor->model->report->result;

    if (predictor->label.size) {
        int64_t before_ns = predictor->model->step_ns;
        int64_t after_ns = replay_predict(predictor->replay, &predictor->change);

        json_writer_row(out);
        json_writer_text(out, "change", buffer_string(&predictor->label));
        json_writer_number(out, "step_ns", after_ns);
        json_writer_number(out, "saving_ns", before_ns - after_ns);
        json_writer_real(out, "speedup", after_ns ? (double)before_ns / (double)after_ns : NAN);
    }
    predictor->label.size = 0;
    predictor->change = (struct what_if){0};
    memset(predictor->fixed, 0, predictor->model->rank_count);
}

static int add_examples(struct predictor *predictor, struct error *err)
{
    fix_stragglers(predictor);
    add_prediction(predictor);
    int rc = fix(predictor, "links", err);

    add_prediction(predictor);
    if (rc == 0 && predictor->model->transfers->count)
        rc = speed_links(predictor, NULL, EXAMPLE_SPEED, err);
    add_prediction(predictor);
    speed_compute(predictor, EXAMPLE_SPEED);
    add_prediction(predictor);
    if (predictor->model->last_collective_ns >= 0)
        scale(predictor, EXAMPLE_SPEED * (int64_t)predictor->model->rank_count, EXCHANGE_RING);
    add_prediction(predictor);
    return rc;
}

static int add_asked(struct predictor *predictor, const struct diagnose_request *request,
                     struct error *err)
{
    int64_t ranks = request->scale_to ? request->scale_to : (int64_t)predictor->model->rank_count;
    bool scales = request->scale_to || request->exchange;
    int rc = request->mend ? fix(predictor, request->mend, err) : 0;

    if (rc == 0 && (request->link_speed > 0 || request->link))
        rc = speed_links(predictor, request->link,
                         request->link_speed > 0 ? request->link_speed : EXAMPLE_SPEED, err);
    if (request->gpu_speed > 0)
        speed_compute(predictor, request->gpu_speed);
    if (rc == 0 && scales && predictor->model->last_collective_ns < 0)
        rc = error_set(err, -EINVAL,
                       "the trace has no matched collective to scale; record two ranks or more");
    if (scales)
        scale(predictor, ranks, request->exchange);
    if (!predictor->label.size)
        buffer_add_string(&predictor->label, "none, since there is nothing to fix");
    add_prediction(predictor);
    return rc;
}

/* Adds `peaks`: the FLOP rate of a rank, and the bandwidth of the collective or link that moved the
 * most data, each with its share of the peak. */
static void add_achieved(const struct diagnose_request *request, struct step_model *model)
{
    struct report *report = model->report;
    struct buffer *out = &report->result;
    const struct utilization *use = model->utilization;
    double peak = request->peak_tflops > 0 ? request->peak_tflops * 1e12 : use->peak_flops_per_s;
    double rate = NAN, most = 0;

    for (const struct collective_row *row = report->collectives.items;
         row < ARRAY_END(report->collectives); row++) {
        if (row->bytes > 0 && row->bus_bytes_per_s > 0 &&
            (double)row->bytes * (double)row->count > most) {
            most = (double)row->bytes * (double)row->count;
            rate = row->bus_bytes_per_s;
        }
    }
    for (const struct link *link = report->links.items; link < ARRAY_END(report->links); link++) {
        if (link->src != link->dst && link->bytes_per_s > 0 && (double)link->bytes > most) {
            most = (double)link->bytes;
            rate = link->bytes_per_s;
        }
    }
    json_writer_table(out, "peaks");
    json_writer_row(out);
    json_writer_rate(out, "rank_flops_per_s", use->flops_per_s);
    json_writer_real(out, "compute_share", use->flops_per_s / peak);
    json_writer_rate(out, "bytes_per_s", rate);
    json_writer_real(out, "bandwidth_share",
                     report->baseline_bytes_per_s > 0 ? rate / report->baseline_bytes_per_s : NAN);
    json_writer_end_table(out);
    if (isnan(use->flops_per_s))
        report_add_missing(report, "%s", use->note);
    else if (isnan(peak))
        report_add_missing(
            report, "For the share of peak compute, give one GPU's peak with --peak-tflops.");
    if (!isnan(rate) && report->baseline_bytes_per_s <= 0)
        report_add_missing(report, "For the share of peak bandwidth, give --baseline.");
}

int predict_add_to_report(const struct diagnose_request *request, struct step_model *model,
                          struct replay *replay, const struct stragglers *stragglers,
                          struct error *err)
{
    struct predictor predictor = {model, replay, stragglers,
                                  .fixed = calloc(model->rank_count + 1, sizeof(bool))};
    struct buffer *out = &model->report->result;
    double replayed_ns = replay_unchanged_ns(replay);
    double error = model->step_ns ? replayed_ns / (double)model->step_ns - 1 : NAN;
    bool asked = request->mend || request->link || request->link_speed > 0 ||
                 request->gpu_speed > 0 || request->scale_to || request->exchange;
    int rc = predictor.fixed ? 0 : error_no_memory(err);

    json_writer_table(out, "fit");
    json_writer_row(out);
    json_writer_number(out, "measured_ns", model->step_ns);
    json_writer_rate(out, "replayed_ns", replayed_ns);
    json_writer_real(out, "error_share", error);
    json_writer_end_table(out);
    if (fabs(error) > POOR_FIT)
        report_add_missing(
            model->report,
            "The replay of the unchanged job is %.0f%% off, so the predictions are rough. "
            "Record more steps, or leave unusual ones out with --steps.",
            100 * fabs(error));
    json_writer_table(out, "predictions");
    if (rc == 0 && model->step_ns)
        rc = asked ? add_asked(&predictor, request, err) : add_examples(&predictor, err);
    json_writer_end_table(out);
    add_achieved(request, model);
    buffer_free(&predictor.label);
    free(predictor.fixed);
    return rc;
}
