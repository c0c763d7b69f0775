/* Reports each host, or pair of hosts, whose links are much slower than the job's typical link. */
#include "analysis/diagnose/findings/adviser.h"

/* A host that is this many times slower than the others is broken, and not merely busy. */
#define BROKEN_TIMES 4

/* Points the finding at the slowest message, get or put on the link, if it has any. */
static void locate_slowest(const struct step_model *model, const struct link *link,
                           struct perf_finding *finding)
{
    const struct rank *ranks = model->report->trace.ranks.items;
    int64_t slowest_ns = -1;
    struct graph_transfer transfer;

    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        if (is_collective(&transfer) || ranks[transfer.src].host != link->src ||
            ranks[transfer.dst].host != link->dst)
            continue;
        for (size_t i = 0; i < transfer.count; i++) {
            struct rank_op each = model_op(model, transfer.first + i);

            if (each.transfer_ns > slowest_ns) {
                slowest_ns = each.transfer_ns;
                finding->start_ns = each.ready_ns;
            }
        }
    }
}

static void describe(const struct report *report, const struct slow_place *slow,
                     struct perf_finding *finding)
{
    static const char *const directions[] = {
        [DIRECTION_OUT] = "from", [DIRECTION_IN] = "to", [DIRECTION_BOTH] = "to and from"};
    const char *host = report_host(report, slow->host);

    if (slow->peer < 0) {
        finding->is_hardware_fault =
            slow->bytes_per_s * BROKEN_TIMES <= report->links.typical_bytes_per_s;
        buffer_add_string(&finding->host, host);
        buffer_printf(&finding->title, "The links %s %s are slow", directions[slow->direction],
                      host);
        finding->remedy = SLOW_HOST_REMEDY;
        return;
    }
    const char *peer = report_host(report, slow->peer);

    if (slow->direction == DIRECTION_BOTH)
        buffer_printf(&finding->title, "The link between %s and %s is slow", host, peer);
    else if (slow->direction == DIRECTION_IN)
        buffer_printf(&finding->title, "The link from %s to %s is slow", peer, host);
    else
        buffer_printf(&finding->title, "The link from %s to %s is slow", host, peer);
    finding->remedy =
        "Check both hosts' network cards, and the switches and the route between them.";
}

struct perf_finding *slow_link_add(struct adviser *adviser, size_t index)
{
    const struct slow_place *slow = &adviser->slow_hosts.items[index];
    struct what_if only = {.links = {adviser->all_fixed.links[index]}}, others = adviser->all_fixed;
    struct perf_finding *finding = finding_add(adviser, UNKNOWN, UNKNOWN, NULL);

    buffer_printf(&finding->evidence,
                  "%s moved over %lld link%s at %s; the typical link reaches %s.",
                  text_bytes(slow->bytes).text, (long long)slow->links, text_plural(slow->links),
                  text_rate(slow->bytes_per_s).text,
                  text_rate(adviser->model->report->links.typical_bytes_per_s).text);
    locate_slowest(adviser->model, slow->slowest, finding);
    others.links[index].speed = 0;
    finding_weigh_fault(adviser, finding, &only, &others);
    return finding;
}

void find_slow_link(struct adviser *adviser)
{
    const struct report *report = adviser->model->report;

    if (!adviser->slow_hosts.count)
        slow_group_find(adviser);
    for (size_t i = 0; i < MIN(adviser->slow_hosts.count, CHANGE_MAX_LINKS); i++) {
        if (!network_path_behind(report, &adviser->slow_hosts.items[i]))
            describe(report, &adviser->slow_hosts.items[i], slow_link_add(adviser, i));
    }
}
