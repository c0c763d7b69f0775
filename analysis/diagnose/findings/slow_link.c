/* Reports each host, or pair of hosts, whose links are much slower than the job's typical link. */
#include <stdlib.h>

#include "analysis/diagnose/findings/fault_finding.h"
#include "analysis/stragglers/slow_transfers.h"

/* A host that is this many times slower than the others is broken, and not merely busy. */
#define BROKEN_TIMES 4

/* A link is slow in a step if its transfers take this many times as long as at the typical rate. */
#define SLOW_STEP_RATIO 2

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

void slow_link_add_when(struct adviser *adviser, struct fault *fault, struct perf_finding *finding)
{
    if (fault->timing.pattern == PATTERN_CONSTANT)
        return;
    double share = (double)fault->timing.count / (double)adviser->model->steady_steps;

    fault->saving_ns = finding->saving_ns;
    fault->in_step_ns = (int64_t)MIN((double)fault->saving_ns / share, (double)EVENT_MAX_NS);
    finding->cost_in_step_ns = fault->in_step_ns;
    fault_finding_set_when(adviser, fault, finding);
    fault_finding_finish(adviser, fault, finding);
}

/* Tells when a place is slow, from the large messages, gets and puts on its slowest link. A link
 * that was measured by its sockets may have carried other traffic, so it counts as always slow. */
static bool find_when(struct step_model *model, const struct link *link, struct fault *fault)
{
    const struct rank *ranks = model->report->trace.ranks.items;
    struct paged_array *steps = slow_transfers_create_steps(model);
    double ns_per_byte = 1e9 / model->report->links.typical_bytes_per_s;
    struct graph_transfer transfer;

    for (size_t at = 0; steps && !link->by_sockets && model_has_transfer(model, at, &transfer);
         at++) {
        if (is_collective(&transfer) || transfer.bytes <= LARGE_TRANSFER_BYTES ||
            ranks[transfer.src].host != link->src || ranks[transfer.dst].host != link->dst)
            continue;
        struct rank_op end = model_op(model, transfer.first);
        struct rank_op other = model_op(model, transfer.first + transfer.count - 1);

        end = other.transfer_ns > end.transfer_ns ? other : end;
        double usual_ns = (double)transfer.bytes * ns_per_byte;

        /* A message that arrived before its receive began says nothing about the link. */
        if (!end.noticed_late && (double)end.transfer_ns * SLOW_STEP_RATIO >= usual_ns)
            slow_transfers_add(model, steps, &end, (double)end.transfer_ns, usual_ns);
    }
    return slow_transfers_find_when(model, steps, SLOW_STEP_RATIO, fault);
}

static void add_place(struct adviser *adviser, size_t index)
{
    const struct slow_place *slow = &adviser->slow_hosts.items[index];
    struct perf_finding *finding = slow_link_add(adviser, index);
    struct fault fault;

    describe(adviser->model->report, slow, finding);
    adviser->failed |= !find_when(adviser->model, slow->slowest, &fault);
    slow_link_add_when(adviser, &fault, finding);
    /* A link that has recovered may only have been busy. */
    finding->is_hardware_fault &=
        fault.timing.pattern == PATTERN_CONSTANT || fault.timing.pattern == PATTERN_SINCE;
    free(fault.timing.steps.items);
}

void find_slow_link(struct adviser *adviser)
{
    const struct report *report = adviser->model->report;

    if (!adviser->slow_hosts.count)
        slow_group_find(adviser);
    for (size_t i = 0; i < MIN(adviser->slow_hosts.count, CHANGE_MAX_LINKS); i++) {
        if (!network_path_behind(report, &adviser->slow_hosts.items[i]))
            add_place(adviser, i);
    }
}
