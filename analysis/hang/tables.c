/* Writes the result of the hang analysis as JSON: the hangs, what each rank is doing, and how far
 * each has come on each communicator. */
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

/* Adds a list of ranks, sorted and without duplicates, and frees it. */
static void add_ranks(struct buffer *out, const char *key, struct rank_list *ranks)
{
    rank_list_sort_unique(ranks);
    json_writer_numbers(out, key, ranks->items, ranks->count);
    free(ranks->items);
}

static void add_hang(const struct hang_model *model, const struct stuck_op *stuck,
                     int64_t root_cause, struct buffer *out)
{
    const struct op_call *call = stuck->call;
    const char *name = trace_name(model->trace, call->name);
    struct rank_list missing = {0};
    struct buffer detail = {0};

    hang_add_ranks(model, &missing, &stuck->absent);
    hang_add_ranks(model, &missing, &stuck->unstarted);
    hang_add_ranks(model, &missing, &stuck->vanished);
    describe_hang(&detail, model, stuck);
    json_writer_row(out);
    json_writer_text(out, "op", call->op == OP_NONE ? name : op_name(call->op));
    json_writer_text(out, "call", name);
    json_writer_text(out, "library", library_names[call->library]);
    json_writer_text(out, "group", call->has_group ? report_group_name(call->group).text : NULL);
    json_writer_text(out, "group_name", trace_name(model->trace, call->group_name));
    json_writer_number(out, "seq", or_unknown(stuck->seq));
    json_writer_number(out, "tag", or_unknown(call->tag));
    json_writer_number(out, "bytes", call->bytes);
    json_writer_number(out, "since_ns", stuck->since_ns);
    json_writer_number(out, "waited_ns", stuck->waited_ns);
    json_writer_numbers(out, "waiting_ranks", stuck->waiting.items, stuck->waiting.count);
    add_ranks(out, "missing_ranks", &missing);
    json_writer_text(out, "cause", cause_names[stuck->cause]);
    json_writer_number(out, "first_cause", root_cause);
    json_writer_numbers(out, "culprit_ranks", stuck->culprits.items, stuck->culprits.count);
    json_writer_flag(out, "certain", !stuck->doubts);
    if (stuck->flushed_ns)
        json_writer_flag(out, "may_have_ended", stuck_may_have_ended(model, stuck));
    json_writer_text(out, "detail", buffer_string(&detail));
    buffer_free(&detail);
}

/* Lists the root causes first, and then the operations that wait for them. `culprit_ranks` leaves
 * out dead and silent ranks, where there is nothing left to inspect. */
static void add_hangs(const struct hang_model *model, struct buffer *out)
{
    const struct stuck_op *ops = model->stuck.items;
    int64_t *rows = calloc(model->stuck.count + 1, sizeof(*rows)), count = 0;
    struct rank_list culprits = {0};

    out->failed |= !rows;
    json_writer_table(out, "hangs");
    for (int i = 0; rows && i < (int)model->stuck.count; i++) {
        if (ops[i].root_cause != i)
            continue;
        rows[i] = count++;
        add_hang(model, &ops[i], rows[i], out);
        if (ops[i].cause != CAUSE_DEAD_PROCESS && ops[i].cause != CAUSE_SILENT_NODE)
            hang_add_ranks(model, &culprits, &ops[i].culprits);
    }
    for (int i = 0; rows && i < (int)model->stuck.count; i++) {
        if (ops[i].root_cause != i)
            add_hang(model, &ops[i], rows[ops[i].root_cause], out);
    }
    json_writer_end_table(out);
    add_ranks(out, "culprit_ranks", &culprits);
    free(rows);
}

static const char *state_of(const struct hang_model *model, size_t number)
{
    const struct hang_rank *rank = &model->ranks[number];
    enum rank_end end = model->trace->ranks.items[number].end;

    if (rank->presence == SILENT)
        return "silent";
    if (rank->stuck_in != NONE && rank->presence != DEAD)
        return "stuck";
    return end == RANK_RUNNING || end == RANK_LOST ? "running" : "ended";
}

static void add_activity(const struct hang_model *model, size_t number, struct buffer *out)
{
    const struct hang_rank *rank = &model->ranks[number];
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
    hang_stacks_add_main(model, number, out);
}

/* Adds a row for each member, with its numbers for the same op and tag as `kind`. */
static void add_numbers(struct member_walk walk, const struct seq_counter *kind, struct buffer *out)
{
    struct group_member member;

    while (comms_next_member(&walk, kind->op, kind->tag, &member)) {
        const struct seq_counter *counter = member.counter;

        if (!counter && op_family(kind->op) == FAMILY_MESSAGE)
            continue;
        json_writer_row(out);
        json_writer_text(out, "group", report_group_name(kind->group).text);
        json_writer_text(out, "library", library_names[kind->library]);
        json_writer_text(out, "op", op_name(kind->op));
        if (kind->tag != NONE)
            json_writer_number(out, "tag", kind->tag);
        json_writer_number(out, "rank", member.rank);
        json_writer_number(out, "enqueued", counter ? or_unknown(counter->enqueued) : UNKNOWN);
        json_writer_number(out, "started", counter ? or_unknown(counter->started) : UNKNOWN);
        json_writer_number(out, "finished", counter ? or_unknown(counter->finished) : UNKNOWN);
    }
}

/* Adds the rows of one communicator. A CUDA graph can hold thousands of calls, so of those only the
 * one that is `hung` gets rows. */
static void add_communicator(struct member_walk walk, const struct op_call *hung,
                             struct buffer *out)
{
    const struct seq_counter *kinds[OP_COUNT] = {0};

    for (const struct seq_counter *counter = walk.at; counter < walk.end; counter++) {
        bool is_of_hung = hung && hung->is_nccl && hung->op == counter->op;

        if (counter->tag == (is_of_hung && hung->kind == CALL_COLLECTIVE ? hung->tag : NONE))
            kinds[counter->op] = counter;
    }
    for (enum op op = OP_COUNT - 1; op > OP_NONE; op--) {
        if (kinds[op])
            add_numbers(walk, kinds[op], out);
    }
}

/* Lists the communicators with a hang first, and with `brief` only those. */
static void add_communicators(struct hang_model *model, struct buffer *out)
{
    struct map added = {0};

    json_writer_table(out, "communicators");
    for (size_t i = 0; i < model->stuck.count + (model->brief ? 0 : model->counters.count); i++) {
        const struct op_call *hung = i < model->stuck.count ? model->stuck.items[i].call : NULL;
        uint64_t group = hung ? hung->group : model->counters.items[i - model->stuck.count].group;
        if (++*hang_map_number(model, &added, group) == 1)
            add_communicator(comms_members(model, group), hung, out);
    }
    json_writer_end_table(out);
    map_free(&added);
}

/* Lists the ranks that may be hung although the trace shows no stuck call. A key is left out if it
 * would have no ranks. */
static void add_suspects(const struct hang_model *model, struct buffer *out)
{
    struct rank_list stuck_gpu = {0}, unconfirmed = {0}, idle_timed = {0};

    for (size_t i = 0; i < model->trace->ranks.count; i++) {
        if (ranks_has_stuck_gpu(model, i))
            HANG_PUSH(model, stuck_gpu, (int)i);
        if (model->ranks[i].is_unconfirmed)
            HANG_PUSH(model, unconfirmed, (int)i);
        if (model->ranks[i].may_be_destroying)
            HANG_PUSH(model, idle_timed, (int)i);
    }
    if (stuck_gpu.count)
        add_ranks(out, "stuck_gpu_ranks", &stuck_gpu);
    if (unconfirmed.count)
        add_ranks(out, "unconfirmed_ranks", &unconfirmed);
    if (idle_timed.count)
        add_ranks(out, "idle_timed_ranks", &idle_timed);
}

void hang_add_tables(struct hang_model *model)
{
    struct buffer *out = &model->report->result;

    json_writer_number(out, "hang_after_ns", model->after_ns);
    add_hangs(model, out);
    if (!model->stuck.count)
        add_suspects(model, out);
    json_writer_table(out, "activity");
    for (size_t i = 0; i < model->trace->ranks.count && (!model->brief || model->stuck.count);
         i++) {
        if (!model->trace->ranks.items[i].left_out)
            add_activity(model, i, out);
    }
    json_writer_end_table(out);
    if (!model->brief)
        hang_stacks_add_others(model, out);
    add_communicators(model, out);
}
