#include "analysis/diagnose/predict.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "base/text.h"

/* Without a change to predict, it shows what these would do. */
#define EXAMPLE_SPEED 2

#define POOR_FIT 0.1

struct predictor {
    struct model *model;
    struct replay *replay;
    bool *mended; /* by rank */
    struct change change;
    struct buffer words; /* that describe it */
};

static struct buffer *next_words(struct predictor *predictor)
{
    buffer_add_string(&predictor->words, predictor->words.size ? ", " : "");
    return &predictor->words;
}

static void mend_stragglers(struct predictor *predictor, const struct stragglers *stragglers)
{
    int64_t count = 0, rank = 0;

    for (const struct straggler *row = stragglers->list.items; row < ARRAY_END(stragglers->list);
         row++) {
        if (row->first_cause != UNKNOWN && !predictor->mended[row->first_cause]) {
            predictor->mended[rank = row->first_cause] = true;
            count++;
        }
    }
    predictor->change.mended = predictor->mended;
    if (count)
        buffer_printf(next_words(predictor),
                      count == 1 ? "rank %lld mended" : "%lld stragglers mended",
                      (long long)(count == 1 ? rank : count));
}

/* The last of the change's links is left for the user's own. */
static bool mend_links(struct predictor *predictor)
{
    struct slow_hosts places = {0};
    bool ok = slow_hosts_find(predictor->model->report, &places);

    for (size_t i = 0; i < MIN(places.count, CHANGE_MAX_LINKS - 1); i++)
        predictor->change.links[i] = replay_mend_place(predictor->model, &places.items[i]);
    if (places.count)
        buffer_add_string(next_words(predictor), "slow links mended");
    free(places.items);
    return ok;
}

static int mend_ranks(struct predictor *predictor, const char *list, struct error *err)
{
    const struct model *model = predictor->model;

    predictor->change.mended = predictor->mended;
    buffer_printf(next_words(predictor), "rank %s mended", list);
    for (const char *at = list;; at++) {
        int64_t rank = text_take_number(&at);

        if (rank < 0 || (*at && *at != ','))
            return error_set(err, -EINVAL,
                             "--mend takes stragglers, links, all, or ranks such as 3,5, not '%s'",
                             list);
        if ((size_t)rank >= model->rank_count || model->ranks[rank].usual_work_ns == UNKNOWN)
            return error_set(err, -EINVAL,
                             "rank %lld is not in the trace, or no other does the same work; "
                             "'collector stragglers' lists the ranks to mend",
                             (long long)rank);
        predictor->mended[rank] = true;
        if (!*at)
            return 0;
    }
}

static int mend(struct predictor *predictor, const char *what, const struct stragglers *stragglers,
                struct error *err)
{
    bool all = !strcmp(what, "all"), ranks = !strcmp(what, "stragglers"),
         links = !strcmp(what, "links");

    if (!all && !ranks && !links)
        return mend_ranks(predictor, what, err);
    if (all || ranks)
        mend_stragglers(predictor, stragglers);
    return (all || links) && !mend_links(predictor) ? error_no_memory(err) : 0;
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
    buffer_printf(next_words(predictor), "%s%s %g times as fast", link ? "links of " : "all links",
                  link ? link : "", speed);
    return rc;
}

static void speed_compute(struct predictor *predictor, double speed)
{
    predictor->change.compute_speed = speed;
    buffer_printf(next_words(predictor), "compute %g times as fast", speed);
}

static void scale(struct predictor *predictor, int64_t ranks, enum exchange exchange)
{
    static const char *const names[] = {"ring", "tree", "butterfly", "one-to-all"};

    predictor->change.ranks = ranks;
    predictor->change.exchange = exchange;
    buffer_printf(next_words(predictor), "%lld rank%s, %s", (long long)ranks, text_plural(ranks),
                  names[exchange]);
}

/* Adds the row of the change at hand, if there is one, and starts the next. */
static void add_prediction(struct predictor *predictor)
{
    struct buffer *out = &predictor->model->report->answer;

    if (predictor->words.size) {
        int64_t before_ns = predictor->model->step_ns;
        int64_t after_ns = replay_predict(predictor->replay, &predictor->change);

        json_writer_row(out);
        json_writer_text(out, "change", buffer_string(&predictor->words));
        json_writer_number(out, "step_ns", after_ns);
        json_writer_number(out, "saving_ns", before_ns - after_ns);
        json_writer_real(out, "speedup", after_ns ? (double)before_ns / (double)after_ns : NAN);
    }
    predictor->words.size = 0;
    predictor->change = (struct change){0};
    memset(predictor->mended, 0, predictor->model->rank_count);
}

static bool has_collectives(const struct model *model)
{
    return model->last_collective_ns >= 0;
}

static int add_examples(struct predictor *predictor, const struct stragglers *stragglers,
                        struct error *err)
{
    mend_stragglers(predictor, stragglers);
    add_prediction(predictor);
    int rc = mend(predictor, "links", stragglers, err);

    add_prediction(predictor);
    if (rc == 0 && predictor->model->joints->count)
        rc = speed_links(predictor, NULL, EXAMPLE_SPEED, err);
    add_prediction(predictor);
    speed_compute(predictor, EXAMPLE_SPEED);
    add_prediction(predictor);
    if (has_collectives(predictor->model))
        scale(predictor, EXAMPLE_SPEED * (int64_t)predictor->model->rank_count, EXCHANGE_RING);
    add_prediction(predictor);
    return rc;
}

static int add_asked(struct predictor *predictor, const struct diagnose_request *request,
                     const struct stragglers *stragglers, struct error *err)
{
    bool scales = request->scale_to || request->exchange;
    int rc = request->mend ? mend(predictor, request->mend, stragglers, err) : 0;

    if (rc == 0 && (request->link_speed > 0 || request->link))
        rc = speed_links(predictor, request->link,
                         request->link_speed > 0 ? request->link_speed : EXAMPLE_SPEED, err);
    if (request->gpu_speed > 0)
        speed_compute(predictor, request->gpu_speed);
    if (rc == 0 && scales && !has_collectives(predictor->model))
        rc = error_set(err, -EINVAL,
                       "the trace has no matched collective to scale; record two ranks or more");
    if (scales)
        scale(predictor,
              request->scale_to ? request->scale_to : (int64_t)predictor->model->rank_count,
              request->exchange);
    if (!predictor->words.size)
        buffer_add_string(&predictor->words, "none, since there is nothing to mend");
    add_prediction(predictor);
    return rc;
}

static void add_achieved(const struct diagnose_request *request, struct model *model)
{
    struct report *report = model->report;
    double traced_ns = 0, rate = NAN, most = 0;

    for (size_t i = 0; i < model->rank_count; i++) {
        if (model->ranks[i].active)
            traced_ns += (double)(model->ranks[i].last_ns - model->ranks[i].first_ns);
    }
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
    double flops_per_s = report->flops > 0 && traced_ns > 0 ? report->flops / traced_ns * 1e9 : NAN;

    json_writer_table(&report->answer, "peaks");
    json_writer_row(&report->answer);
    json_writer_rate(&report->answer, "rank_flops_per_s", flops_per_s);
    json_writer_real(&report->answer, "compute_share",
                     request->peak_tflops > 0 ? flops_per_s / request->peak_tflops / 1e12 : NAN);
    json_writer_rate(&report->answer, "bytes_per_s", rate);
    json_writer_real(&report->answer, "bandwidth_share",
                     report->baseline_bytes_per_s > 0 ? rate / report->baseline_bytes_per_s : NAN);
    json_writer_end_table(&report->answer);
    if (isnan(flops_per_s))
        report_lack(report, "The share of peak compute needs FLOPs: record with torch.profiler's "
                            "record_shapes=True.");
    else if (request->peak_tflops <= 0)
        report_lack(report,
                    "For the share of peak compute, give one GPU's peak with --peak-tflops.");
    if (!isnan(rate) && report->baseline_bytes_per_s <= 0)
        report_lack(report, "For the share of peak bandwidth, give --baseline.");
}

int predict_answer(const struct diagnose_request *request, struct model *model,
                   struct replay *replay, const struct stragglers *stragglers, struct error *err)
{
    struct predictor predictor = {model, replay,
                                  .mended = calloc(model->rank_count + 1, sizeof(bool))};
    struct buffer *out = &model->report->answer;
    double replayed_ns = replay_unchanged_ns(replay);
    double error = model->step_ns ? replayed_ns / (double)model->step_ns - 1 : NAN;
    bool asked = request->mend || request->link || request->link_speed > 0 ||
                 request->gpu_speed > 0 || request->scale_to || request->exchange;
    int rc = predictor.mended ? 0 : error_no_memory(err);

    json_writer_table(out, "fit");
    json_writer_row(out);
    json_writer_number(out, "measured_ns", model->step_ns);
    json_writer_rate(out, "replayed_ns", replayed_ns);
    json_writer_real(out, "error_share", error);
    json_writer_end_table(out);
    if (fabs(error) > POOR_FIT)
        report_lack(model->report,
                    "The unchanged replay is %.0f%% off, so take the predictions as rough. "
                    "Record more steps, or leave unusual ones out with --steps.",
                    100 * fabs(error));
    json_writer_table(out, "predictions");
    if (rc == 0 && model->step_ns)
        rc = asked ? add_asked(&predictor, request, stragglers, err)
                   : add_examples(&predictor, stragglers, err);
    json_writer_end_table(out);
    add_achieved(request, model);
    buffer_free(&predictor.words);
    free(predictor.mended);
    return rc;
}
