/* What the search for hangs knows: each rank's last doings, each communicator's numbers and the
 * calls that are open. The open calls of one operation form a knot, and knots wait for each other
 * through the ranks that one holds and another misses.
 *
 * Nothing here depends on the order of the events, so a store and its timeline agree. A function
 * that runs out of memory sets trace->failed. */
#ifndef ANALYSIS_HANG_MODEL_H
#define ANALYSIS_HANG_MODEL_H

#include "analysis/report/rank_list.h"
#include "analysis/report/report.h"
#include "base/hash.h"

/* For a rank, a place, a tag or a number that is unknown or a wildcard. */
#define NONE (-1)

#define UNFINISHED_GPU_WORK "unfinished GPU work"

enum call_kind {
    CALL_COLLECTIVE,
    CALL_MESSAGE, /* or a probe for one */
    CALL_ONE_SIDED,
    CALL_CREATION, /* of a communicator or a window, by all of its parent */
    CALL_BOUNDARY, /* MPI_Init or MPI_Finalize */
    CALL_WAIT,     /* for requests */
    CALL_OTHER,
};

enum call_state {
    CALL_INSIDE,   /* its rank waits in it */
    CALL_POSTED,   /* a request that its rank does not wait for */
    CALL_QUEUED,   /* NCCL has enqueued it, and the GPU has not started it */
    CALL_FINISHED, /* kept since a partner has not */
};

struct call {
    uint64_t key; /* the same for the calls of one knot */
    uint64_t group;
    int64_t seq, tag, bytes, stray_tag; /* the last: of what the peer has sent instead */
    int64_t launch;                     /* of NCCL's */
    int64_t start_ns;
    int64_t since_ns; /* from when its rank has waited */
    int rank, src, dst, root;
    int place, peer_place; /* in the communicator for NCCL, and in the job for MPI */
    uint32_t name;
    enum op op;
    enum call_kind kind;
    enum call_state state;
    bool has_group, is_nccl;
    bool is_request; /* it may be complete without its rank having said so */
    bool is_guess;   /* its state is inferred */
    bool is_paired;
    size_t next; /* for partners.c */

    /* The rest is only for NCCL. */
    bool is_timed;      /* its channels report */
    bool is_unseen;     /* nothing shows whether the GPU has begun it */
    bool is_connecting; /* its thread has not returned from ncclGroupEnd */
    bool lacks_partner; /* a rank that it needs has not enqueued it */
    bool was_aborted;   /* it seems to have ended only with its communicator */
    bool has_returned;  /* its kernel has, after that */
    bool has_open_proxy;
    int64_t flushed_ns; /* when a forced flush used up its kernel's record, or 0 */
};

/* An ARRAY. */
struct call_list {
    struct call *items;
    size_t count, capacity;
};

/* One member's numbers on one communicator. MPI counts all collectives together, as OP_COLLECTIVE,
 * and NCCL each kind apart, and the replays of each captured call. With OP_NONE it only says that
 * the rank is a member. */
struct tally {
    uint64_t group;
    int place, rank;
    enum op op;
    int64_t tag; /* of such replays, or NONE */
    bool is_nccl;
    int64_t enqueued, started, finished; /* or NONE */
    int64_t
        called_ns; /* its last call's start; once settled, in a member's first that of any kind */
    int64_t group_size;
    uint32_t members; /* FIELD_MEMBERS */
};

struct doing {
    uint32_t name; /* 0 if there is none */
    int64_t start_ns, end_ns;
};

enum presence {
    PRESENT,
    SILENT,
    DEAD, /* it ended too early for the hang to have been why */
};

struct rank_state {
    struct doing inside, range, last; /* its innermost open call and range, and its last event */
    int64_t worked_ns, polled_ns;     /* the last ends of polls, and of all else */
    int64_t transferred_ns, gpu_ns;   /* of MPI's transfers, and of GPU work */
    int64_t gap_ns;                   /* of lost events, or NONE */
    int64_t gpu_gap_ns;   /* the end of the last time that CUPTI did not record, or NONE */
    int64_t gpu_busy_ns;  /* when a forced flush last found unfinished work, or 0 */
    int64_t enqueued_ns;  /* of its last operation in NCCL */
    int64_t sent_ns;      /* the end of its last network send */
    int64_t destroyed_ns; /* when it last destroyed one of NCCL's communicators, or 0 */
    struct doing window;  /* the last capture */
    int64_t until_ns;     /* to when it is known */
    enum presence presence;
    bool is_in_mpi, has_gpu_work;
    bool is_backed_up;  /* a knot has an operation that it enqueued, and later ones follow that */
    bool lacks_partner; /* one of the calls that it is in has none */
    bool has_flushed_work;  /* that nothing shows to have ended since */
    bool is_unconfirmed;    /* nothing shows whether its last work in NCCL has ended */
    bool may_be_destroying; /* it is idle, and has a communicator whose channels are timed */
    int knot, gpu_knot;     /* the first that holds it, and the first that holds its GPU; or NONE */
};

/* The first causes, from the most to the least specific; then the rest. */
enum cause {
    CAUSE_MISMATCH,
    CAUSE_DEAD_PROCESS,
    CAUSE_SILENT_NODE,
    CAUSE_NEVER_CALLED,
    CAUSE_NOT_STARTED,
    CAUSE_CYCLE,
    CAUSE_STALLED,
    CAUSE_WAITS_ELSEWHERE,
    CAUSE_COUNT,
};

/* Why a knot is not certain. */
enum doubt {
    DOUBT_UNRECORDED_CALL,
    DOUBT_LOST_EVENTS,
    DOUBT_UNKNOWN_MEMBERS,
    DOUBT_POLLED,
    DOUBT_ABORTED,
    DOUBT_FLUSHED,
    DOUBT_UNSEEN,
    DOUBT_LONE_UNSEEN,
    DOUBT_UNKNOWN_PEER,
    DOUBT_UNEXAMINED,
    DOUBT_COUNT,
};

struct knot {
    const struct call *call; /* speaks for it */
    const struct call *odd;  /* in a mismatch: one that differs from that */
    int64_t seq;             /* or NONE if its calls have several */
    int64_t since_ns, waited_ns;
    struct rank_list waiting;
    struct rank_list absent, unstarted; /* not called; called but not under way */
    struct rank_list vanished;          /* came, and then died or fell silent */
    struct rank_list unseen;            /* may or may not have started it */
    struct rank_list culprits;          /* only of a first cause */
    int64_t unknown_members;
    enum cause cause;
    int first_cause;    /* a knot, or NONE until it is found */
    int next;           /* in a cycle: the knot that this one waits for */
    unsigned doubts;    /* a bit for each enum doubt */
    int64_t flushed_ns; /* the last of its calls', if nothing else shows that it is open; or 0 */
    bool has_ended_somewhere; /* on a member that has no call in it */
    bool may_be_later; /* it may have ended unseen, and one that was enqueued later be stuck */
};

static inline void knot_doubt_if(struct knot *knot, bool applies, enum doubt doubt)
{
    knot->doubts |= (unsigned)applies << doubt;
}

/* For flushes.c. The last two are keys of hang_model.streams. */
struct flushed_work {
    int64_t at_ns;
    int rank;
    uint64_t stream, context;
};

/* For members.c. A time is 0 if there is none. */
struct member_life {
    uint64_t group;
    int rank;
    int64_t captured_ns, destroyed_ns;
    bool is_timed;
};

static inline bool knot_misses_ranks(const struct knot *knot)
{
    return knot->absent.count || knot->unstarted.count || knot->vanished.count ||
           knot->unknown_members || knot->odd;
}

struct hang_model {
    struct trace *trace;
    int64_t after_ns;
    int64_t end_ns; /* the last that is known of any rank */
    struct rank_state *ranks;
    ARRAY(struct tally) tallies; /* by group, place and operation, once settled */
    struct map tally_by_key;
    ARRAY(struct call) calls;
    ARRAY(struct knot) knots; /* the oldest first */
    int64_t unexamined; /* stuck operations beyond those of their communicator that got a knot */
    struct sorter *operations;   /* NCCL's */
    struct call_list connecting; /* NCCL's calls that have not returned */
    struct map lives;            /* of the members of NCCL's communicators, by group and place */
    struct map replayed;         /* the groups of which NCCL has reported a replay */
    struct map flushed;          /* by process and launch */
    struct map streams;          /* when each was last known to have ended all earlier work */
    bool any_may_wait;           /* some rank has not ended well */
    bool has_unreported_replays; /* of NCCL's, which only their kernels show */
    struct map mailboxes;        /* for partners.c */
};

/* Whether the flush that last showed it open is too long ago to count on. */
static inline bool knot_may_have_ended(const struct hang_model *model, const struct knot *knot)
{
    return knot->flushed_ns && model->end_ns - knot->flushed_ns >= model->after_ns;
}

#define HANG_PUSH(model, array, ...) ((model)->trace->failed |= !ARRAY_PUSH(array, __VA_ARGS__))

static inline bool call_sends(const struct call *call)
{
    return call->op == OP_SEND || call->op == OP_PUT;
}

/* Of a message or a one-sided call: the other rank, or NONE. */
static inline int call_peer(const struct call *call)
{
    return call_sends(call) ? call->dst : call->src;
}

/* Without channel timing, NCCL reports a replay only on the ranks where it uses the network. */
static inline bool call_may_go_unreported(const struct call *call)
{
    return call->is_nccl && call->tag != NONE && !call->is_timed;
}

/* calls.c */
struct call call_of(const struct trace *trace, const struct event *event);
uint64_t call_key(const struct trace *trace, const struct call *call);
void calls_find_waits(struct hang_model *model);

/* ranks.c */
void ranks_take(struct hang_model *model, const struct event *event);
void ranks_find_ends(struct hang_model *model);
void ranks_find_presence(struct hang_model *model);

/* Whether its GPU has work, and nothing of the rank's has ended for as long as a hang takes. */
bool ranks_has_stuck_gpu(const struct hang_model *model, size_t rank);

/* False for one that ended well, whatever it left open. */
bool ranks_may_wait(const struct trace *trace, int rank);

/* Whether a call that it made after after_ns could be missing from the trace. */
bool ranks_is_blind(const struct hang_model *model, int rank, int64_t after_ns);

/* flushes.c */
struct flush {
    int64_t at_ns;  /* when one used up the record of the operation's kernel, or 0 */
    bool has_ended; /* as its stream has shown since */
};

void flushes_take(struct hang_model *model, const struct event *event);
void flushes_settle(struct hang_model *model);
struct flush flushes_find(const struct hang_model *model, const struct event *enqueued);

/* members.c */
void members_take_mark(struct hang_model *model, const struct event *mark);
void members_find_blind_spots(struct hang_model *model);

/* Of the call's communicator on its rank, or 0. */
int64_t members_destroyed_ns(const struct hang_model *model, const struct call *call);

/* tallies.c */
struct member_numbers {
    int place, rank;
    int64_t called_ns;
    const struct tally *tally; /* of the operation asked for, or NULL */
};

struct member_walk {
    const struct tally *at, *end;
};

void tallies_take(struct hang_model *model, const struct event *event);
void tallies_settle(struct hang_model *model);

/* The last number of the call's kind that its member has finished, or NONE. */
int64_t tallies_finished(const struct hang_model *model, const struct call *call);

/* Corrects the numbers for one of NCCL's calls, where its run tells otherwise. */
void tallies_add_end(struct hang_model *model, const struct call *call);
void tallies_remove_end(struct hang_model *model, const struct call *call);

struct member_walk tallies_of(const struct hang_model *model, uint64_t group);
bool tallies_next_member(struct member_walk *walk, enum op op, int64_t tag,
                         struct member_numbers *member);

static inline enum op tallies_op(enum op op, bool is_nccl)
{
    return is_nccl || op_family(op) != FAMILY_COLLECTIVE ? op : OP_COLLECTIVE;
}

static inline uint64_t member_key(const struct call *call)
{
    return hash_pair(call->group, (uint64_t)call->place);
}

/* queue.c: NCCL's operations that were enqueued and have not ended. */
bool queue_is_confirmed(const struct event *run);
int queue_take(struct hang_model *model, const struct event *event, struct error *err);
int queue_find_calls(struct hang_model *model, struct error *err);

/* peers.c: for queue.c. All zeroes, with the model, is empty. */
struct peers {
    struct hang_model *model;
    struct map channels, kinds;
};

struct peer_state {
    bool is_lacking;              /* one of them has not enqueued it */
    bool is_under_way, has_ended; /* on one of them */
    bool is_unknowable;           /* its number is missing, or may not be theirs */
};

void peers_free(struct peers *peers);

/* Each call that will be asked about is first watched, and then every call is counted. */
void peers_watch(struct peers *peers, const struct call *call);
void peers_count(struct peers *peers, const struct call *call, bool is_under_way, bool has_ended);
struct peer_state peers_of(struct peers *peers, const struct call *call);

/* partners.c: adds what the matcher knows of the open calls' partners. */
void partners_take(struct hang_model *model, const struct match *match);

/* batches.c: of NCCL's calls that are open together, keeps only those as waiting that hold up the
 * rest. Returns whether any has changed, so that the knots must be formed again. */
bool batches_release(struct hang_model *model);

/* The calls of one key, by place. */
struct party {
    const struct call *calls, *end;
};

/* guesses.c: for knots.c, once it has sorted a knot's ranks. */
void guesses_suspect_lone_unseen(struct hang_model *model, struct knot *knot, struct party party);
void guesses_weigh(const struct hang_model *model, struct knot *knot, struct party party);
bool guesses_was_only_late(const struct knot *knot, struct party party);

/* knots.c */
void knots_form(struct hang_model *model);
void knots_free(struct hang_model *model);

/* causes.c */
void causes_find(struct hang_model *model);

/* words.c. The text is not yet printable. */
void words_add_operation(struct buffer *out, const struct trace *trace, const struct call *call);
void words_add_detail(struct buffer *out, const struct hang_model *model, const struct knot *knot);

/* tables.c */
void tables_add_hangs(const struct hang_model *model, bool brief, struct buffer *out);

#endif
