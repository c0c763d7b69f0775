/* The model of a training job that steps, stragglers, advise and predict share: each rank's steps,
 * how their time divides into compute, communication, waiting and idling, and the transfers that
 * make ranks depend on each other. The functions below build it, in the order in which they are
 * declared.
 *
 * - A transfer is a matched message or collective, a get or a put. An operation is one rank's part
 *   in a transfer.
 * - A rank's work is all its time in which no operation held it up.
 * - A sampled step is one in which some rank recorded PyTorch's operators, which slows it. Such
 *   steps are left out of all timing, unless there are no others.
 * - Steady steps are the others after the warm-up and after any trimmed steps. Means are taken over
 *   them.
 * - A rank's peers are the ranks that do the same work, so that it can be compared with them.
 *
 * Whatever grows with the number of events is in paged arrays, which may spill to disk. Items are
 * therefore passed by value, and a failed read shows in pager_check(), not in a return value. The
 * model is not thread-safe, even for reading. */
#ifndef ANALYSIS_STEPS_MODEL_H
#define ANALYSIS_STEPS_MODEL_H

#include "analysis/report/rank_list.h"
#include "analysis/report/report.h"
#include "base/hash.h"
#include "merge/sort/paged_array.h"

/* Up to this size, latency rather than bandwidth decides how long a transfer takes. */
#define SMALL_TRANSFER_BYTES 16384

/* Compiling and autotuning take a few steps. A slow start that lasts longer is a fault, and must
 * not be left out of the means. */
#define MAX_WARM_UP_STEPS 20

/* One rank's part in a transfer. It waits for its partners from start_ns to ready_ns. */
struct rank_op {
    int64_t start_ns, ready_ns, end_ns;
    int64_t transfer_ns; /* excludes waiting, and any delay in noticing the end */
    uint32_t rank, transfer;
    uint32_t kind;             /* operations of one kind are expected to take equally long */
    uint32_t needs : 31;       /* it cannot end until the transfer's first `needs` members begin */
    uint32_t noticed_late : 1; /* the data may have arrived well before end_ns */
};

/* A message, a collective, a get or a put. Its operations are called its members. */
struct graph_transfer {
    uint64_t group;
    int64_t bytes;         /* or UNKNOWN */
    uint32_t first, count; /* its members in model.operations, in the order of their starts */
    uint32_t src, dst;     /* ranks; unused for a collective */
    enum op op;
    bool has_own_kernels; /* of a message: each end is an NCCL kernel that does nothing else */
};

/* Points at the same time are sorted in this order. */
enum point_kind {
    POINT_END,
    POINT_STEP_END,
    POINT_STEP_BEGIN,
    POINT_BEGIN,
    POINT_INSTANT_END, /* the end of an operation that took no time, which must follow its begin */
};

/* A moment at which one of a rank's operations or steps begins or ends. The critical path and the
 * replay both walk along these. */
struct rank_point {
    int64_t time_ns;
    int64_t work_ns;    /* the rank's work since its previous point */
    int64_t compute_ns; /* the part of that which is compute */
    uint32_t index;     /* into model.operations, or into the rank's steps */
    uint32_t position;  /* of the operation among its transfer's members */
    uint32_t operation_kind;
    uint32_t members : 28; /* at a begin, the transfer's count; at an end, rank_op.needs */
    uint32_t kind : 3;     /* enum point_kind */
    uint32_t hidden : 1;   /* at an end: the rank was computing, so it was not held up */
};

/* What a rank's time in a step is spent on. */
enum step_part {
    /* These five add up to the step. */
    PART_COMPUTE, /* only computing */
    PART_OVERLAP, /* computing and communicating */
    PART_EXPOSED, /* only communicating, with all partners there */
    PART_WAIT,    /* only communicating, while a partner has not begun */
    PART_IDLE,    /* neither computing nor communicating */
    PARTS_OF_STEP,

    /* The rest overlap with those five. */
    PART_WORK = PARTS_OF_STEP, /* compute, overlap and idle together */
    PART_INPUT,                /* idle within a range that loads data */
    PART_PAGEABLE,             /* idle during a copy from or to pageable memory */
    PART_COPY,                 /* idle during any other copy */
    PART_LAUNCH_GAP,           /* briefly idle, because the next kernel had not been launched */
    PART_FETCH,                /* exposed during a remote fetch */
    PART_CRITICAL,             /* on the critical path */
    PART_TRIMMED,              /* in a period whose detail was trimmed */
    PART_COLLECTIVE,           /* in a collective */
    PART_SUMMARISED,           /* exposed according to a summary, which includes waiting */
    PART_SAMPLED,              /* while operators were being sampled */
    PART_UNRECORDED,           /* taken for compute, since the GPU's events are missing */
    PART_UNMATCHED,            /* exposed in a transfer whose partners are not known */
    PART_HOST,                 /* in a long gap, for which no other part accounts */
    PART_EDGE,                 /* in such a gap before the first kernel or after the last */
    PART_STARVED,              /* only communicating, while the next kernel is not yet launched */
    PART_HIDDEN_GAP,           /* the part of PART_LAUNCH_GAP that a running transfer fills */
    PART_PAUSED,               /* idle during garbage collection or a checkpoint */
    PART_COUNT,
};

/* The size of a rank's batch in one step. Each may be UNKNOWN. */
struct batch_size {
    int64_t microbatches, samples, tokens;
};

/* The record of a range in model.ranges, whose key is its rank, start and inverted end. */
struct step_range {
    int64_t number; /* or STEP_UNNUMBERED */
    struct batch_size batch;
    bool is_forward_only;
};

/* When the GPU ran what one rank's step launched. An end is 0 if there is no such work. */
struct step_work {
    int64_t start_ns, end_ns;
    int64_t compute_start_ns, compute_end_ns; /* of the kernels that do not communicate */
    uint32_t kernels;                         /* how many of those there are */
    bool was_queued;                          /* the first of it had to wait for earlier work */
};

/* One step on one rank. */
struct rank_step {
    int64_t number;
    int64_t start_ns, end_ns;
    size_t step; /* index into model.steps */
    struct batch_size batch;
    struct step_work work;
    int64_t start_lag_ns, end_lag_ns; /* how much later than on the host it starts and ends */
    bool is_steady;
    int64_t parts[PART_COUNT];
};

/* What it takes to find a rank's step by time. */
struct step_times {
    int64_t start_ns;
    int64_t steady_until_ns; /* its end if it is steady, and otherwise its start */
};

/* One rank's range of an array that is sorted by rank. */
struct extent {
    size_t first, count;
};

/* A majority vote among a rank's kernels, weighted by their time, for the GPU that ran them. */
struct gpu_vote {
    int64_t device;
    double lead_ns, total_ns;
};

struct rank_model {
    struct extent steps, points; /* in model.rank_steps and model.points */
    size_t operations;           /* how many it has */
    size_t first_work;           /* the first of its operations + 1 entries in model.works */
    size_t first_steady;         /* index into its own steps */
    size_t steady_steps;
    size_t steps_begun;        /* the last result of steps_begun_by(), where the next starts */
    int64_t first_ns, last_ns; /* of all its activity */
    int64_t stepped_ns;        /* when it last finished a marked step */
    int64_t longest_step_ns;   /* of those */
    bool active;               /* it has a steady step */
    bool has_numbered_steps, has_training_steps, has_kernels;
    bool has_host_operations, has_sampled_operators;
    bool uses_gpu; /* it launched GPU work, whether or not that was recorded */
    struct gpu_vote gpus;
    bool has_forward_passes; /* as the hooks of --pytorch record them */
    int64_t shown_from_ns,
        shown_to_ns;           /* of all its activity but the host's operators and ranges */
    int stage;                 /* of the pipeline, or 0 */
    int64_t parts[PART_COUNT]; /* means over the steady steps */
    size_t host_gaps;          /* how many make up PART_HOST, in all its steps */
    int64_t duration_ns;       /* its mean steady step */
    int64_t usual_work_ns;     /* the median of its peers' PART_WORK, or UNKNOWN without peers */
    int64_t device;            /* its GPU's CUDA ordinal, or -1 */
    uint32_t device_uuid;      /* a name in the trace, or 0 */
    int64_t throttled_ns;      /* summed over the steady steps */
    double lost_speed;         /* the share of its clock rate that it lost while throttled */
    uint32_t throttled_by;     /* the name of the sample, such as "GPU 2 throttled by heat" */
};

/* One step of the whole job. */
struct job_step {
    int64_t number;
    int64_t start_ns, duration_ns, parts[PARTS_OF_STEP]; /* means over its ranks */
    int64_t critical_rank, critical_ns; /* the rank with most time on the critical path */
    double energy_j;                    /* or NAN */
    bool warm_up, outlier, trimmed, sampled;
};

/* A piece of the critical path. */
struct path_segment {
    uint32_t rank;
    int64_t start_ns, end_ns;
    enum op op;    /* of the transfer, or OP_NONE for the rank's own work */
    int64_t bytes; /* or UNKNOWN */
};

struct pipeline_stage {
    struct rank_list ranks; /* the active ones, in order */
    int64_t work_ns;        /* the median of their PART_WORK */
};

struct step_model {
    struct report *report;
    struct pager pager;
    struct rank_model *ranks;
    size_t rank_count, active_ranks;

    /* The dependency graph, in the order in which the matcher delivered it. */
    struct paged_array *operations, *transfers;
    ARRAY(struct rank_op) members; /* scratch space for model_members() */
    struct map kind_by_key;
    size_t kind_count;
    int64_t small_operations;                        /* those of small transfers, except gets */
    int64_t first_collective_ns, last_collective_ns; /* the latter is -1 if there is none */

    struct idle_places *idle_places; /* see idle_places.h */
    struct id_cache host_works;      /* see activity_host_work() */

    struct sorter *spans;       /* see activity.h; NULL after breakdown_run() */
    struct sorter *samples;     /* the GPUs', for power.h */
    struct sorter *ranges;      /* the ranges that may be steps, until steps_find() */
    struct sorter *other_times; /* see trimmed_add_time() */
    struct sorter *own_calls;   /* see infer_steps_add_call(); NULL unless events were lost */

    /* These are sorted by rank, and then by time. `works` has an int64_t for a rank's work before
     * each of its operations, and one for its work after the last. */
    struct paged_array *rank_steps, *points, *works;
    struct paged_array *step_times; /* one for each of rank_steps, after steps_sum_up() */

    struct paged_array *steps; /* struct job_step */
    const char *step_source;   /* "ranges", "collectives", or NULL if the trace is one step */
    size_t first_steady, steady_steps;
    size_t left_out;     /* the sampled steps from first_detailed on, or 0 if there are no others */
    size_t typical_step; /* the one closest to the median */
    int64_t step_ns;     /* the mean steady step */

    int64_t overdue_ns; /* how long a running job has finished no step, if that is unusual; or 0 */

    bool has_launches, has_gpu_gaps, has_nccl, has_point_to_point, has_samples;
    bool has_trimmed_time, is_capped, has_summaries, has_other_times; /* see trimmed.h */
    bool is_horovod; /* its timeline has the negotiations of tensors, and no compute */
    size_t trimmed_steps;

    /* The step after the last trimmed one, and when it began. Earlier steps are left out of all
     * means. It is 0 if none was trimmed, or if too few steps would remain. */
    size_t first_detailed;
    int64_t detailed_ns;

    struct pipeline_stage *stages;
    int stage_count;          /* 1 unless the job is a pipeline */
    int64_t stage_work_ns;    /* the mean of the stages' work */
    struct paged_array *path; /* the critical path through the typical step, last segment first */

    /* These are NULL unless the command needs them. */
    struct paged_array *strips; /* one for each of rank_steps; see strips.h */
    const struct utilization *utilization;
};

/* Shares of the memory for sorting. While the input is read and matched, those in use add up to
 * ANALYSIS_PERCENT. Afterwards the reader's share is free too. */
#define MODEL_SPANS_PERCENT 6
#define MODEL_SORT_PERCENT 4   /* for any one sort after the matching */
#define MODEL_STEPS_PERCENT 12 /* for rank_steps, which is filled after the matching too */
#define MODEL_SMALL_PERCENT 1

/* Building the model. The functions that return bool give false when out of memory. */

/* Borrows the report and the budget. Call model_free() even if this fails. */
bool model_init(struct step_model *model, struct report *report, const struct sort_budget *budget);
void model_free(struct step_model *model);

/* Adds a range that may be a step. `number` may be STEP_UNNUMBERED. */
int model_add_range(struct step_model *model, uint32_t rank, int64_t number, int64_t start_ns,
                    int64_t end_ns, struct error *err);

/* The same for an event that marks a step, or is the summary of one. */
int model_add_step(struct step_model *model, int64_t number, const struct event *event,
                   struct error *err);

/* Adds a message or collective to the graph, unless it is unmatched, untimed, unfinished or in the
 * background. */
int graph_add_match(struct step_model *model, const struct match *match, struct error *err);

/* Adds a get or a put to the graph. */
int graph_add_access(struct step_model *model, const struct transfer *access, struct error *err);

/* Adds one rank's collective, matched or not; or if `period` is not 0, the summary of a round of
 * that many collectives. Where summaries have replaced some ranks' collectives, the other ranks'
 * cannot be matched, so infer_steps() then works from these instead of the graph. */
int infer_steps_add_call(struct step_model *model, const struct event *event, int64_t signature,
                         size_t period, struct error *err);

/* For steps_find(): adds a range for each round of the collectives that repeat. */
int infer_steps(struct step_model *model, struct error *err);

/* Turns the job's own ranges into each rank's steps, on the first call. That must come after the
 * last event. */
int steps_read_ranges(struct step_model *model, struct error *err);

/* Adds the GPU work of a MATCH_LAUNCH to the step that launched it. */
int gpu_steps_add_launch(struct step_model *model, const struct match *match, struct error *err);

/* For steps_find(): moves the bounds of a rank's steps to where their GPU work ends. */
void gpu_steps_extend(const struct step_model *model, const struct rank_model *rank);

/* Finds the steps in the ranges; failing that, in the collectives; and failing that too, takes the
 * whole trace for one step. */
int steps_find(struct step_model *model, struct error *err);

/* For steps_sum_up(): copies the times of the step with that index in rank_steps. */
void steps_keep_times(const struct step_model *model, size_t index, const struct rank_step *step);

/* After breakdown_run(): marks warm-up steps and outliers, and computes the means. */
int steps_sum_up(struct step_model *model, struct error *err);

/* Finds the pipeline's stages, and from them each rank's usual_work_ns. */
bool stages_find(struct step_model *model);

/* Measures the stages' work again, without these delays in each rank's mean step. */
bool stages_measure(struct step_model *model, const int64_t *delays_ns);

/* Finds the critical path. Only the tables of steps need it. */
bool path_find(struct step_model *model);

/* Reading the model. */

static inline struct rank_op model_op(const struct step_model *model, size_t index)
{
    return *(const struct rank_op *)paged_array_get(model->operations, index);
}

static inline struct graph_transfer model_transfer(const struct step_model *model, size_t index)
{
    return *(const struct graph_transfer *)paged_array_get(model->transfers, index);
}

/* Reads a transfer, for a loop over all of them. False after the last, and after a failure. */
static inline bool model_has_transfer(const struct step_model *model, size_t index,
                                      struct graph_transfer *transfer)
{
    if (index >= model->transfers->count)
        return false;
    *transfer = model_transfer(model, index);
    return !model->pager.failure;
}

/* Returns the transfer's operations, which are valid until the next call. */
const struct rank_op *model_members(const struct step_model *model,
                                    const struct graph_transfer *transfer);

static inline struct rank_point model_point(const struct step_model *model,
                                            const struct rank_model *rank, size_t index)
{
    return *(const struct rank_point *)paged_array_get(model->points, rank->points.first + index);
}

static inline struct rank_step model_rank_step(const struct step_model *model,
                                               const struct rank_model *rank, size_t index)
{
    return *(const struct rank_step *)paged_array_get(model->rank_steps, rank->steps.first + index);
}

static inline struct job_step model_step(const struct step_model *model, size_t index)
{
    return *(const struct job_step *)paged_array_get(model->steps, index);
}

/* Whether it ends an operation. The end of a step does not count. */
static inline bool point_is_end(const struct rank_point *point)
{
    return point->kind == POINT_END || point->kind == POINT_INSTANT_END;
}

/* Breaks ties between a rank's points at the same time. */
static inline uint64_t point_order(enum point_kind kind, uint32_t index)
{
    return (uint64_t)kind << 32 | index;
}

static inline bool point_precedes(const void *left, const void *right)
{
    const struct rank_point *a = left, *b = right;

    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns;
    return point_order(a->kind, a->index) < point_order(b->kind, b->index);
}

static inline bool is_collective(const struct graph_transfer *transfer)
{
    return op_family(transfer->op) == FAMILY_COLLECTIVE;
}

/* Returns a key for a collective's group, or for another transfer's sender and receiver. */
static inline uint64_t transfer_channel(const struct graph_transfer *transfer)
{
    return is_collective(transfer) ? transfer->group : hash_pair(transfer->src, transfer->dst);
}

static inline bool is_small_transfer(const struct graph_transfer *transfer)
{
    return transfer->bytes != UNKNOWN && transfer->bytes <= SMALL_TRANSFER_BYTES;
}

static inline size_t model_steady_steps(const struct step_model *model)
{
    return model->steady_steps;
}

/* Counts the steps from first_detailed on, including any warm-up, except those left out. */
static inline size_t model_detailed_steps(const struct step_model *model)
{
    return model->steps->count - model->first_detailed - model->left_out;
}

/* Whether the transfer lies in one of those steps. */
bool model_is_detailed(const struct step_model *model, const struct graph_transfer *transfer);

/* Whether a rank computes only inside operators. Sampled ones cover too little of it for that. */
static inline bool model_uses_operators(const struct rank_model *rank)
{
    return rank->has_host_operations && !rank->has_sampled_operators;
}

/* Returns the words that follow a time in a sentence, if that time is a mean over steps. */
static inline const char *model_per_step(const struct step_model *model)
{
    return model->step_source ? " per step" : "";
}

/* Finds the rank's own part of the job's step number `step`, and returns false if it has none.
 * `passed` starts at 0 and remembers where the last search ended, which makes a walk cheap. */
bool steps_find_own(const struct step_model *model, const struct rank_model *rank, size_t step,
                    size_t *passed, struct rank_step *found);

/* Returns how many of the rank's steps had begun by that time. */
size_t steps_begun_by(const struct step_model *model, size_t rank, int64_t time_ns);

/* After steps_sum_up(): whether the rank was in a steady step at that time. */
bool steps_is_steady_at(const struct step_model *model, size_t rank, int64_t time_ns);

/* Whether two ranks do the same work: they are in one stage, and have as many operations, or
 * nearly as many kernels. A rank is not its own peer. */
bool stages_are_peers(const struct step_model *model, size_t rank, size_t other);

#define MAX_PEERS 15

/* Picks up to MAX_PEERS of a rank's peers, spread evenly over all of them. Returns how many. */
size_t stages_choose_peers(const struct step_model *model, size_t rank, size_t peers[MAX_PEERS]);

/* An operation, and the index of its POINT_BEGIN among its rank's points. */
struct op_begin {
    struct rank_op operation;
    size_t point;
};

/* Finds where an operation begins. It is fastest if `near` is close to that point's index. */
struct op_begin path_find_begin(const struct step_model *model, size_t operation, size_t near);

/* Given the end of an operation, returns the other rank's operation whose late start held it up,
 * or -1 if it was not held up. */
int64_t path_awaited_op(const struct step_model *model, const struct rank_point *end);

#endif
