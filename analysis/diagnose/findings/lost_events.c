/* Reports that the trace is incomplete. Fixing that saves no time, so this finding comes last. */
#include "analysis/diagnose/findings/adviser.h"

void find_lost_events(struct adviser *adviser)
{
    const struct rank *ranks = adviser->model->report->trace.ranks.items;
    int64_t lost = 0, worst = 0;

    for (size_t i = 0; i < adviser->model->rank_count; i++) {
        lost += ranks[i].lost;
        worst = ranks[i].lost > ranks[worst].lost ? (int64_t)i : worst;
    }
    if (!lost)
        return;
    struct perf_finding *finding =
        finding_add(adviser, UNKNOWN, worst, "Give gpuagent a larger --ring-size, or record less.");

    if (adviser->model->is_capped)
        finding->remedy = "Give the collector a larger --store-size, or gpuagent a larger "
                          "--spool-size, as the warnings say; or record less.";
    finding->start_ns = UNKNOWN;
    buffer_add_string(&finding->title, "Events were lost");
    buffer_printf(&finding->evidence,
                  "The trace lacks %s of them, with the most on rank %lld, so the other figures "
                  "may be too low.",
                  text_count(lost).text, (long long)worst);
}
