/* Groups the calls by their operation, keeps the operations that have stood still for long enough,
 * and finds who waits in each and who is missing from it. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/hash.h"

/* Each costs a walk over the members, and the later ones only follow from the first. */
#define MAX_KNOTS_OF_GROUP 16

/* Each forms all knots again, and follows a chain of launches one rank further. */
#define MAX_RELEASES 64

/* In this order, since a later round leaves out what an earlier one explains. */
enum round {
    ROUND_WAITED_IN,
    ROUND_QUEUED,   /* nobody has started it */
    ROUND_BOUNDARY, /* a rank in MPI_Finalize waits for all the others, whatever holds them */
};

struct forming {
    struct hang_model *model;
    ARRAY(struct party) parties; /* the oldest first */
    struct map walks;            /* by group */
};

static int compare_calls(const void *left, const void *right)
{
    const struct call *a = left, *b = right;

    if (a->key != b->key)
        return COMPARE(a->key, b->key);
    if (a->place != b->place)
        return COMPARE(a->place, b->place);
    return a->state != b->state ? COMPARE(a->state, b->state) : COMPARE(a->start_ns, b->start_ns);
}

static int64_t first_start(struct party party)
{
    int64_t first_ns = INT64_MAX;

    for (const struct call *call = party.calls; call < party.end; call++)
        first_ns = MIN(first_ns, call->start_ns);
    return first_ns;
}

static int64_t last_arrival(struct party party)
{
    int64_t last_ns = 0;

    for (const struct call *call = party.calls; call < party.end; call++)
        last_ns = MAX(last_ns, call->since_ns);
    return last_ns;
}

static int compare_parties(const void *left, const void *right)
{
    const struct party *a = left, *b = right;
    int64_t a_ns = first_start(*a), b_ns = first_start(*b);

    return a_ns != b_ns ? COMPARE(a_ns, b_ns) : COMPARE(a->calls->key, b->calls->key);
}

static void find_parties(struct forming *forming)
{
    struct hang_model *model = forming->model;
    const struct call *end = ARRAY_END(model->calls);

    forming->parties.count = 0;
    ARRAY_SORT(model->calls, compare_calls);
    for (const struct call *first = model->calls.items, *at = first; first < end; first = at) {
        while (at < end && at->key == first->key)
            at++;
        HANG_PUSH(model, forming->parties, (struct party){first, at});
    }
}

/* All that wait for the same thing from one rank are one hang. */
static void gather_lone_messages(struct forming *forming)
{
    struct call *calls = forming->model->calls.items;

    for (size_t i = 0; i < forming->parties.count; i++) {
        struct party party = forming->parties.items[i];
        bool is_paired = false;

        for (const struct call *call = party.calls; call < party.end; call++)
            is_paired |= call->is_paired || call_sends(call) != call_sends(party.calls);
        for (struct call *call = calls + (party.calls - calls); call < party.end; call++) {
            int64_t parts[] = {(int64_t)call->group, call->op, call->peer_place, call->tag};

            call->is_paired = is_paired;
            if (call->kind == CALL_MESSAGE && !is_paired)
                call->key = hash_bytes(parts, sizeof(parts));
        }
    }
}

/* Whether it is under way as far as its own rank goes. MPI advances a request in any of its calls.
 */
static bool has_arrived(const struct hang_model *model, const struct call *call)
{
    return call->state != CALL_QUEUED &&
           (call->state != CALL_POSTED || model->ranks[call->rank].is_in_mpi);
}

/* Whether it counts as finished only for lack of any sign. */
static bool is_unconfirmed(const struct hang_model *model, const struct call *call)
{
    return call->state == CALL_FINISHED &&
           (call->kind != CALL_COLLECTIVE || tallies_finished(model, call) < call->seq);
}

/* A rank that was still there at hung_ns did not cause the hang by going, as one does that its
 * watchdog kills. */
static void sort_in(struct hang_model *model, struct knot *knot, const struct call *call,
                    int64_t hung_ns)
{
    const struct rank_state *rank = &model->ranks[call->rank];

    if (rank->presence != PRESENT && rank->until_ns < hung_ns &&
        (call->state != CALL_FINISHED || call->is_paired))
        HANG_PUSH(model, knot->vanished, call->rank);
    else if (call->state == CALL_INSIDE)
        HANG_PUSH(model, knot->waiting, call->rank);
    else if (!has_arrived(model, call))
        HANG_PUSH(model, knot->unstarted, call->rank);
    if (call->is_unseen && (call->state == CALL_INSIDE || is_unconfirmed(model, call)))
        HANG_PUSH(model, knot->unseen, call->rank);
}

static void add_absent(struct hang_model *model, struct knot *knot, int rank, int64_t called_ns)
{
    HANG_PUSH(model, knot->absent, rank);
    knot_doubt_if(knot, ranks_is_blind(model, rank, called_ns), DOUBT_UNRECORDED_CALL);
}

/* Moves past the calls of lower places. */
static bool has_place(struct party *rest, int place)
{
    while (rest->calls < rest->end && rest->calls->place < place)
        rest->calls++;
    return rest->calls < rest->end && rest->calls->place == place;
}

static uint64_t host_of(const struct hang_model *model, const struct member_numbers *member)
{
    return (uint64_t)model->trace->ranks.items[member->rank].host;
}

static void count_members_by_host(struct hang_model *model, uint64_t group, struct map *hosts)
{
    struct member_walk walk = tallies_of(model, group);
    struct member_numbers member;

    while (tallies_next_member(&walk, OP_NONE, NONE, &member)) {
        struct map_slot *slot = map_insert(hosts, host_of(model, &member));

        model->trace->failed |= !slot;
        if (slot)
            slot->number++;
    }
}

/* Whether a member that has reported no replay of this call should have. A rank that is alone on
 * its host must use the network, but if it reported no earlier replay, it reports none. */
static bool must_report(const struct hang_model *model, const struct call *call,
                        const struct member_numbers *member, const struct map *hosts)
{
    const struct map_slot *host = map_find(hosts, host_of(model, member));
    return !call_may_go_unreported(call) || (call->seq == 0 && host && host->number == 1);
}

static void sort_in_member(struct hang_model *model, struct knot *knot,
                           const struct member_numbers *member, const struct map *hosts)
{
    const struct call *call = knot->call;
    const struct tally *tally = call->kind == CALL_COLLECTIVE ? member->tally : NULL;
    bool is_present = model->ranks[member->rank].presence == PRESENT;

    if (tally && tally->finished >= call->seq) {
        knot->has_ended_somewhere = true;
        return;
    }
    if (tally && tally->enqueued >= call->seq) {
        if (!is_present)
            HANG_PUSH(model, knot->vanished, member->rank);
        else if (call->is_nccl)
            HANG_PUSH(model, knot->unseen, member->rank);
    } else if (is_present && (!tally || tally->enqueued == NONE) &&
               !must_report(model, call, member, hosts)) {
        HANG_PUSH(model, knot->unseen, member->rank);
    } else {
        add_absent(model, knot, member->rank, call->kind == CALL_MESSAGE ? 0 : member->called_ns);
    }
}

static void find_absent_members(struct hang_model *model, struct knot *knot, struct party party)
{
    const struct call *call = knot->call;
    struct member_walk walk = tallies_of(model, call->group);
    enum op op = tallies_op(call->op, call->is_nccl);
    struct member_numbers member;
    struct map hosts = {0};
    int64_t size = 0, members = 0;

    if (call_may_go_unreported(call))
        count_members_by_host(model, call->group, &hosts);
    for (const struct tally *tally = walk.at; tally < walk.end; tally++)
        size = MAX(size, tally->group_size);
    for (; tallies_next_member(&walk, op, call->is_nccl ? call->tag : NONE, &member); members++) {
        if (!has_place(&party, member.place))
            sort_in_member(model, knot, &member, &hosts);
    }
    map_free(&hosts);
    knot->unknown_members = MAX(size - members, 0);
}

static void find_absent(struct hang_model *model, struct knot *knot, struct party party)
{
    const struct call *call = knot->call;
    int peer = call_peer(call);

    if (call->kind == CALL_BOUNDARY) {
        for (int rank = 0; rank < (int)model->trace->ranks.count; rank++) {
            if (!has_place(&party, rank) && ranks_may_wait(model->trace, rank))
                add_absent(model, knot, rank, model->ranks[rank].last.start_ns);
        }
    } else if (call->kind == CALL_ONE_SIDED && peer != NONE) {
        if (model->ranks[peer].presence != PRESENT)
            HANG_PUSH(model, knot->vanished, peer);
        else if (!model->ranks[peer].is_in_mpi)
            HANG_PUSH(model, knot->unstarted, peer);
    } else if (call->kind == CALL_MESSAGE && !call->is_paired && peer != NONE) {
        add_absent(model, knot, peer, 0);
    } else if (call->kind == CALL_MESSAGE && call->is_nccl) {
        knot->unknown_members = !call->is_paired;
    } else if (call->kind == CALL_COLLECTIVE || call->kind == CALL_CREATION ||
               (call->kind == CALL_MESSAGE && !call->is_paired)) {
        find_absent_members(model, knot, party);
    }
}

static bool needs_equal_sizes(const struct call *call)
{
    switch (call->op) {
    case OP_BROADCAST:
    case OP_REDUCE:
    case OP_ALLREDUCE:
    case OP_ALLGATHER:
    case OP_REDUCE_SCATTER:
    case OP_SCAN:
    case OP_EXSCAN:
        return true;
    default:
        return call->is_nccl;
    }
}

static bool agree(const struct call *a, const struct call *b)
{
    return (a->op == b->op || a->kind == CALL_MESSAGE) &&
           (a->root == b->root || a->root == NONE || b->root == NONE) &&
           (a->bytes == b->bytes || a->bytes == UNKNOWN || b->bytes == UNKNOWN ||
            !needs_equal_sizes(a));
}

/* The majority is taken to be right. Without one, all are named. */
static void find_mismatch(struct hang_model *model, struct knot *knot, struct party party)
{
    const struct call *usual = party.calls;
    ptrdiff_t lead = 0, agreeing = 0;

    for (const struct call *call = party.calls; call < party.end; call++) {
        usual = lead ? usual : call;
        lead += agree(call, usual) ? 1 : -1;
    }
    for (const struct call *call = party.calls; call < party.end; call++)
        agreeing += agree(call, usual);
    if (agreeing == party.end - party.calls)
        return;
    if (usual->kind == CALL_MESSAGE)
        usual = knot->call;
    knot->call = usual;
    for (const struct call *call = party.calls; call < party.end; call++) {
        if (!knot->odd && !agree(call, usual))
            knot->odd = call;
        if (!agree(call, usual) || 2 * agreeing <= party.end - party.calls)
            HANG_PUSH(model, knot->culprits, call->rank);
    }
}

static bool counts_in(const struct hang_model *model, const struct call *call, enum round round)
{
    const struct rank_state *rank = &model->ranks[call->rank];

    if ((call->kind == CALL_BOUNDARY) != (round == ROUND_BOUNDARY))
        return false;
    return round == ROUND_QUEUED
               ? call->state == CALL_QUEUED && rank->gpu_knot == NONE && !rank->is_backed_up
               : call->state == CALL_INSIDE;
}

/* Of a message that holds up both ends, the send says more. */
static bool speaks_before(const struct call *call, const struct call *other)
{
    return call_sends(call) != call_sends(other) ? call_sends(call)
                                                 : call->since_ns < other->since_ns;
}

/* Fills in who has waited longest. False if that is not long enough. */
static bool find_age(const struct hang_model *model, struct knot *knot, struct party party,
                     enum round round)
{
    int64_t until_ns = 0;

    for (const struct call *call = party.calls; call < party.end; call++) {
        if (round == ROUND_QUEUED && call->state == CALL_INSIDE)
            return false;
        if (!counts_in(model, call, round))
            continue;
        until_ns = MAX(until_ns, model->ranks[call->rank].until_ns);
        if (model->ranks[call->rank].until_ns - call->since_ns < model->after_ns)
            continue;
        knot->since_ns = knot->call ? MIN(knot->since_ns, call->since_ns) : call->since_ns;
        if (!knot->call || speaks_before(call, knot->call))
            knot->call = call;
    }
    knot->waited_ns = until_ns - knot->since_ns;
    return knot->call;
}

/* An operation whose last member has only just come is under way. */
static bool has_just_begun(const struct hang_model *model, const struct knot *knot,
                           struct party party)
{
    if (knot->absent.count || knot->unstarted.count || knot->unknown_members ||
        knot->call->kind == CALL_OTHER || knot->call->kind == CALL_WAIT)
        return false;
    return knot->since_ns + knot->waited_ns - last_arrival(party) < model->after_ns;
}

/* A blocking collective cannot be open behind a later one that has ended: its end was lost. */
static void drop_overtaken(struct hang_model *model)
{
    for (struct call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->kind == CALL_COLLECTIVE && !call->is_nccl && !call->is_request &&
            tallies_finished(model, call) > call->seq)
            call->state = CALL_FINISHED;
    }
}

static void free_knot(struct knot *knot)
{
    free(knot->waiting.items);
    free(knot->absent.items);
    free(knot->unstarted.items);
    free(knot->vanished.items);
    free(knot->unseen.items);
    free(knot->culprits.items);
}

static void hold_ranks(struct hang_model *model, struct party party, enum round round)
{
    for (const struct call *call = party.calls; call < party.end; call++) {
        struct rank_state *rank = &model->ranks[call->rank];
        bool is_held = counts_in(model, call, round);

        rank->is_backed_up |= call->state == CALL_QUEUED;
        if (!is_held)
            continue;
        if (rank->knot == NONE)
            rank->knot = (int)model->knots.count;
        if (rank->gpu_knot == NONE && call->is_nccl)
            rank->gpu_knot = (int)model->knots.count;
    }
}

static bool may_walk(struct forming *forming, const struct call *call)
{
    if (call->kind != CALL_COLLECTIVE && (call->kind != CALL_MESSAGE || call_peer(call) != NONE))
        return true;
    struct map_slot *slot = map_insert(&forming->walks, call->group);

    forming->model->trace->failed |= !slot;
    if (slot && slot->number++ < MAX_KNOTS_OF_GROUP)
        return true;
    forming->model->unexamined++;
    return false;
}

static void tie(struct forming *forming, struct party party, enum round round)
{
    struct hang_model *model = forming->model;
    struct knot knot = {.first_cause = NONE, .next = NONE};

    if (!find_age(model, &knot, party, round) || !may_walk(forming, knot.call))
        return;
    int64_t hung_ns = last_arrival(party) + model->after_ns;

    knot.seq = knot.call->seq;
    for (const struct call *call = party.calls; call < party.end; call++) {
        sort_in(model, &knot, call, hung_ns);
        knot.seq = call->seq == knot.seq ? knot.seq : NONE;
        /* Its end may be among what was lost. */
        knot_doubt_if(&knot,
                      call->state != CALL_FINISHED &&
                          model->ranks[call->rank].gap_ns >= call->start_ns,
                      DOUBT_LOST_EVENTS);
    }
    find_absent(model, &knot, party);
    if (knot.call->kind == CALL_COLLECTIVE ||
        (knot.call->kind == CALL_MESSAGE && knot.call->is_paired))
        find_mismatch(model, &knot, party);
    rank_list_tidy(&knot.unseen);
    guesses_suspect_lone_unseen(model, &knot, party);
    guesses_weigh(model, &knot, party);
    rank_list_tidy(&knot.waiting);
    rank_list_tidy(&knot.absent);
    rank_list_tidy(&knot.unstarted);
    rank_list_tidy(&knot.vanished);
    if (has_just_begun(model, &knot, party) || guesses_was_only_late(&knot, party) ||
        !ARRAY_RESERVE(model->knots, 1)) {
        free_knot(&knot);
        return;
    }
    hold_ranks(model, party, round);
    model->knots.items[model->knots.count++] = knot;
}

static void tie_all(struct forming *forming)
{
    struct hang_model *model = forming->model;

    knots_free(model);
    for (size_t i = 0; i < model->trace->ranks.count; i++) {
        model->ranks[i].knot = model->ranks[i].gpu_knot = NONE;
        model->ranks[i].is_backed_up = false;
    }
    map_clear(&forming->walks);
    model->unexamined = 0;
    for (enum round round = 0; round <= ROUND_BOUNDARY; round++) {
        if (round == ROUND_BOUNDARY && model->knots.count)
            break;
        for (size_t i = 0; i < forming->parties.count; i++)
            tie(forming, forming->parties.items[i], round);
    }
}

/* A rank that waits for several requests tells of none until it has all. So where one of them lacks
 * a partner, those that have theirs are taken to be complete. */
static void release_answered_requests(struct hang_model *model)
{
    struct map unanswered = {0};

    for (const struct knot *knot = model->knots.items; knot < ARRAY_END(model->knots); knot++) {
        if (!knot->absent.count && !knot->vanished.count && !knot->odd)
            continue;
        model->trace->failed |= !map_insert(&unanswered, knot->call->key);
        for (size_t i = 0; i < knot->waiting.count; i++)
            model->ranks[knot->waiting.items[i]].lacks_partner = true;
    }
    for (struct call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->is_request && call->state == CALL_INSIDE &&
            model->ranks[call->rank].lacks_partner && !map_find(&unanswered, call->key))
            call->state = CALL_FINISHED;
    }
    map_free(&unanswered);
}

void knots_free(struct hang_model *model)
{
    for (size_t i = 0; i < model->knots.count; i++)
        free_knot(&model->knots.items[i]);
    free(model->knots.items);
    memset(&model->knots, 0, sizeof(model->knots));
}

void knots_form(struct hang_model *model)
{
    struct forming forming = {.model = model};

    drop_overtaken(model);
    find_parties(&forming);
    gather_lone_messages(&forming);
    find_parties(&forming);
    ARRAY_SORT(forming.parties, compare_parties);
    tie_all(&forming);

    release_answered_requests(model);
    tie_all(&forming);
    for (int i = 0; i < MAX_RELEASES && batches_release(model); i++)
        tie_all(&forming);
    /* A rank that seems free may be held by one of those. */
    for (size_t i = 0; i < model->knots.count; i++)
        knot_doubt_if(&model->knots.items[i], model->unexamined, DOUBT_UNEXAMINED);
    free(forming.parties.items);
    map_free(&forming.walks);
}
