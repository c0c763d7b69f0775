/* Reports groups of GPUs whose collectives take far longer than the same collectives in their
 * sister groups. That shows a slow NVLink or PCIe link, for which the trace has no rate. */
#include <stdlib.h>

#include "analysis/diagnose/findings/adviser.h"
#include "base/hash.h"

/* A slow group takes this many times as long as its median sister, over at least so many calls. */
#define SLOW_RATIO 2
#define MIN_CALLS 8

struct group_total {
    uint64_t signature; /* the same for groups with the same collectives, within hosts or across */
    struct graph_transfer last;
    int64_t calls;
    double ns;
};

struct group_totals {
    struct group_total *items;
    size_t count, capacity;
};

static bool is_on_one_host(const struct step_model *model, const struct rank_list *ranks)
{
    const struct rank *all = model->report->trace.ranks.items;

    for (size_t i = 0; i < ranks->count; i++) {
        if (all[ranks->items[i]].host < 0 || all[ranks->items[i]].host != all[*ranks->items].host)
            return false;
    }
    return true;
}

static bool add_members(const struct step_model *model, const struct group_total *group,
                        struct rank_list *ranks)
{
    const struct rank_op *members = model_members(model, &group->last);

    for (size_t i = 0; i < group->last.count; i++) {
        if (!ARRAY_PUSH(*ranks, (int)members[i].rank))
            return false;
    }
    return true;
}

/* This relies on the matcher delivering a group's collectives together. */
static bool sum_up(const struct step_model *model, struct group_totals *groups)
{
    struct graph_transfer transfer;
    struct rank_list ranks = {0};
    bool ok = true;

    for (size_t at = 0; ok && model_has_transfer(model, at, &transfer); at++) {
        if (!is_collective(&transfer) || !op_holds_all(transfer.op) || transfer.bytes == UNKNOWN)
            continue;
        struct rank_op last = model_op(model, transfer.first + transfer.count - 1);

        if (!model->ranks[last.rank].has_kernels ||
            last.start_ns < model_step(model, model->first_steady).start_ns)
            continue;
        if (!groups->count || ARRAY_END(*groups)[-1].last.group != transfer.group)
            ok = ARRAY_PUSH(*groups, (struct group_total){0});
        if (!ok)
            break;
        struct group_total *group = &groups->items[groups->count - 1];

        group->last = transfer;
        group->calls++;
        group->ns += (double)last.transfer_ns;
    }
    for (size_t i = 0; ok && i < groups->count; i++) {
        struct group_total *group = &groups->items[i];

        ranks.count = 0;
        ok = add_members(model, group, &ranks);
        uint64_t parts[] = {group->last.op, (uint64_t)group->last.bytes, group->last.count,
                            (uint64_t)group->calls, is_on_one_host(model, &ranks)};

        group->signature = hash_bytes(parts, sizeof(parts));
    }
    free(ranks.items);
    return ok;
}

static int compare_groups(const void *left, const void *right)
{
    const struct group_total *a = left, *b = right;

    return a->signature != b->signature ? COMPARE(a->signature, b->signature)
                                        : COMPARE(a->ns, b->ns);
}

/* The slow groups, and their time against that of as many median sisters. */
struct slow_groups {
    struct rank_list ranks;
    double ns, usual_ns;
};

/* Also gives each slow group its speed-up, in thousandths. */
static bool find_slow(struct adviser *adviser, struct group_totals *groups,
                      struct slow_groups *slow)
{
    ARRAY_SORT(*groups, compare_groups);
    for (size_t first = 0, end = 0; first < groups->count; first = end) {
        while (end < groups->count &&
               groups->items[end].signature == groups->items[first].signature)
            end++;
        double usual_ns = groups->items[first + (end - first - 1) / 2].ns;

        for (const struct group_total *group = groups->items + first; group < groups->items + end;
             group++) {
            if (group->calls < MIN_CALLS || usual_ns <= 0 || group->ns < SLOW_RATIO * usual_ns)
                continue;
            struct map_slot *speed = map_insert(&adviser->group_speeds, group->last.group);

            if (!speed || !add_members(adviser->model, group, &slow->ranks))
                return false;
            speed->number = (uint64_t)MIN(1000 * group->ns / usual_ns, 1e12);
            slow->ns += group->ns;
            slow->usual_ns += usual_ns;
        }
    }
    return true;
}

static void add_finding(struct adviser *adviser, struct slow_groups *slow)
{
    const struct step_model *model = adviser->model;
    struct what_if fixed = adviser->all_fixed;

    fixed.group_speeds = &adviser->group_speeds;
    int64_t fixed_ns = replay_predict(adviser->replay, &fixed);

    if (adviser->all_fixed_ns - fixed_ns <= model->step_ns / WORTH_DIVISOR)
        return;
    struct perf_finding *finding =
        finding_add(adviser, adviser->all_fixed_ns - fixed_ns, UNKNOWN,
                    "Check the links between those GPUs (nvidia-smi topo -m, nvidia-smi nvlink "
                    "-s), and which transport NCCL chose for them (NCCL_DEBUG=INFO).");

    rank_list_sort_unique(&slow->ranks);
    buffer_add_string(&finding->title, "The links between ");
    rank_list_add_text(&finding->title, &slow->ranks);
    rank_list_add_hosts(&finding->title, &model->report->trace, &slow->ranks);
    buffer_add_string(&finding->title, " are slow");
    if (is_on_one_host(model, &slow->ranks))
        buffer_add_string(&finding->host,
                          trace_host_of(&model->report->trace, (uint32_t)slow->ranks.items[0]));
    buffer_printf(&finding->evidence,
                  "Over the run, and without waiting, their collectives take %.1f times as long as "
                  "the same ones in other groups.",
                  slow->ns / slow->usual_ns);
    /* The findings about communication that follow get only what this one leaves. */
    adviser->all_fixed = fixed;
    adviser->all_fixed_ns = fixed_ns;
}

void slow_group_find(struct adviser *adviser)
{
    struct group_totals groups = {0};
    struct slow_groups slow = {0};

    if (!sum_up(adviser->model, &groups) || !find_slow(adviser, &groups, &slow))
        adviser->failed = true;
    else if (slow.ranks.count)
        add_finding(adviser, &slow);
    free(groups.items);
    free(slow.ranks.items);
}
