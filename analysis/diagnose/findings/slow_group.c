/* Reports groups of GPUs whose collectives take far longer than the same collectives in their
 * sister groups, and likewise pairs of GPUs and their messages. That shows a slow link for which
 * the trace has no rate, and needs no aligned clocks. */
#include <stdlib.h>

#include "analysis/diagnose/findings/fault_finding.h"
#include "analysis/stragglers/slow_transfers.h"
#include "base/hash.h"

/* A slow group takes this many times as long as its median sister, over at least so many calls. */
#define SLOW_RATIO 2
#define MIN_CALLS 8

/* One slow host can slow most pairs of a pipeline. So a pair is compared with the sister at the
 * fastest quarter, and must be further from it. */
#define SLOW_PAIR_RATIO 4

/* Bounds the memory in a job whose ranks all send to each other. */
#define MAX_PAIRS_OF_RANK 16

/* The groups are slow in a step if they take this many times as long as their sisters there. */
#define SLOW_STEP_RATIO 1.25

/* The groups explain a job's slow transfers if they cost this share of what those do. */
#define EXPLAINED_SHARE 0.75

/* A group, or a sender and its receiver. */
struct group_total {
    uint64_t signature; /* the same for groups with the same transfers, within hosts or across */
    struct graph_transfer last;
    int64_t calls;
    double mean_ns, mean_bytes;
    bool is_on_one_host, is_slow;
    int slow_sisters; /* that are measured against it */
};

struct group_search {
    struct step_model *model;
    ARRAY(struct group_total) groups;
    struct map numbers; /* by transfer_channel(): the index in `groups`, plus one */
    size_t pairs;

    /* The slow groups, and their time against that of as many usual sisters. */
    struct rank_list ranks;
    size_t slow_count;
    double ns, usual_ns;
    bool has_slow_pairs, has_slow_collectives, crosses_hosts;
};

static int host_of(const struct step_model *model, size_t rank)
{
    return model->report->trace.ranks.items[rank].host;
}

static bool is_on_one_host(const struct step_model *model, const struct graph_transfer *transfer)
{
    const struct rank_op *members = model_members(model, transfer);

    for (size_t i = 0; i < transfer->count; i++) {
        int host = host_of(model, members[i].rank);

        if (host < 0 || host != host_of(model, members->rank))
            return false;
    }
    return true;
}

/* Gives a transfer's last member, with the time that the transfer took without waiting. Returns
 * false if that cannot be compared with others'. */
static bool time_transfer(const struct step_model *model, const struct graph_transfer *transfer,
                          struct rank_op *last)
{
    bool has_own_time = is_collective(transfer)
                            ? op_holds_all(transfer->op)
                            : transfer->has_own_kernels && transfer->bytes > LARGE_TRANSFER_BYTES;

    if (!has_own_time || transfer->bytes == UNKNOWN)
        return false;
    *last = model_op(model, transfer->first + transfer->count - 1);
    if (!is_collective(transfer)) {
        struct rank_op first = model_op(model, transfer->first);

        /* The shorter kernel is the one that did not wait, whatever the clocks' error. */
        last->transfer_ns = MIN(first.end_ns - first.start_ns, last->end_ns - last->start_ns);
    }
    return model->ranks[last->rank].has_kernels &&
           last->start_ns >= model_step(model, model->first_steady).start_ns;
}

static struct group_total *group_of(const struct group_search *search,
                                    const struct graph_transfer *transfer)
{
    const struct map_slot *slot = map_find(&search->numbers, transfer_channel(transfer));

    return slot ? &search->groups.items[slot->number - 1] : NULL;
}

static bool number_group(struct group_search *search, size_t index)
{
    struct map_slot *slot =
        map_insert(&search->numbers, transfer_channel(&search->groups.items[index].last));

    if (slot)
        slot->number = index + 1;
    return slot;
}

static bool sum_up(struct group_search *search)
{
    const struct step_model *model = search->model;
    struct graph_transfer transfer;
    struct rank_op last;

    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        if (!time_transfer(model, &transfer, &last))
            continue;
        if (!group_of(search, &transfer)) {
            if (!is_collective(&transfer) &&
                ++search->pairs > MAX_PAIRS_OF_RANK * model->rank_count)
                continue;
            if (!ARRAY_PUSH(search->groups, (struct group_total){.last = transfer}) ||
                !number_group(search, search->groups.count - 1))
                return false;
        }
        struct group_total *group = group_of(search, &transfer);

        group->last = transfer;
        group->calls++;
        group->mean_ns += ((double)last.transfer_ns - group->mean_ns) / (double)group->calls;
        group->mean_bytes += ((double)transfer.bytes - group->mean_bytes) / (double)group->calls;
    }
    return true;
}

static int compare_groups(const void *left, const void *right)
{
    const struct group_total *a = left, *b = right;

    return a->signature != b->signature ? COMPARE(a->signature, b->signature)
                                        : COMPARE(a->mean_ns, b->mean_ns);
}

/* Puts sisters next to each other, the fastest first. */
static bool sort_groups(struct group_search *search)
{
    for (struct group_total *group = search->groups.items; group < ARRAY_END(search->groups);
         group++) {
        group->is_on_one_host = is_on_one_host(search->model, &group->last);
        uint64_t parts[] = {group->last.op, (uint64_t)group->last.bytes, group->last.count,
                            (uint64_t)group->calls, group->is_on_one_host};

        /* Which messages fall before the first steady step depends on the stage. */
        if (!is_collective(&group->last))
            parts[3] = (uint64_t)group->mean_bytes;
        group->signature = hash_bytes(parts, sizeof(parts));
    }
    ARRAY_SORT(search->groups, compare_groups);
    for (size_t i = 0; i < search->groups.count; i++) {
        if (!number_group(search, i))
            return false;
    }
    return true;
}

/* Also gives the group its speed-up, in thousandths. */
static bool add_slow(struct group_search *search, struct group_total *group,
                     struct group_total *usual, struct map *speeds)
{
    const struct rank_op *members = model_members(search->model, &group->last);
    struct map_slot *speed = map_insert(speeds, transfer_channel(&group->last));

    if (!speed)
        return false;
    speed->number = (uint64_t)MIN(1000 * group->mean_ns / usual->mean_ns, 1e12);
    group->is_slow = true;
    usual->slow_sisters++;
    search->slow_count++;
    search->ns += group->mean_ns * (double)group->calls;
    search->usual_ns += usual->mean_ns * (double)group->calls;
    search->has_slow_collectives |= is_collective(&group->last);
    search->has_slow_pairs |= !is_collective(&group->last);
    search->crosses_hosts |= !group->is_on_one_host;
    for (size_t i = 0; i < group->last.count; i++) {
        if (!ARRAY_PUSH(search->ranks, (int)members[i].rank))
            return false;
    }
    return true;
}

static bool find_slow(struct group_search *search, struct map *speeds)
{
    struct group_total *groups = search->groups.items;

    for (size_t first = 0, end = 0; first < search->groups.count; first = end) {
        while (end < search->groups.count && groups[end].signature == groups[first].signature)
            end++;
        bool are_pairs = !is_collective(&groups[first].last);
        struct group_total *usual = &groups[first + (end - first - 1) / (are_pairs ? 4 : 2)];
        double slow_ns = usual->mean_ns * (are_pairs ? SLOW_PAIR_RATIO : SLOW_RATIO);

        /* Without their hosts, pairs within one would be taken for the sisters of those across. */
        if (slow_ns <= 0 || usual->calls < MIN_CALLS ||
            (are_pairs && !trace_knows_hosts(&search->model->report->trace)))
            continue;
        for (size_t i = first; i < end; i++) {
            if (groups[i].calls >= MIN_CALLS && groups[i].mean_ns >= slow_ns &&
                !add_slow(search, &groups[i], usual, speeds))
                return false;
        }
    }
    rank_list_sort_unique(&search->ranks);
    return true;
}

static bool find_when(const struct group_search *search, struct fault *fault)
{
    struct step_model *model = search->model;
    struct paged_array *steps = slow_transfers_create_steps(model);
    struct graph_transfer transfer;
    struct rank_op last;

    for (size_t at = 0; steps && model_has_transfer(model, at, &transfer); at++) {
        const struct group_total *group = group_of(search, &transfer);

        if (!group || !(group->is_slow || group->slow_sisters) ||
            !time_transfer(model, &transfer, &last))
            continue;
        double ns = (double)last.transfer_ns;

        slow_transfers_add(model, steps, &last, group->is_slow ? ns : 0, group->slow_sisters * ns);
    }
    return slow_transfers_find_when(model, steps, SLOW_STEP_RATIO, fault);
}

/* The groups that one host takes part in. */
struct host_groups {
    size_t crossing, slow;
    const struct group_total *last;
};

/* Returns the only host that is in every slow group, if most of its groups with other hosts are
 * slow; or else -1. */
static int find_host(const struct group_search *search, bool *failed)
{
    size_t count = search->model->report->trace.hosts.count, common = 0;
    struct host_groups *hosts = calloc(count + 1, sizeof(*hosts));
    int found = -1;

    *failed |= !hosts;
    for (size_t at = 0; hosts && at < search->groups.count; at++) {
        const struct group_total *group = &search->groups.items[at];
        const struct rank_op *members = model_members(search->model, &group->last);

        for (size_t i = 0; i < group->last.count; i++) {
            int host = host_of(search->model, members[i].rank);

            if (host < 0 || hosts[host].last == group)
                continue;
            hosts[host].last = group;
            hosts[host].crossing += !group->is_on_one_host;
            hosts[host].slow += group->is_slow;
        }
    }
    for (size_t i = 0; hosts && i < count; i++) {
        if (hosts[i].slow < search->slow_count)
            continue;
        common++;
        if (!search->crosses_hosts || 2 * hosts[i].slow > hosts[i].crossing)
            found = (int)i;
    }
    free(hosts);
    return common == 1 && trace_knows_hosts(&search->model->report->trace) ? found : -1;
}

static const char *transfers_name(const struct group_search *search)
{
    if (!search->has_slow_pairs)
        return "collectives";
    return search->has_slow_collectives ? "collectives and messages" : "messages";
}

static void describe(struct adviser *adviser, const struct group_search *search,
                     struct perf_finding *finding)
{
    const struct report *report = search->model->report;
    int host = find_host(search, &adviser->failed);

    if (host >= 0)
        buffer_add_string(&finding->host, report_host(report, host));
    if (host >= 0 && search->crosses_hosts) {
        buffer_printf(&finding->title, "The links to and from %s are slow",
                      report_host(report, host));
        finding->remedy = SLOW_HOST_REMEDY;
    } else {
        buffer_add_string(&finding->title, "The links between ");
        rank_list_add_text(&finding->title, &search->ranks);
        rank_list_add_hosts(&finding->title, &report->trace, &search->ranks);
        buffer_add_string(&finding->title, " are slow");
    }
    buffer_printf(&finding->evidence, "Over the run, and without waiting, the %s of ",
                  transfers_name(search));
    rank_list_add_text(&finding->evidence, &search->ranks);
    buffer_printf(&finding->evidence, " take %.1f times as long as the same ones elsewhere.",
                  search->ns / search->usual_ns);
    if (host < 0 && search->crosses_hosts && trace_knows_hosts(&report->trace)) {
        buffer_add_string(&finding->evidence, " The trace cannot show which host is at fault.");
        finding->remedy = "Check those GPUs' network cards and the switches between them, and "
                          "which transport NCCL chose for them (NCCL_DEBUG=INFO).";
    }
}

/* Returns what the findings about the whole job's slow transfers would save. */
static int64_t slow_steps_saving_ns(const struct faults *faults)
{
    int64_t sum_ns = 0;

    for (size_t i = 0; i < faults->examined_count; i++) {
        if (faults->examined[i]->is_listed && faults->examined[i]->work == WORK_TRANSFERS)
            sum_ns += faults->examined[i]->saving_ns;
    }
    return sum_ns;
}

static void add_finding(struct adviser *adviser, const struct group_search *search,
                        struct fault *fault)
{
    const struct step_model *model = adviser->model;
    bool is_constant = fault->timing.pattern == PATTERN_CONSTANT;
    int64_t listed_ns = slow_steps_saving_ns(&adviser->stragglers->faults);
    bool replaces = !is_constant && (double)fault->saving_ns >= EXPLAINED_SHARE * (double)listed_ns;
    struct what_if fixed = adviser->all_fixed;

    fixed.usual_transfers &= !replaces;
    int64_t before_ns = replay_predict(adviser->replay, &fixed);

    fixed.group_speeds = &adviser->group_speeds;
    int64_t fixed_ns = replay_predict(adviser->replay, &fixed);

    fault->saving_ns =
        slow_transfers_choose_ns(replaces ? fault->saving_ns : 0, before_ns - fixed_ns);
    if (fault->saving_ns <= model->step_ns / WORTH_DIVISOR && !(replaces && listed_ns))
        return;
    struct perf_finding *finding =
        finding_add(adviser, fault->saving_ns, UNKNOWN,
                    "Check the links between those GPUs (nvidia-smi topo -m, nvidia-smi nvlink "
                    "-s), and which transport NCCL chose for them (NCCL_DEBUG=INFO).");

    describe(adviser, search, finding);
    slow_link_add_when(adviser, fault, finding);
    /* The findings about communication that follow get only what this one leaves. */
    adviser->links_explain_transfers = replaces;
    adviser->all_fixed = fixed;
    adviser->all_fixed_ns = fixed_ns;
}

void slow_group_find(struct adviser *adviser)
{
    struct group_search search = {.model = adviser->model};
    struct fault fault = {0};

    if (!sum_up(&search) || !sort_groups(&search) || !find_slow(&search, &adviser->group_speeds) ||
        (search.slow_count && !find_when(&search, &fault)))
        adviser->failed = true;
    else if (search.slow_count)
        add_finding(adviser, &search, &fault);
    free(fault.timing.steps.items);
    free(search.groups.items);
    free(search.ranks.items);
    map_free(&search.numbers);
}
