#include "merge/match/join.h"

#include <stdlib.h>

#include "base/text.h"

const char *const library_names[] = {"mpi", "nccl", "gloo", "horovod", "ucc"};

enum library match_library(const struct trace *trace, const struct event *event)
{
    if (event_is_nccl(event))
        return LIBRARY_NCCL;
    if (event->category == CATEGORY_HOROVOD)
        return LIBRARY_HOROVOD;
    /* PyTorch prefixes an operation's name with its backend, as in "gloo:all_reduce". */
    for (enum library library = 0; event->category != CATEGORY_MPI && library < LIBRARY_COUNT;
         library++) {
        if (text_after(trace_name(trace, event->name), library_names[library]))
            return library;
    }
    /* XLA's collectives on the CPU are operators, and go through Gloo by default. */
    return event->category == CATEGORY_CPU_OP ? LIBRARY_GLOO : LIBRARY_MPI;
}

struct device_transfer match_device_transfer(struct trace *trace, const struct event *event,
                                             const char *path)
{
    return (struct device_transfer){
        .rank = trace_rank_of(trace, event),
        .src = (uint32_t)fields_get(&event->fields, FIELD_SRC_DEVICE, 0),
        .dst = (uint32_t)fields_get(&event->fields, FIELD_DST_DEVICE, 0),
        .path = string_table_add_string(&trace->names, path),
        .bytes = event_bytes(event),
        .start_ns = event->start_ns,
        .end_ns = event->end_ns,
    };
}

static int64_t field_of(const struct match_member *member, enum field field, int64_t otherwise)
{
    return fields_get(&member->event.fields, field, otherwise);
}

static bool is_finished(const struct match_member *member)
{
    return !fields_has(&member->event.fields, FIELD_UNFINISHED);
}

static uint32_t rank_of(const struct join *join, const struct match_member *member)
{
    return trace_rank_of(join->trace, &member->event);
}

/* How long before its recorded end the operation may really have finished, or UNKNOWN. */
static int64_t slack_of(const struct match_member *member)
{
    int64_t slack_ns = field_of(member, FIELD_SLACK_NS, 0);
    return slack_ns < 0 || !is_finished(member) ? UNKNOWN : slack_ns;
}

static int leave_unmatched(struct join *join)
{
    join->totals.unmatched += (int64_t)join->members.count;
    return 0;
}

bool join_draw(struct join *join, struct match_member *from, struct match_member *to,
               int64_t arrival_ns)
{
    if (arrival_ns < from->event.start_ns)
        return false;
    to->arrows.in = ++join->totals.arrows;
    to->arrows.in_ns = arrival_ns;
    if (!from->arrows.out_count++)
        from->arrows.first_out = join->totals.arrows;
    return true;
}

/* Draws an arrow that arrives at end_ns, but at least 1 ns before the slice ends: viewers treat a
 * slice's very end as outside it. */
static bool draw_to_end(struct join *join, struct match_member *from, struct match_member *to,
                        int64_t end_ns)
{
    return join_draw(join, from, to, MAX(MIN(end_ns, to->event.end_ns - 1), to->event.start_ns));
}

/* Whether any member is an NCCL operation whose slice only marks when it was enqueued. */
static bool has_untimed(const struct join *join)
{
    for (const struct match_member *m = join->members.items; m < ARRAY_END(join->members); m++) {
        if (m->event.category == CATEGORY_NCCL && field_of(m, FIELD_SLACK_NS, 0) == SLACK_UNKNOWN)
            return true;
    }
    return false;
}

/* Records that the member waited until ready_ns, and transferred from then until end_ns. */
static int split_time(struct join *join, struct match_member *member, int64_t ready_ns,
                      int64_t end_ns, struct error *err)
{
    struct event *event = &member->event;

    ready_ns = CLAMP(ready_ns, event->start_ns, end_ns);
    fields_set(&event->fields, FIELD_WAIT_NS, ready_ns - event->start_ns);
    fields_set(&event->fields, FIELD_TRANSFER_NS, end_ns - ready_ns);
    if (ready_ns == event->start_ns)
        return 0;
    return join->observer->on_wait(join->observer->context, event, ready_ns, err);
}

/* Gives both members a new match id, and returns it. */
static int64_t share_match(struct join *join, struct match_member *a, struct match_member *b)
{
    fields_set(&a->event.fields, FIELD_MATCH, ++join->totals.matches);
    fields_set(&b->event.fields, FIELD_MATCH, join->totals.matches);
    return join->totals.matches;
}

/* Returns when one end of a message was done with it, which is end_ns unless it is in a batch. That
 * lasts until its slowest message, so this one is taken to be over once either end's kernel is. */
static int64_t done_with_message(const struct event *own, const struct event *other, int64_t end_ns)
{
    if (!fields_has(&own->fields, FIELD_BATCHED))
        return end_ns;
    return CLAMP(other->end_ns, own->start_ns, end_ns);
}

int join_message(struct join *join, struct error *err)
{
    if (join->members.count != 2)
        return leave_unmatched(join);
    bool in_order = event_op(&join->members.items[0].event) == OP_SEND;
    struct match_member *send = &join->members.items[!in_order],
                        *receive = &join->members.items[in_order];
    const struct event *out = &send->event, *in = &receive->event;

    if (event_op(out) != OP_SEND || event_op(in) != OP_RECV || !is_finished(receive) ||
        event_bytes(out) != event_bytes(in))
        return leave_unmatched(join);

    int64_t took_ns = in->end_ns - in->start_ns;
    struct transfer transfer = {
        .match = share_match(join, send, receive),
        .src = rank_of(join, send),
        .dst = rank_of(join, receive),
        .bytes = fields_has(&in->fields, FIELD_BYTES) ? event_bytes(in) : UNKNOWN,
        .offered_ns = out->start_ns,
        .ready_ns = MAX(out->start_ns, in->start_ns),
        .end_ns = in->start_ns + CLAMP(field_of(receive, FIELD_DONE_NS, took_ns), 0, took_ns),
        .src_until_ns = out->end_ns,
        .slack_ns = slack_of(receive),
        .error_ns = trace_error_between(join->trace, rank_of(join, send), rank_of(join, receive)),
        .moved_early = out->end_ns <= in->start_ns || slack_of(send) == UNKNOWN,
        .by_gpu = event_is_nccl(in),
        .has_steps = in->category == CATEGORY_NCCL,
        .first_contact = fields_has(&out->fields, FIELD_FIRST_CONTACT),
        .is_async = fields_has(&out->fields, FIELD_ASYNC) || fields_has(&in->fields, FIELD_ASYNC),
        .op = OP_SEND,
        .library = match_library(join->trace, in),
    };
    if (has_untimed(join)) {
        draw_to_end(join, send, receive, transfer.end_ns);
        transfer.slack_ns = UNKNOWN;
        return join->observer->on_transfer(join->observer->context, &transfer, err);
    }
    /* A send that returned before the receive began did not wait for it. */
    bool eager = out->end_ns <= in->start_ns;
    int rc = split_time(join, send, eager ? out->start_ns : transfer.ready_ns,
                        done_with_message(out, in, out->end_ns), err);

    join->totals.reversed += !draw_to_end(join, send, receive, transfer.end_ns);
    if (rc == 0)
        rc = split_time(join, receive, transfer.ready_ns,
                        done_with_message(in, out, transfer.end_ns), err);
    return rc < 0 ? rc : join->observer->on_transfer(join->observer->context, &transfer, err);
}

/* Breaks ties by rank before track, since track numbers depend on the order of the inputs. */
static int compare_starts(const void *left, const void *right, void *trace)
{
    const struct event *a = left, *b = right;

    if (a->start_ns != b->start_ns)
        return COMPARE(a->start_ns, b->start_ns);
    uint32_t a_rank = trace_rank_of(trace, a), b_rank = trace_rank_of(trace, b);

    return a_rank != b_rank ? COMPARE(a_rank, b_rank) : COMPARE(a->track, b->track);
}

void join_sort_by_start(struct join *join)
{
    /* Check before sorting: a launch's few members are nearly always in order already, and members
     * are large to move. */
    for (size_t i = 1; i < join->members.count; i++) {
        if (compare_starts(&join->members.items[i - 1], &join->members.items[i], join->trace) > 0) {
            qsort_r(join->members.items, join->members.count, sizeof(struct match_member),
                    compare_starts, join->trace);
            return;
        }
    }
}

/* Whether the members agree on operation and group size, and all ranks are present. In a partial
 * trace two ranks are enough. */
static bool is_one_collective(const struct join *join)
{
    const struct match_member *members = join->members.items;
    int64_t size = field_of(members, FIELD_GROUP_SIZE, 0), count = (int64_t)join->members.count;

    for (int64_t i = 0; i < count; i++) {
        if (field_of(&members[i], FIELD_GROUP_SIZE, 0) != size ||
            event_op(&members[i].event) != event_op(&members[0].event))
            return false;
    }
    return count == size || (join->trace->partial && count > 1 && count < size);
}

/* Returns the last member to have begun by time_ns, or else the first. They must be sorted by
 * start. */
static struct match_member *last_begun(const struct join *join, int64_t time_ns)
{
    size_t low = 0, high = join->members.count;

    while (high - low > 1) {
        size_t half = (low + high) / 2;
        *(join->members.items[half].event.start_ns <= time_ns ? &low : &high) = half;
    }
    return &join->members.items[low];
}

/* Gives the members a match id, and draws arrows from the last rank to arrive before any rank left.
 * That is the rank that all were waiting for, or in a broadcast the root or a rank that arrived
 * with it. */
static void connect_collective(struct join *join)
{
    int64_t first_end_ns = INT64_MAX;

    for (size_t i = 0; i < join->members.count; i++)
        first_end_ns = MIN(first_end_ns, join->members.items[i].event.end_ns);
    struct match_member *source = last_begun(join, first_end_ns - 1);

    join->totals.matches++;
    for (size_t i = 0; i < join->members.count; i++) {
        struct match_member *member = &join->members.items[i];

        fields_set(&member->event.fields, FIELD_MATCH, join->totals.matches);
        if (member != source)
            draw_to_end(join, source, member, member->event.end_ns);
    }
}

/* Times an NCCL collective by its shortest kernel, if no rank can finish before all have begun. On
 * GPUs all ranks then finish together, so the last rank's own duration is the transfer time, and is
 * free of clock error. */
static void time_by_shortest(const struct join *join, struct collective *collective)
{
    if (collective->library != LIBRARY_NCCL || !op_holds_all(collective->op))
        return;
    collective->error_ns = 0;
    collective->transfer_ns = INT64_MAX;
    for (size_t i = 0; i < join->members.count; i++) {
        const struct event *event = &join->members.items[i].event;
        collective->transfer_ns = MIN(collective->transfer_ns, event->end_ns - event->start_ns);
    }
}

/* Returns when the last rank began that this one waited for. That cannot be after it had left. But
 * the hooks may notice an all-reduce late, when the ranks that waited for it are already done. */
static int64_t awaited_start(const struct join *join, const struct event *event)
{
    bool needs_all = event_is_hooked(event) && op_holds_all(event_op(event));

    return last_begun(join, needs_all ? INT64_MAX : event->end_ns)->event.start_ns;
}

int join_collective(struct join *join, struct error *err)
{
    if (!is_one_collective(join))
        return leave_unmatched(join);
    join_sort_by_start(join);
    if (join->members.count > 1)
        connect_collective(join);

    const struct match_member *last = &join->members.items[join->members.count - 1];
    struct collective collective = {
        .op = event_op(&last->event),
        .group = (uint64_t)field_of(last, FIELD_GROUP, 0),
        .ranks = field_of(last, FIELD_GROUP_SIZE, 0),
        .bytes = UNKNOWN,
        .moved_bytes = UNKNOWN,
        .start_ns = last->event.start_ns,
        .partial = field_of(last, FIELD_GROUP_SIZE, 0) != (int64_t)join->members.count,
        .library = match_library(join->trace, &last->event),
        .untimed = has_untimed(join),
    };
    bool finished = true;
    int rc = 0;

    for (size_t i = 0; i < join->members.count && rc == 0; i++) {
        struct match_member *member = &join->members.items[i];
        const struct event *event = &member->event;
        int64_t error_ns =
            trace_error_between(join->trace, rank_of(join, member), rank_of(join, last));

        if (!collective.untimed)
            rc = split_time(join, member, awaited_start(join, event), event->end_ns, err);
        if (fields_has(&event->fields, FIELD_BYTES) || collective.op == OP_BARRIER ||
            collective.op == OP_FENCE)
            collective.bytes = MAX(collective.bytes, event_bytes(&member->event));
        if (field_of(member, FIELD_MOVED_BYTES, -1) >= 0)
            collective.moved_bytes =
                MAX(collective.moved_bytes,
                    MIN(field_of(member, FIELD_MOVED_BYTES, 0), event_bytes(event)));
        collective.transfer_ns = MAX(collective.transfer_ns, event->end_ns - last->event.start_ns);
        collective.wait_ns += field_of(member, FIELD_WAIT_NS, 0);
        collective.error_ns = error_ns == UNKNOWN || collective.error_ns == UNKNOWN
                                  ? UNKNOWN
                                  : MAX(collective.error_ns, error_ns);
        collective.ended_unseen |= fields_has(&event->fields, FIELD_ASYNC) || slack_of(member);
        finished &= is_finished(member);
    }
    time_by_shortest(join, &collective);
    if (rc < 0 || !finished)
        return rc;
    return join->observer->on_collective(join->observer->context, &collective, err);
}

bool join_derive(struct join *join, const struct match_member *origin, uint32_t rank,
                 const char *track, const char *name, uint64_t kept, struct match_member *derived)
{
    struct trace *trace = join->trace;
    uint32_t track_name = string_table_add_string(&trace->names, track);
    int64_t number = trace_track(trace, rank, TRACK_SERVED, track_name);

    if (number < 0)
        return false;
    trace->tracks.items[number].name = track_name;
    *derived = (struct match_member){.event = origin->event};
    derived->event.track = (uint32_t)number;
    derived->event.name = string_table_add_string(&trace->names, name);
    derived->event.fields.present &= kept;
    fields_set(&derived->event.fields, FIELD_DERIVED, 1);
    return true;
}

/* Joins one get or put. The window's owner makes no call of its own, so a slice is derived for its
 * side. */
static int join_access(struct join *join, struct match_member *origin, struct error *err)
{
    const uint64_t kept = FIELD_BIT(FIELD_OP) | FIELD_BIT(FIELD_BYTES) | FIELD_BIT(FIELD_GROUP) |
                          FIELD_BIT(FIELD_SRC) | FIELD_BIT(FIELD_DST) | FIELD_BIT(FIELD_UNFINISHED);
    const struct event *event = &origin->event;
    bool gets = event_op(event) == OP_GET;
    int64_t owner = field_of(origin, gets ? FIELD_SRC : FIELD_DST, -1);
    struct match_member served;

    if (owner < 0 || (size_t)owner >= join->trace->ranks.count ||
        join->trace->ranks.items[owner].host < 0) {
        join->totals.unmatched++;
        return 0;
    }
    if (!join_derive(join, origin, (uint32_t)owner, "remote access",
                     gets ? "remote read" : "remote write", kept, &served))
        return error_no_memory(err);

    struct match_member *from = gets ? &served : origin;
    struct match_member *to = gets ? origin : &served;
    /* Both ends have the origin's times, so there is no clock error. */
    struct transfer transfer = {
        .match = share_match(join, from, to),
        .src = rank_of(join, from),
        .dst = rank_of(join, to),
        .bytes = fields_has(&event->fields, FIELD_BYTES) ? event_bytes(event) : UNKNOWN,
        .offered_ns = event->start_ns,
        .ready_ns = event->start_ns,
        .end_ns = event->end_ns,
        .src_until_ns = event->end_ns,
        .slack_ns = slack_of(origin),
        .first_contact = fields_has(&event->fields, FIELD_FIRST_CONTACT),
        .op = event_op(event),
    };
    draw_to_end(join, from, to, event->end_ns);
    int rc = join_emit(join, &served, err);

    if (rc < 0 || !is_finished(origin))
        return rc;
    return join->observer->on_transfer(join->observer->context, &transfer, err);
}

int join_one_sided(struct join *join, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; i < join->members.count && rc == 0; i++)
        rc = join_access(join, &join->members.items[i], err);
    return rc;
}
