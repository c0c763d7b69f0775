#include "analysis/steps/trimmed.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"

/* With fewer after the last trimmed step, all steps are judged. The last is often cut short. */
#define MIN_WHOLE_STEPS 3

/* As for the arrivals at collectives: a cost counts from this part of the time, if it is this many
 * times that of a peer. */
#define COST_DIVISOR 20
#define CONSTANT_TIMES 3

/* The least time that a rank spent in a step's collectives is taken for their transfers. */
static bool split_summaries(struct model *model)
{
    /* Counted from 1, so that 0 is unknown. */
    struct paged_array *least =
        paged_array_create(&model->pager, PACE_SMALL_PERCENT, sizeof(int64_t), 1);

    if (!least)
        return false;
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);
        int64_t *least_ns = paged_array_change(least, own->step);

        if (!*least_ns || own->parts[PART_COLLECTIVE] < *least_ns)
            *least_ns = own->parts[PART_COLLECTIVE] + 1;
    }
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        struct rank_step *own = paged_array_change(model->rank_steps, i);
        int64_t transfer_ns = *(const int64_t *)paged_array_get(least, own->step) - 1;
        int64_t wait_ns =
            MIN(own->parts[PART_COLLECTIVE] - transfer_ns, own->parts[PART_SUMMARISED]);

        own->parts[PART_EXPOSED] -= wait_ns;
        own->parts[PART_WAIT] += wait_ns;
    }
    paged_array_destroy(least);
    return true;
}

/* The model's counts then cover the same steps as its means. */
static void leave_out_trimmed(struct model *model)
{
    struct joint joint;

    model->whole_ns = EVENT_MAX_NS;
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);

        if (own->step >= model->first_whole)
            model->whole_ns = MIN(model->whole_ns, own->start_ns);
    }
    model->first_collective_ns = MAX(model->first_collective_ns, model->whole_ns);
    for (size_t at = 0; model_has_joint(model, at, &joint); at++) {
        if (joint.op != OP_GET && joint_is_small(&joint) && !model_is_whole(model, &joint))
            model->small_operations -= joint.count;
    }
}

bool trimmed_mark_steps(struct model *model)
{
    size_t after = 0;

    for (size_t i = 0; model->has_trimmed_time && i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);

        if (!own->parts[PART_TRIMMED])
            continue;
        struct job_step *step = paged_array_change(model->steps, own->step);

        model->trimmed_steps += !step->trimmed;
        step->trimmed = true;
        after = MAX(after, own->step + 1);
    }
    if (after && after + MIN_WHOLE_STEPS <= model->steps->count) {
        model->first_whole = after;
        leave_out_trimmed(model);
    }
    return !model->has_summaries || split_summaries(model);
}

/* Of one rank, over the steps that the arrivals at collectives do not cover. */
struct lateness {
    int64_t cost_ns, span_ns, steps;
    int64_t worst_ns, worst_start_ns;
};

/* A rank that the others wait for spends less time in collectives than any of them. */
static struct lateness measure_lateness(const struct model *model, size_t number, size_t until)
{
    const struct rank_model *rank = &model->ranks[number];
    size_t peers[MAX_PEERS], passed[MAX_PEERS] = {0};
    size_t count = stages_choose_peers(model, number, peers);
    struct lateness found = {0};

    for (size_t at = 0; at < rank->steps.count; at++) {
        struct rank_step own = model_rank_step(model, rank, at), other;
        int64_t least_ns = INT64_MAX;

        if (own.step >= until)
            break;
        for (size_t i = 0; i < count; i++) {
            if (steps_find_part(model, &model->ranks[peers[i]], own.step, &passed[i], &other))
                least_ns = MIN(least_ns, other.parts[PART_COLLECTIVE]);
        }
        if (least_ns == INT64_MAX || model_step(model, own.step).warm_up)
            continue;
        int64_t late_ns = MAX(least_ns - own.parts[PART_COLLECTIVE], 0);

        found.steps++;
        found.span_ns += own.end_ns - own.start_ns;
        found.cost_ns = MIN(found.cost_ns + late_ns, EVENT_MAX_NS);
        if (late_ns > found.worst_ns) {
            found.worst_ns = late_ns;
            found.worst_start_ns = own.start_ns;
        }
    }
    return found;
}

static bool stands_out(const struct model *model, const struct lateness *all, size_t rank)
{
    size_t peers[MAX_PEERS], count = stages_choose_peers(model, rank, peers);
    int64_t usual_ns = all[rank].cost_ns - all[rank].worst_ns;
    double peers_ns = 0;

    for (size_t i = 0; i < count; i++)
        peers_ns += (double)all[peers[i]].cost_ns;
    return usual_ns > all[rank].span_ns / COST_DIVISOR &&
           (double)usual_ns * (double)count >= CONSTANT_TIMES * peers_ns;
}

static bool has_messages(const struct model *model)
{
    struct joint joint;

    for (size_t at = 0; model_has_joint(model, at, &joint); at++) {
        if (!joint_is_collective(&joint))
            return true;
    }
    return false;
}

static bool is_listed(const struct stragglers *stragglers, size_t rank)
{
    for (size_t i = 0; i < stragglers->list.count; i++) {
        if (stragglers->list.items[i].rank == rank)
            return true;
    }
    return false;
}

/* Messages are trimmed too, and a rank that waited for one only seems to have worked. */
static bool add_straggler(struct stragglers *stragglers, const struct model *model, size_t rank,
                          struct lateness late)
{
    bool may_have_waited = has_messages(model);
    struct path detail = path_format(
        "its peers wait %s a step for it in the %s steps whose detail is gone%s",
        text_duration((double)late.cost_ns / (double)late.steps).text, text_count(late.steps).text,
        may_have_waited ? ", though it may itself have waited for messages" : "");
    struct straggler row = {
        .rank = (uint32_t)rank,
        .cost_ns = late.cost_ns,
        .span_ns = late.span_ns,
        .start_ns = late.worst_start_ns,
        .cause = CAUSE_TRIMMED,
        .detail = string_table_add_string(&model->report->trace.names, detail.text),
        .first_cause = may_have_waited ? UNKNOWN : (int64_t)rank,
    };

    return ARRAY_PUSH(stragglers->list, row);
}

bool trimmed_find_stragglers(struct stragglers *stragglers, const struct model *model)
{
    if (!model->first_whole && !model->has_summaries)
        return true;
    struct lateness *all = calloc(model->rank_count + 1, sizeof(*all));
    size_t until = model->first_whole ? model->first_whole : model->steps->count;
    bool ok = all;

    for (size_t i = 0; ok && i < model->rank_count; i++)
        all[i] = measure_lateness(model, i, until);
    for (size_t i = 0; ok && i < model->rank_count; i++) {
        if (stands_out(model, all, i) && !is_listed(stragglers, i))
            ok = add_straggler(stragglers, model, i, all[i]);
    }
    free(all);
    return ok;
}

void trimmed_explain(const struct model *model)
{
    if (!model->trimmed_steps)
        return;
    report_lack(model->report,
                "The detail of %s step%s was trimmed or not kept, so there all that is not a "
                "collective counts as compute.",
                text_count((int64_t)model->trimmed_steps).text,
                text_plural((int64_t)model->trimmed_steps));
    if (model->first_whole)
        report_lack(model->report, "Means, savings and predictions are those from step %lld on.",
                    (long long)model_step(model, model->first_whole).number);
    else
        report_lack(model->report,
                    "Too few whole steps follow to tell idle time from work. Choose whole steps "
                    "with --steps or --capture, or keep more detail.");
}
