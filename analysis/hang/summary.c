/* Sums up the hang for the verdict, which every command gives first. */
#include "analysis/hang/model.h"

/* What the culprits did. A cause without a row has no culprits. */
static const char *const what_culprits_did[CAUSE_COUNT] = {
    [CAUSE_MISMATCH] = "made a call that does not match",
    [CAUSE_DEAD_PROCESS] = "died",
    [CAUSE_SILENT_NODE] = "stopped reporting",
    [CAUSE_NEVER_CALLED] = "never made the call",
    [CAUSE_NOT_STARTED] = "called, but the operation has not started",
    [CAUSE_CYCLE] = "ended up in a deadlock",
};

static void add_reason(struct buffer *out, const struct stuck_op *stuck)
{
    if (!what_culprits_did[stuck->cause] || !stuck->culprits.count) {
        buffer_add_string(out, "no rank is known to be at fault");
        return;
    }
    if (stuck->doubts)
        buffer_add_string(out, "it seems that ");
    rank_list_add_text(out, &stuck->culprits);
    buffer_printf(out, " %s", what_culprits_did[stuck->cause]);
}

static bool has_suspects(const struct hang_model *model)
{
    for (size_t i = 0; i < model->trace->ranks.count; i++) {
        if (ranks_has_stuck_gpu(model, i) || model->ranks[i].is_unconfirmed)
            return true;
    }
    return false;
}

/* Returns the oldest root cause that is not known only from an old flush, or NULL. */
static const struct stuck_op *find_root_cause(const struct hang_model *model)
{
    for (int i = 0; i < (int)model->stuck.count; i++) {
        const struct stuck_op *stuck = &model->stuck.items[i];

        if (stuck->root_cause == i && !stuck_may_have_ended(model, stuck))
            return stuck;
    }
    return NULL;
}

void hang_sum_up(struct hang_model *model)
{
    struct hang_summary *summary = &model->report->hang;
    const struct stuck_op *root = find_root_cause(model);
    struct buffer reason = {0};

    if (!root) {
        summary->is_possible = model->stuck.count || has_suspects(model);
        return;
    }
    add_reason(&reason, root);
    summary->call = root->call->name;
    summary->reason = string_table_add_string(&model->trace->names, buffer_string(&reason));
    summary->after_ns = model->after_ns;
    summary->is_mismatch = root->cause == CAUSE_MISMATCH;
    summary->since_ns = root->since_ns;
    for (size_t i = 0; i < model->stuck.count; i++)
        summary->since_ns = MIN(summary->since_ns, model->stuck.items[i].since_ns);
    if (what_culprits_did[root->cause])
        hang_add_ranks(model, &summary->culprits, &root->culprits);
    model->trace->failed |= reason.failed;
    buffer_free(&reason);
}
