/* A sort brings each of NCCL's operations together with its run. One pass finds how far each member
 * of a communicator is known to have come, and a second keeps what was enqueued after that. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/hash.h"

struct operation {
    struct event enqueued, run;
    bool has_run;
};

/* A member's last operation that is known to have ended. */
struct progress {
    int64_t enqueued_ns, launch;
};

struct sweep {
    struct hang_model *model;
    struct map progress; /* by group and place */
    struct map least;    /* the last number that all members have enqueued, by group and op */
    struct map guessed;  /* the members that have an operation whose state is inferred */
};

/* Without NCCL's own times or its kernel, a run only repeats the enqueueing. */
bool queue_is_confirmed(const struct event *run)
{
    return !fields_has(&run->fields, FIELD_UNFINISHED) &&
           (fields_get(&run->fields, FIELD_SLACK_NS, 0) != SLACK_UNKNOWN ||
            fields_has(&run->fields, FIELD_CORRELATION));
}

int queue_take(struct hang_model *model, const struct event *event, struct error *err)
{
    const struct fields *fields = &event->fields;
    uint32_t rank = trace_rank_of(model->trace, event);

    if (op_family(event_op(event)) == FAMILY_NONE || !fields_has(fields, FIELD_OPERATION) ||
        !ranks_may_wait(model->trace, (int)rank))
        return 0;
    struct sort_key key = {{(uint64_t)rank << 32 | (uint32_t)fields_get(fields, FIELD_PROCESS, 0),
                            (uint64_t)fields->value[FIELD_OPERATION],
                            !fields_has(fields, FIELD_ENQUEUED)}};

    return sorter_add_event(model->operations, key, event, err);
}

static int64_t launch_of(const struct operation *operation)
{
    return operation->enqueued.fields.value[FIELD_OPERATION] >> OPERATION_PLACE_BITS;
}

static uint64_t member_key(const struct call *call)
{
    return hash_pair(call->group, (uint64_t)call->place);
}

/* Whether it is a collective that cannot end without a member that never enqueued it. */
static bool lacks_a_member(struct sweep *sweep, const struct call *call)
{
    uint64_t key = hash_pair(call->group, call->op);
    struct map_slot *slot = map_find(&sweep->least, key);
    struct member_numbers member;

    if (!op_holds_all(call->op))
        return false;
    if (!slot && (slot = map_insert(&sweep->least, key))) {
        struct member_walk walk = tallies_of(sweep->model, call->group);

        slot->number = UINT64_MAX;
        while (tallies_next_member(&walk, call->op, &member))
            slot->number =
                MIN(slot->number, member.tally ? (uint64_t)member.tally->enqueued + 1 : 0);
    }
    sweep->model->trace->failed |= !slot;
    return slot && (uint64_t)call->seq >= slot->number;
}

/* A watchdog ends a hang by aborting the communicator, which makes its kernels return. */
static bool was_aborted(struct sweep *sweep, const struct operation *operation,
                        const struct call *call)
{
    enum rank_end end = sweep->model->trace->ranks.items[call->rank].end;

    return end != RANK_RUNNING && end != RANK_LOST &&
           operation->run.end_ns - operation->run.start_ns >= sweep->model->after_ns &&
           lacks_a_member(sweep, call);
}

static void note_progress(struct sweep *sweep, const struct operation *operation)
{
    struct call call = call_of(sweep->model->trace, &operation->enqueued);

    if (!operation->has_run || !queue_is_confirmed(&operation->run))
        return;
    struct progress *progress =
        map_find_or_add(&sweep->progress, member_key(&call), sizeof(*progress));

    sweep->model->trace->failed |= !progress;
    if (progress && call.start_ns >= progress->enqueued_ns)
        *progress = (struct progress){call.start_ns, launch_of(operation)};
}

/* Only a member's first such operation is kept, since nothing bounds their number. */
static bool guess(struct sweep *sweep, struct call *call)
{
    struct map_slot *slot = map_insert(&sweep->guessed, member_key(call));

    sweep->model->trace->failed |= !slot;
    call->state = CALL_INSIDE;
    call->is_guess = true;
    return slot && !slot->number++;
}

/* False if the operation is over. */
static bool find_state(struct sweep *sweep, const struct operation *operation, struct call *call)
{
    const struct progress *done = map_pointer(&sweep->progress, member_key(call));
    const struct rank_state *rank = &sweep->model->ranks[call->rank];

    if (operation->has_run && queue_is_confirmed(&operation->run)) {
        call->since_ns = operation->run.start_ns;
        return was_aborted(sweep, operation, call) && guess(sweep, call);
    }
    if (done && done->enqueued_ns > call->start_ns && done->launch != launch_of(operation))
        return false;
    if (operation->has_run && fields_has(&operation->run.fields, FIELD_UNFINISHED)) {
        call->state = CALL_INSIDE;
        call->since_ns = operation->run.start_ns;
        return true;
    }
    /* It may have run after the recording stopped. */
    if (rank->window.name && rank->until_ns - rank->window.end_ns >= sweep->model->after_ns)
        return false;
    call->state = CALL_QUEUED;
    call->since_ns = MAX(call->start_ns, rank->gpu_ns);
    if (!operation->has_run)
        return true;
    /* A launch that CUPTI saw would have its kernel by now. */
    return ((launch_of(operation) < OPERATION_FIRST_COUNTED && rank->gpu_ns) ||
            lacks_a_member(sweep, call)) &&
           guess(sweep, call);
}

static void keep_if_open(struct sweep *sweep, const struct operation *operation)
{
    struct call call = call_of(sweep->model->trace, &operation->enqueued);

    if (find_state(sweep, operation, &call))
        HANG_PUSH(sweep->model, sweep->model->calls, call);
}

static int each_operation(struct sweep *sweep,
                          void (*visit)(struct sweep *, const struct operation *),
                          struct error *err)
{
    struct sorter *sorter = sweep->model->operations;
    struct sorted_record record;
    struct operation operation;
    struct sort_key run_key = {{0}}; /* of the operation at hand; its last part is 0 without one */
    int rc = sorter_rewind(sorter, err);

    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        if (record.key.part[2] && sort_key_equal(record.key, run_key)) {
            event_unpack(&operation.run, record.data);
            operation.has_run = true;
        } else if (!record.key.part[2]) {
            if (run_key.part[2])
                visit(sweep, &operation);
            event_unpack(&operation.enqueued, record.data);
            operation.has_run = false;
            run_key = (struct sort_key){{record.key.part[0], record.key.part[1], 1}};
        }
    }
    if (rc == 0 && run_key.part[2])
        visit(sweep, &operation);
    return rc;
}

int queue_find_calls(struct hang_model *model, struct error *err)
{
    struct sweep sweep = {.model = model};
    int rc = each_operation(&sweep, note_progress, err);

    if (rc == 0)
        rc = each_operation(&sweep, keep_if_open, err);
    MAP_EACH (slot, &sweep.progress)
        free(slot->pointer);
    map_free(&sweep.progress);
    map_free(&sweep.least);
    map_free(&sweep.guessed);
    return rc;
}
