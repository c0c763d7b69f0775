/* The model behind `collector hang`: what each rank was last doing, how far each member of each
 * communicator has come, and which calls are still open when the trace ends.
 *
 * The open calls of one operation, such as one all-reduce on all its ranks, become a stuck
 * operation once they have made no progress for `after_ns`. One stuck operation waits for another
 * if it is missing a rank that is blocked in the other. Following those waits leads to the root
 * causes. hang.c runs the stages, and the declarations below say which file has each.
 *
 * No result depends on the order of the events, so a store and its timeline give the same answer.
 * A function that runs out of memory sets trace->failed and carries on. Not thread-safe. */
#ifndef ANALYSIS_HANG_MODEL_H
#define ANALYSIS_HANG_MODEL_H

#include "analysis/hang/stacks.h"
#include "analysis/report/rank_list.h"
#include "analysis/report/report.h"
#include "base/hash.h"

/* A rank, tag, number or index that is unknown, absent or a wildcard. */
#define NONE (-1)

/* The mark that the probe records for a kernel that a forced flush of CUPTI found still running. */
#define UNFINISHED_GPU_WORK "unfinished GPU work"

enum call_kind {
    CALL_COLLECTIVE,
    CALL_MESSAGE, /* a send, a receive or a probe */
    CALL_ONE_SIDED,
    CALL_CREATION, /* creates a communicator or window, so it needs all ranks of its parent */
    CALL_BOUNDARY, /* MPI_Init or MPI_Finalize */
    CALL_WAIT,     /* MPI_Wait and its variants, or OP_WAIT */
    CALL_OTHER,
};

enum call_state {
    CALL_INSIDE,   /* its rank is waiting in it */
    CALL_POSTED,   /* an open request that its rank is not waiting for */
    CALL_QUEUED,   /* NCCL has enqueued it, but the GPU has not started it */
    CALL_FINISHED, /* it is kept only because a partner has not finished */
};

/* One rank's call of an operation of MPI, NCCL or another backend of PyTorch. */
struct op_call {
    uint64_t key; /* equal for the calls of one operation; see call_key() */
    uint64_t group;
    int64_t seq, tag, bytes; /* for NCCL, a tag identifies a call that a CUDA graph replays */
    int64_t stray_tag;       /* of a receive: the tag that its peer sent instead, or NONE */
    int64_t launch;          /* NCCL's kernel launch that carries it */
    int64_t start_ns;
    int64_t since_ns;  /* when its rank began to wait in it */
    int64_t failed_ns; /* when it ended with an error, such as Gloo's timeout; or 0 */
    int rank, src, dst, root;
    int group_rank, group_peer; /* numbered within the communicator for NCCL, and the job for MPI */
    uint32_t name, group_name;
    enum library library;
    enum op op;
    enum call_kind kind;
    enum call_state state;
    bool has_group, is_nccl;
    bool is_hooked;   /* see event_is_hooked(); apart from that it is treated as MPI's */
    bool is_request;  /* it may have completed without its rank having noticed */
    bool is_inferred; /* its state was not seen, but deduced */
    bool is_paired;   /* of a message: the other end has been called too */
    size_t next;      /* for open_receives.c: the next receive of its list, plus one */

    /* The rest is only for NCCL. */
    bool is_timed;       /* channel timing is on, so NCCL reports its start and end */
    bool is_unseen;      /* nothing shows whether the GPU has started it */
    bool is_connecting;  /* its thread has not returned from ncclGroupEnd */
    bool lacks_partner;  /* a rank that it needs has not enqueued it */
    bool was_aborted;    /* it seems to have ended only because its communicator was aborted */
    bool has_returned;   /* it was aborted, and its kernel was seen to return */
    bool has_open_proxy; /* NCCL's network proxy never finished it */
    int64_t flushed_ns;  /* when a forced flush consumed its kernel's record, or 0 */
};

/* The calls of one operation, sorted by group_rank. */
struct call_range {
    const struct op_call *first, *end;
};

/* How far one member of a communicator has come with one kind of operation. MPI numbers all its
 * collectives together, under OP_COLLECTIVE. NCCL numbers each kind separately, and also the
 * replays of each captured call. A counter with OP_NONE only records that the rank is a member. */
struct seq_counter {
    uint64_t group;
    int group_rank, rank;
    enum op op;
    int64_t tag; /* of the captured call, or NONE */
    bool is_nccl;
    int64_t enqueued, started, finished; /* the last sequence numbers, or NONE */

    /* When its last call began. After comms_finish(), a member's first counter has the latest time
     * of all that member's counters. */
    int64_t called_ns;
    int64_t group_size;
    uint32_t members; /* FIELD_MEMBERS, the name that lists the communicator's ranks */
    enum library library;
};

struct rank_event {
    uint32_t name; /* 0 if there is no such event */
    int64_t start_ns, end_ns;
};

enum rank_presence {
    PRESENT,
    SILENT, /* its node has stopped reporting, or never began */
    DEAD,   /* it ended, too early for the hang to have been the reason */
};

struct hang_rank {
    struct rank_event inside, range; /* its innermost open call, and innermost open range */
    struct rank_event last;          /* the last event that it finished */
    struct rank_event window;        /* its last capture window */
    int64_t until_ns;                /* the last time at which anything is known of it */
    enum rank_presence presence;

    /* When each of these last happened. They are 0 if it never did, except as noted. */
    int64_t polled_ns, worked_ns; /* an MPI_Test* ended; any other event ended */
    int64_t transferred_ns;       /* an MPI or hooked transfer ended */
    int64_t gpu_ns;               /* GPU work ended */
    int64_t gap_ns;               /* a period of lost events ended, or NONE */
    int64_t gpu_gap_ns;           /* a period that CUPTI did not record ended, or NONE */
    int64_t gpu_busy_ns;          /* a forced flush found unfinished GPU work */
    int64_t enqueued_ns;          /* it enqueued an NCCL operation */
    int64_t sent_ns;              /* one of NCCL's network sends ended */
    int64_t destroyed_ns;         /* it destroyed an NCCL communicator */

    bool is_in_mpi, has_gpu_work;
    bool is_backed_up;      /* one of its queued calls is stuck, so later ones only wait for that */
    bool lacks_partner;     /* it waits in a call whose partner is missing */
    bool has_flushed_work;  /* a forced flush found GPU work that has not been seen to end since */
    bool is_unconfirmed;    /* nothing shows whether its last NCCL operation has ended */
    bool may_be_destroying; /* it is idle with timed channels, which can block ncclCommDestroy */

    /* Set by stuck_ops_find(): the first stuck operation that blocks it, and the first that blocks
     * its GPU; or NONE. */
    int stuck_in, gpu_stuck_in;
};

/* Why an operation is stuck. If its missing ranks have different causes, the earliest here wins. */
enum hang_cause {
    CAUSE_MISMATCH,        /* the ranks' calls do not match */
    CAUSE_DEAD_PROCESS,    /* a missing rank has ended */
    CAUSE_SILENT_NODE,     /* a missing rank's node does not report */
    CAUSE_NEVER_CALLED,    /* a rank has not made the call, and is not blocked itself */
    CAUSE_NOT_STARTED,     /* a rank has made the call, but it is not under way there */
    CAUSE_CYCLE,           /* a deadlock */
    CAUSE_STALLED,         /* no rank is known to be missing */
    CAUSE_WAITS_ELSEWHERE, /* not a root cause: every missing rank is blocked in another operation
                            */
    CAUSE_COUNT,
};

/* Why a verdict is not certain. describe.c has a sentence for each. */
enum hang_doubt {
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

/* An operation that has made no progress for after_ns. It owns its lists, and points into
 * model.calls. */
struct stuck_op {
    const struct op_call *call; /* the one that represents it in the output */
    const struct op_call *odd;  /* in a mismatch, a call that differs from that one; else NULL */
    int64_t seq;                /* or NONE if its calls have different numbers */
    int64_t since_ns, waited_ns;
    struct rank_list waiting;   /* are blocked in it */
    struct rank_list absent;    /* have not called it */
    struct rank_list unstarted; /* have called it, but it is not under way there */
    struct rank_list vanished;  /* called it, and then died or fell silent */
    struct rank_list unseen;    /* may or may not have started it */
    struct rank_list culprits;  /* are to blame; empty unless this is a root cause */
    int64_t unknown_members;    /* how many of the communicator's members the trace lacks */
    enum hang_cause cause;
    int root_cause;           /* an index into model.stuck, perhaps its own; NONE until found */
    int next;                 /* one stuck operation that this one waits for, or NONE */
    unsigned doubts;          /* a bit for each enum hang_doubt */
    int64_t flushed_ns;       /* the last forced flush, if only that shows it to be open; or 0 */
    bool has_ended_somewhere; /* a member that has no call in it has finished it */
    bool may_be_later;        /* it may have ended unseen, and a later operation be stuck instead */
};

struct hang_model {
    struct report *report;
    struct trace *trace; /* the report's */
    bool brief;          /* list only the ranks and communicators that a hang concerns */
    int64_t after_ns;    /* --hang-after */
    int64_t end_ns;      /* the latest until_ns of any rank */
    struct hang_rank *ranks;
    struct hang_stacks stacks;
    ARRAY(struct seq_counter) counters; /* comms_finish() sorts them by group, member and op */
    struct map counter_by_key;
    ARRAY(struct op_call) calls;
    ARRAY(struct stuck_op) stuck;     /* the oldest first */
    int64_t unexamined;               /* stuck operations left out by a communicator's limit */
    struct sorter *operations;        /* NCCL's events, for nccl_queue.c */
    ARRAY(struct op_call) nccl_calls; /* for nccl_queue.c, until it adds them to `calls` */
    struct map progress;              /* for nccl_queue.c, by member_key() */
    struct map channels, reaches;     /* for peer_progress.c */
    struct map nccl_members;          /* for nccl_members.c, by member_key() */
    struct map replayed;              /* the groups in which NCCL has reported a graph replay */
    struct map flushed, streams;      /* for flushed_kernels.c */
    struct map mailboxes;             /* for open_receives.c */
    bool any_may_wait;                /* ranks_may_wait() is true of some rank */
    bool has_unreported_replays;      /* some of NCCL's graph replays show only by their kernels */
    uint64_t scratch;                 /* for hang_map_number() */
};

/* Appends to an ARRAY. */
#define HANG_PUSH(model, array, ...) ((model)->trace->failed |= !ARRAY_PUSH(array, __VA_ARGS__))

/* model.c: containers that report a lack of memory in trace->failed. */

/* Returns the number under `key`, which is added as 0 if it is new. The pointer is valid until the
 * map changes. When out of memory it points at a scratch 0, so it is never NULL. */
uint64_t *hang_map_number(struct hang_model *model, struct map *map, uint64_t key);

/* As map_find_or_add(). Release such a map with hang_free_objects(). */
void *hang_map_object(struct hang_model *model, struct map *map, uint64_t key, size_t size_bytes);
void hang_free_objects(struct map *map);

/* Appends one list of ranks to another. */
void hang_add_ranks(const struct hang_model *model, struct rank_list *to,
                    const struct rank_list *ranks);

static inline void doubt_if(struct stuck_op *stuck, bool applies, enum hang_doubt doubt)
{
    stuck->doubts |= (unsigned)applies << doubt;
}

/* Whether it lacks some rank's call, or has one that does not match. */
static inline bool stuck_misses_ranks(const struct stuck_op *stuck)
{
    return stuck->absent.count || stuck->unstarted.count || stuck->vanished.count ||
           stuck->unknown_members || stuck->odd;
}

/* Whether the only sign that it is open is a forced flush, and that is too old to rely on. */
static inline bool stuck_may_have_ended(const struct hang_model *model,
                                        const struct stuck_op *stuck)
{
    return stuck->flushed_ns && model->end_ns - stuck->flushed_ns >= model->after_ns;
}

static inline bool call_sends(const struct op_call *call)
{
    return call->op == OP_SEND || call->op == OP_PUT;
}

/* Returns the other rank of a message or a one-sided call, or NONE. */
static inline int call_peer(const struct op_call *call)
{
    return call_sends(call) ? call->dst : call->src;
}

/* Whether every member of the communicator has to make this call. */
static inline bool call_is_for_all(const struct op_call *call)
{
    return call->kind == CALL_COLLECTIVE || call->kind == CALL_CREATION;
}

/* Whether the call does not name the ranks that it waits for, like MPI_Win_lock. */
static inline bool call_names_no_peer(const struct op_call *call)
{
    return call->kind == CALL_WAIT || call->kind == CALL_OTHER;
}

/* Whether other ranks may run this call without a trace of it. Without channel timing, NCCL reports
 * a graph replay only on the ranks where it uses the network. */
static inline bool call_may_go_unreported(const struct op_call *call)
{
    return call->is_nccl && call->tag != NONE && !call->is_timed;
}

/* Identifies the call's rank within its communicator. */
static inline uint64_t member_key(const struct op_call *call)
{
    return hash_pair(call->group, (uint64_t)call->group_rank);
}

/* Returns the op under which a call is numbered; see struct seq_counter. */
static inline enum op counted_op(enum op op, bool is_nccl)
{
    return is_nccl || op_family(op) != FAMILY_COLLECTIVE ? op : OP_COLLECTIVE;
}

/* An NCCL operation has two events: its enqueue, and its run on the GPU. Returns whether a run is
 * known to have ended, from channel timing, its kernel or its network steps. Without any of those,
 * the run only repeats the times of the enqueue. */
static inline bool nccl_run_is_confirmed(const struct event *run)
{
    return !fields_has(&run->fields, FIELD_UNFINISHED) &&
           (fields_get(&run->fields, FIELD_SLACK_NS, 0) != SLACK_UNKNOWN ||
            fields_has(&run->fields, FIELD_CORRELATION) || fields_has(&run->fields, FIELD_DONE_NS));
}

/* Whether a call has not completed. Gloo ends a hang with a timeout, so one that failed counts. */
static inline bool call_is_incomplete(const struct event *event)
{
    return fields_has(&event->fields, FIELD_UNFINISHED) ||
           (event_is_hooked(event) && event_communicates(event) &&
            fields_has(&event->fields, FIELD_ERROR));
}

/* ranks.c */

/* Takes any event, and updates what its rank was last doing. */
void ranks_take(struct hang_model *model, const struct event *event);

/* After the last event: sets each rank's until_ns, and the model's end_ns. */
void ranks_find_ends(struct hang_model *model);

/* Once all open calls are known: decides which ranks are dead or silent. */
void ranks_find_presence(struct hang_model *model);

/* Whether a forced flush found work on its GPU, and the rank has finished nothing for after_ns. */
bool ranks_has_stuck_gpu(const struct hang_model *model, size_t rank);

/* False for a rank that exited by itself with status 0. Whatever that left open, it is not hung. */
bool ranks_may_wait(const struct trace *trace, int rank);

/* Whether the trace could be missing a call that the rank made after that time, because events were
 * lost or the rank was not being recorded. */
bool ranks_is_blind(const struct hang_model *model, int rank, int64_t after_ns);

/* calls.c */

enum library call_library(const struct trace *trace, const struct event *event);
struct op_call call_of(const struct trace *trace, const struct event *event);

/* Hashes what identifies an operation, so that the calls of all its ranks get the same key. */
uint64_t call_key(const struct trace *trace, const struct op_call *call);

/* Decides which of MPI's open calls and requests their ranks are really waiting in. */
void calls_find_waits(struct hang_model *model);

/* communicators.c */

/* Takes any event, and counts it if it is an MPI, NCCL or hooked call. */
void comms_take(struct hang_model *model, const struct event *event);

/* After the last event: adds the members that recorded nothing, and sorts the counters. The
 * functions below need that. */
void comms_finish(struct hang_model *model);

/* Returns the last number of the call's kind that its rank has finished, or NONE. */
int64_t comms_last_finished(const struct hang_model *model, const struct op_call *call);

/* These correct the counter for an NCCL call: one that has ended although its run does not show
 * that, and one whose run ended only because it was aborted. */
void comms_add_end(struct hang_model *model, const struct op_call *call);
void comms_remove_end(struct hang_model *model, const struct op_call *call);

/* The counters of one communicator that a loop has not yet visited. */
struct member_walk {
    const struct seq_counter *at, *end;
};

struct group_member {
    int group_rank, rank;
    int64_t called_ns;                 /* when its last call on the communicator began */
    const struct seq_counter *counter; /* for the op and tag asked for, or NULL */
};

/* These two loop over a communicator's members, by group_rank. False follows the last. */
struct member_walk comms_members(const struct hang_model *model, uint64_t group);
bool comms_next_member(struct member_walk *walk, enum op op, int64_t tag,
                       struct group_member *member);

/* flushed_kernels.c */

struct flushed_kernel {
    int64_t at_ns;  /* when a forced flush consumed its record */
    bool has_ended; /* its stream has shown that since; set by flushes_finish() */
    int rank;
    uint64_t stream, context; /* keys of model.streams */
};

/* Takes any event, and keeps the flushes and the signs of life of each stream. */
void flushes_take(struct hang_model *model, const struct event *event);

/* After the last event: decides which flushed kernels have ended, and sets has_flushed_work. */
void flushes_finish(struct hang_model *model);

/* Returns the flushed kernel of an NCCL operation, or all zeroes if no flush has consumed it. */
struct flushed_kernel flushes_find(const struct hang_model *model, const struct event *enqueued);

/* nccl_members.c */

/* Takes one of the marks that nccl_events.h lists. */
void nccl_members_take_mark(struct hang_model *model, const struct event *mark);

/* Flags the idle ranks that could hang without the trace showing it. */
void nccl_members_find_blind_spots(struct hang_model *model);

/* Returns when the call's rank destroyed its communicator, or 0. */
int64_t nccl_members_destroyed_ns(const struct hang_model *model, const struct op_call *call);

/* peer_progress.c, for nccl_queue.c */

/* How far the other ranks of an NCCL operation have come with it. */
struct peer_state {
    bool is_lacking;              /* one of them has not enqueued it */
    bool is_under_way, has_ended; /* on at least one of them */
    bool is_unknowable;           /* it has no number, or they may not have reported theirs */
};

/* These are called in three passes: watch each call that will be asked about, count every call, and
 * then ask. Collectives need only the last, since their counters have the answer. */
void peer_progress_watch(struct hang_model *model, const struct op_call *call);
void peer_progress_count(struct hang_model *model, const struct op_call *call, bool is_under_way,
                         bool has_ended);
struct peer_state peer_progress_of(struct hang_model *model, const struct op_call *call);

/* nccl_queue.c. Both fail only if the sorter does. */

/* Takes any event of CATEGORY_NCCL. */
int nccl_queue_take(struct hang_model *model, const struct event *event, struct error *err);

/* Adds to model.calls the operations that were enqueued and have not ended, or were aborted. */
int nccl_queue_find_calls(struct hang_model *model, struct error *err);

/* open_receives.c */

/* Takes any match, once all events are in. Pairs open receives with their sends, and adds the
 * finished partners of open calls. */
void open_receives_take(struct hang_model *model, const struct match *match);

/* nccl_launches.c, for stuck_ops.c */

/* Where several NCCL calls of a rank are open together, leaves as waiting only those that hold up
 * the rest. Returns whether any call changed, so that the stuck operations must be listed again. */
bool nccl_launches_release(struct hang_model *model);

/* inferred_ops.c, for stuck_ops.c once it has classified an operation's ranks */

/* If just one rank of a collective shows no sign of having started it, moves that rank from
 * `waiting` to `unstarted`, with a doubt. */
void inferred_suspect_lone_unseen(struct hang_model *model, struct stuck_op *stuck,
                                  struct call_range calls);

/* Sets the doubts that follow from inferred calls, and flushed_ns and may_be_later. */
void inferred_add_doubts(const struct hang_model *model, struct stuck_op *stuck,
                         struct call_range calls);

/* Whether an operation that looked aborted was in fact only waiting for a late rank, and ended. */
bool inferred_was_only_late(const struct stuck_op *stuck, struct call_range calls);

/* stuck_ops.c */

/* Fills in model.stuck and the ranks' stuck_in. model.calls must not move afterwards. */
void stuck_ops_find(struct hang_model *model);
void stuck_ops_free(struct hang_model *model);

/* wait_graph.c */

/* Sets each stuck operation's cause and root_cause, and the culprits of the root causes. */
void wait_graph_find_causes(struct hang_model *model);

/* describe.c */

/* Appends the sentences that explain a stuck operation. They contain names from the trace, so they
 * must be escaped before they are printed. */
void describe_hang(struct buffer *out, const struct hang_model *model,
                   const struct stuck_op *stuck);

/* summary.c */

/* Fills in the report's `hang`. */
void hang_sum_up(struct hang_model *model);

/* tables.c */

/* Adds the result to the report's JSON. */
void hang_add_tables(struct hang_model *model);

#endif
