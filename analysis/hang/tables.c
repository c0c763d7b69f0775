/* The answer as JSON. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "analysis/report/json_writer.h"

static const char *const cause_names[CAUSE_COUNT] = {
    [CAUSE_MISMATCH] = "mismatch",       [CAUSE_DEAD_PROCESS] = "dead_process",
    [CAUSE_SILENT_NODE] = "silent_node", [CAUSE_NEVER_CALLED] = "never_called",
    [CAUSE_NOT_STARTED] = "not_started", [CAUSE_CYCLE] = "cycle",
    [CAUSE_STALLED] = "stalled",         [CAUSE_WAITS_ELSEWHERE] = "waits_elsewhere",
};

static int64_t or_unknown(int64_t number)
{
    return number == NONE ? UNKNOWN : number;
}

static const char *library_of(bool is_nccl)
{
    return library_names[is_nccl ? LIBRARY_NCCL : LIBRARY_MPI];
}

static void append(struct rank_list *to, const struct rank_list *ranks, struct buffer *out)
{
    for (size_t i = 0; i < ranks->count; i++)
        out->failed |= !ARRAY_PUSH(*to, ranks->items[i]);
}

/* Frees the list. */
static void add_ranks(struct buffer *out, const char *key, struct rank_list *ranks)
{
    rank_list_tidy(ranks);
    json_writer_numbers(out, key, ranks->items, ranks->count);
    free(ranks->items);
}

static void add_hang(const struct hang_model *model, const struct knot *knot, int64_t first_cause,
                     struct buffer *out)
{
    const struct call *call = knot->call;
    const char *name = trace_name(model->trace, call->name);
    struct rank_list missing = {0};
    struct buffer detail = {0};

    append(&missing, &knot->absent, out);
    append(&missing, &knot->unstarted, out);
    append(&missing, &knot->vanished, out);
    words_add_detail(&detail, model, knot);
    json_writer_row(out);
    json_writer_text(out, "op", call->op == OP_NONE ? name : op_name(call->op));
    json_writer_text(out, "call", name);
    json_writer_text(out, "library", library_of(call->is_nccl));
    json_writer_text(out, "group", call->has_group ? report_group_name(call->group).text : NULL);
    json_writer_number(out, "seq", or_unknown(knot->seq));
    json_writer_number(out, "tag", or_unknown(call->tag));
    json_writer_number(out, "bytes", call->bytes);
    json_writer_number(out, "since_ns", knot->since_ns);
    json_writer_number(out, "waited_ns", knot->waited_ns);
    json_writer_numbers(out, "waiting_ranks", knot->waiting.items, knot->waiting.count);
    add_ranks(out, "missing_ranks", &missing);
    json_writer_text(out, "cause", cause_names[knot->cause]);
    json_writer_number(out, "first_cause", first_cause);
    json_writer_numbers(out, "culprit_ranks", knot->culprits.items, knot->culprits.count);
    json_writer_flag(out, "certain", !knot->doubts);
    if (knot->flushed_ns)
        json_writer_flag(out, "may_have_ended", knot_may_have_ended(model, knot));
    json_writer_text(out, "detail", buffer_string(&detail));
    buffer_free(&detail);
}

/* The first causes come first. */
static void add_hangs(const struct hang_model *model, struct buffer *out)
{
    const struct knot *knots = model->knots.items;
    int64_t *rows = calloc(model->knots.count + 1, sizeof(*rows)), count = 0;
    struct rank_list culprits = {0};

    out->failed |= !rows;
    json_writer_table(out, "hangs");
    for (int i = 0; rows && i < (int)model->knots.count; i++) {
        if (knots[i].first_cause != i)
            continue;
        rows[i] = count++;
        add_hang(model, &knots[i], rows[i], out);
        if (knots[i].cause != CAUSE_DEAD_PROCESS && knots[i].cause != CAUSE_SILENT_NODE)
            append(&culprits, &knots[i].culprits, out);
    }
    for (int i = 0; rows && i < (int)model->knots.count; i++) {
        if (knots[i].first_cause != i)
            add_hang(model, &knots[i], rows[knots[i].first_cause], out);
    }
    json_writer_end_table(out);
    add_ranks(out, "culprit_ranks", &culprits);
    free(rows);
}

static const char *state_of(const struct hang_model *model, size_t number)
{
    const struct rank_state *rank = &model->ranks[number];
    enum rank_end end = model->trace->ranks.items[number].end;

    if (rank->presence == SILENT)
        return "silent";
    if (rank->knot != NONE && rank->presence != DEAD)
        return "stuck";
    return end == RANK_RUNNING || end == RANK_LOST ? "running" : "ended";
}

static void add_activity(const struct hang_model *model, size_t number, struct buffer *out)
{
    const struct rank_state *rank = &model->ranks[number];
    const struct trace *trace = model->trace;

    json_writer_row(out);
    json_writer_number(out, "rank", (int64_t)number);
    json_writer_text(out, "host", trace_host_of(trace, number));
    json_writer_text(out, "state", state_of(model, number));
    json_writer_text(out, "inside", trace_name(trace, rank->inside.name));
    json_writer_number(out, "inside_ns",
                       rank->inside.name ? rank->until_ns - rank->inside.start_ns : UNKNOWN);
    json_writer_text(out, "range", trace_name(trace, rank->range.name));
    json_writer_text(out, "last", trace_name(trace, rank->last.name));
    json_writer_number(out, "last_ago_ns",
                       rank->last.name ? model->end_ns - rank->last.end_ns : UNKNOWN);
}

static void add_numbers(struct member_walk walk, const struct tally *kind, struct buffer *out)
{
    struct member_numbers member;

    while (tallies_next_member(&walk, kind->op, kind->tag, &member)) {
        const struct tally *tally = member.tally;

        if (!tally && op_family(kind->op) == FAMILY_MESSAGE)
            continue;
        json_writer_row(out);
        json_writer_text(out, "group", report_group_name(kind->group).text);
        json_writer_text(out, "library", library_of(kind->is_nccl));
        json_writer_text(out, "op", op_name(kind->op));
        if (kind->tag != NONE)
            json_writer_number(out, "tag", kind->tag);
        json_writer_number(out, "rank", member.rank);
        json_writer_number(out, "enqueued", tally ? or_unknown(tally->enqueued) : UNKNOWN);
        json_writer_number(out, "started", tally ? or_unknown(tally->started) : UNKNOWN);
        json_writer_number(out, "finished", tally ? or_unknown(tally->finished) : UNKNOWN);
    }
}

/* A graph can hold thousands of calls, so only the first replay that hangs gets rows. */
static void add_communicator(struct member_walk walk, const struct call *hung, struct buffer *out)
{
    const struct tally *kinds[OP_COUNT] = {0};

    for (const struct tally *tally = walk.at; tally < walk.end; tally++) {
        bool is_of_hung = hung && hung->is_nccl && hung->op == tally->op;

        if (tally->tag == (is_of_hung && hung->kind == CALL_COLLECTIVE ? hung->tag : NONE))
            kinds[tally->op] = tally;
    }
    for (enum op op = OP_COUNT - 1; op > OP_NONE; op--) {
        if (kinds[op])
            add_numbers(walk, kinds[op], out);
    }
}

/* Those with a hang come first. */
static void add_communicators(const struct hang_model *model, bool brief, struct buffer *out)
{
    struct map added = {0};

    json_writer_table(out, "communicators");
    for (size_t i = 0; i < model->knots.count + (brief ? 0 : model->tallies.count); i++) {
        const struct call *hung = i < model->knots.count ? model->knots.items[i].call : NULL;
        uint64_t group = hung ? hung->group : model->tallies.items[i - model->knots.count].group;
        struct map_slot *slot = map_insert(&added, group);

        out->failed |= !slot;
        if (slot && !slot->number++)
            add_communicator(tallies_of(model, group), hung, out);
    }
    json_writer_end_table(out);
    map_free(&added);
}

static bool is_unconfirmed(const struct hang_model *model, size_t rank)
{
    return model->ranks[rank].is_unconfirmed;
}

static bool may_be_destroying(const struct hang_model *model, size_t rank)
{
    return model->ranks[rank].may_be_destroying;
}

/* Ranks that may hang, only if no call is known to. */
static void add_suspects(const struct hang_model *model, const char *key,
                         bool (*is_suspect)(const struct hang_model *, size_t), struct buffer *out)
{
    struct rank_list ranks = {0};

    for (size_t i = 0; i < model->trace->ranks.count && !model->knots.count; i++) {
        if (is_suspect(model, i))
            out->failed |= !ARRAY_PUSH(ranks, (int)i);
    }
    if (ranks.count)
        add_ranks(out, key, &ranks);
}

void tables_add_hangs(const struct hang_model *model, bool brief, struct buffer *out)
{
    json_writer_number(out, "hang_after_ns", model->after_ns);
    add_hangs(model, out);
    add_suspects(model, "stuck_gpu_ranks", ranks_has_stuck_gpu, out);
    add_suspects(model, "unconfirmed_ranks", is_unconfirmed, out);
    add_suspects(model, "idle_timed_ranks", may_be_destroying, out);
    json_writer_table(out, "activity");
    for (size_t i = 0; i < model->trace->ranks.count && (!brief || model->knots.count); i++) {
        if (!model->trace->ranks.items[i].left_out)
            add_activity(model, i, out);
    }
    json_writer_end_table(out);
    add_communicators(model, brief, out);
}
