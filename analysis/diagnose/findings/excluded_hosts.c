/* Lists the hosts whose hardware is at fault beyond doubt, for a scheduler to leave out. A late
 * rank is no such proof, since its data or its code may be the cause. */
#include <stdlib.h>

#include "analysis/diagnose/findings/adviser.h"
#include "analysis/report/json_writer.h"

/* Whether its GPU was held back for most of the run by something other than the power cap, which
 * is a setting. */
static bool is_throttled_by_fault(const struct step_model *model, const struct rank_model *rank)
{
    double span_ns = (double)model->step_ns * (double)model_steady_steps(model);

    return (double)rank->throttled_ns > span_ns / 2 &&
           !text_ends_with(trace_name(&model->report->trace, rank->throttled_by), "power cap");
}

/* Returns the host that a finding proves faulty, or NULL. `few_throttled` is false if most GPUs are
 * throttled, since the cause is then the site's cooling or power, and not one host. */
static const char *faulty_host(const struct step_model *model, struct perf_finding *finding,
                               bool few_throttled)
{
    bool is_slow_gpu = !strcmp(finding->kind, "straggler") || !strcmp(finding->kind, "throttling");

    if (finding->saving_ns <= model->step_ns / WORTH_DIVISOR)
        return NULL;
    if (finding->is_hardware_fault)
        return buffer_string(&finding->host);
    if (is_slow_gpu && few_throttled && finding->rank != UNKNOWN &&
        is_throttled_by_fault(model, &model->ranks[finding->rank]))
        return trace_host_of(&model->report->trace, (uint32_t)finding->rank);
    return NULL;
}

void excluded_hosts_add(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    struct buffer *out = &model->report->result;
    ARRAY(const char *) hosts = {0};
    size_t throttled = 0;

    for (size_t i = 0; i < model->rank_count; i++)
        throttled += is_throttled_by_fault(model, &model->ranks[i]);
    json_writer_key(out, "exclude_hosts");
    buffer_add_char(out, '[');
    for (size_t i = 0; i < adviser->findings.count; i++) {
        const char *host =
            faulty_host(model, &adviser->findings.items[i], 2 * throttled <= model->active_ranks);

        for (size_t before = 0; host && before < hosts.count; before++)
            host = strcmp(host, hosts.items[before]) != 0 ? host : NULL;
        if (!host)
            continue;
        buffer_add_string(out, hosts.count ? ", " : "");
        text_add_json(out, host);
        out->failed |= !ARRAY_PUSH(hosts, host);
    }
    buffer_add_char(out, ']');
    free(hosts.items);
}
