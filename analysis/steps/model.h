/* What sets a job's pace: its ranks' steps, and the operations that tie ranks to each other. The
 * files of this folder fill it in, in the order of the functions below. docs/diagnosis.md has the
 * method.
 *
 * Whatever grows with the events is in paged arrays, so items are passed by value. */
#ifndef ANALYSIS_STEPS_MODEL_H
#define ANALYSIS_STEPS_MODEL_H

#include "analysis/report/report.h"
#include "merge/sort/paged_array.h"

/* Latency decides how long a transfer of up to this takes. */
#define SMALL_TRANSFER_BYTES 16384

/* One rank's part in a joint. */
struct operation {
    int64_t start_ns, ready_ns, end_ns;
    int64_t transfer_ns; /* without waiting and slack */
    uint32_t rank, joint;
    uint32_t kind; /* operations of a kind are expected to take equally long */
    uint32_t
        needs : 31; /* it cannot end before this many of the joint's first members have begun */
    uint32_t noticed_late : 1;
};

/* A message, a collective, a get or a put. */
struct joint {
    uint64_t group;
    int64_t bytes;         /* or UNKNOWN */
    uint32_t first, count; /* operations, in the order of their starts */
    uint32_t src, dst;     /* unless it is a collective */
    enum op op;
};

/* At one time they come in this order. */
enum point_kind {
    POINT_END,
    POINT_STEP_END,
    POINT_STEP_BEGIN,
    POINT_BEGIN,
    POINT_INSTANT_END, /* of an operation that took no time */
};

struct point {
    int64_t time_ns;
    int64_t work_ns;    /* since the one before: all time in which no operation held the rank up */
    int64_t compute_ns; /* likewise */
    uint32_t index;     /* of an operation, or among the rank's steps */
    uint32_t place;     /* of the operation in its joint */
    uint32_t operation_kind;
    uint32_t
        members : 28;    /* at a beginning all of the joint's, and at an end those that it needs */
    uint32_t kind : 3;   /* enum point_kind */
    uint32_t hidden : 1; /* at an end: its rank was computing */
};

enum part {
    /* These add up to a step. */
    PART_COMPUTE,
    PART_OVERLAP,
    PART_EXPOSED,
    PART_WAIT,
    PART_IDLE,
    PARTS_OF_STEP,

    PART_WORK = PARTS_OF_STEP, /* compute, overlap and idle */
    PART_INPUT,                /* idle within a range that loads data */
    PART_PAGEABLE,             /* idle during a copy from or to pageable memory */
    PART_COPY,                 /* idle during another copy */
    PART_STARVED, /* idle for a moment, because the next kernel had not been launched */
    PART_FETCH,   /* exposed during a remote fetch */
    PART_CRITICAL,
    PART_TRIMMED,    /* any, without its detail */
    PART_COLLECTIVE, /* any, in a collective */
    PART_SUMMARISED, /* exposed by a summary, which does not tell waiting from transfer */
    PART_COUNT,
};

struct rank_step {
    int64_t number;
    int64_t start_ns, end_ns;
    size_t step; /* among the model's */
    int64_t parts[PART_COUNT];
};

/* A rank's part of one of the model's arrays. */
struct extent {
    size_t first, count;
};

struct rank_model {
    struct extent steps, points;
    size_t first_work, operations; /* it has one work more than operations */
    size_t first_steady;           /* among its steps */
    size_t steps_begun;            /* at the time last asked for */
    bool has_numbered_steps;
    int64_t first_ns, last_ns;
    bool active, has_kernels, has_host_operations;
    int stage;
    int64_t parts[PART_COUNT]; /* means over the steady steps */
    int64_t duration_ns;       /* the same */
    int64_t usual_work_ns;     /* the median of its peers, or UNKNOWN */
    int64_t device;            /* CUDA's number, or -1 */
    uint32_t device_uuid;      /* a name */
    int64_t throttled_ns;      /* in the steady steps together */
    double lost_speed;         /* the share of its clock rate that throttling took */
    uint32_t throttled_by;     /* a name */
};

struct job_step {
    int64_t number;
    int64_t start_ns, duration_ns, parts[PARTS_OF_STEP]; /* means over its ranks */
    int64_t critical_rank, critical_ns;
    double energy_j; /* or NAN */
    bool warm_up, outlier, trimmed;
};

/* A stretch of the critical path. */
struct stretch {
    uint32_t rank;
    int64_t start_ns, end_ns;
    enum op op;    /* whose transfer it is, or OP_NONE for the rank's own work */
    int64_t bytes; /* or UNKNOWN */
};

struct staged_rank {
    int stage;
    size_t rank;
};

struct model {
    struct report *report;
    struct pager pager;
    struct rank_model *ranks;
    size_t rank_count;

    struct paged_array *operations, *joints; /* in the order of the matcher */
    ARRAY(struct operation) members;         /* of one joint */
    struct map kind_by_key;
    size_t kind_count;
    int64_t small_operations;                        /* but for gets */
    int64_t first_collective_ns, last_collective_ns; /* the latter is -1 without any */

    struct sorter *ranges; /* that may be steps, until those are found */
    struct sorter *beats;  /* for rounds.c, if events were lost */

    /* These are by rank, and then by time. */
    struct paged_array *rank_steps, *points;
    struct paged_array
        *works; /* int64_t: a rank's work before each operation, and after the last */

    struct paged_array *steps; /* the job's */
    bool has_gpu_gaps, has_nccl;
    bool has_trimmed_time, is_capped, has_summaries;
    size_t trimmed_steps;
    size_t first_whole;      /* the steps before this are not judged, since some are trimmed; */
    int64_t whole_ns;        /* and when it began */
    const char *step_source; /* NULL if the whole trace stands for one step */
    size_t first_steady, typical_step;
    int64_t step_ns; /* the mean of the steady steps */

    int stage_count;                    /* 1 unless the job is a pipeline */
    ARRAY(struct staged_rank) by_stage; /* the active ranks */
    struct paged_array *path;           /* stretches, backward through the typical step */
};

/* Shares of the memory for sorting. While the input is read and matched, they add up to
 * QUESTION_PERCENT. Afterwards they also have what the reader has left. */
#define PACE_SPANS_PERCENT 6
#define PACE_SORT_PERCENT 4 /* of any one sort after the matching */
#define PACE_SMALL_PERCENT 1

/* Functions that return bool give false when out of memory. */

/* Free the model even if this fails. */
bool model_init(struct model *model, struct report *report, const struct sort_budget *budget);
void model_free(struct model *model);

/* For a range that is named like a step. `number` may be STEP_UNNUMBERED. */
int steps_add_range(struct model *model, uint32_t rank, int64_t number, int64_t start_ns,
                    int64_t end_ns, struct error *err);

int graph_add_match(struct model *model, const struct match *match, struct error *err);
int graph_add_access(struct model *model, const struct transfer *transfer, struct error *err);

/* From the ranges, which it sorts out; or else from the collectives. */
int steps_find(struct model *model, struct error *err);

/* Take a rank's own collective, and the summary of a round of so many. Where summaries stand for
 * some ranks' collectives the others' are unmatched, so the rounds are then found in these. */
int rounds_add_beat(struct model *model, const struct event *event, int64_t sign,
                    struct error *err);
int rounds_add_summary(struct model *model, const struct event *event, int64_t period,
                       struct error *err);

/* Adds a range for each round of the collectives that repeat. */
int rounds_find(struct model *model, struct error *err);

/* Once the sweep has given the ranks their points, and their steps their parts. */
int steps_sum_up(struct model *model, struct error *err);
bool stages_find(struct model *model);
bool path_find(struct model *model);

/* The model's items. */

static inline struct operation model_operation(const struct model *model, size_t index)
{
    return *(const struct operation *)paged_array_get(model->operations, index);
}

static inline struct joint model_joint(const struct model *model, size_t index)
{
    return *(const struct joint *)paged_array_get(model->joints, index);
}

/* For walking over the joints. False after the last, and after a failure. */
static inline bool model_has_joint(const struct model *model, size_t index, struct joint *joint)
{
    if (index >= model->joints->count)
        return false;
    *joint = model_joint(model, index);
    return !model->pager.failure;
}

/* The joint's operations, until the next call. */
const struct operation *model_members(const struct model *model, const struct joint *joint);

static inline struct point model_point(const struct model *model, const struct rank_model *rank,
                                       size_t index)
{
    return *(const struct point *)paged_array_get(model->points, rank->points.first + index);
}

static inline struct rank_step model_rank_step(const struct model *model,
                                               const struct rank_model *rank, size_t index)
{
    return *(const struct rank_step *)paged_array_get(model->rank_steps, rank->steps.first + index);
}

static inline struct job_step model_step(const struct model *model, size_t index)
{
    return *(const struct job_step *)paged_array_get(model->steps, index);
}

static inline bool point_is_end(const struct point *point)
{
    return point->kind == POINT_END || point->kind == POINT_INSTANT_END;
}

/* A rank's points are in the order of their times, and then of this. */
static inline uint64_t point_order(enum point_kind kind, uint32_t index)
{
    return (uint64_t)kind << 32 | index;
}

static inline bool point_precedes(const struct point *a, const struct point *b)
{
    return a->time_ns != b->time_ns
               ? a->time_ns < b->time_ns
               : point_order(a->kind, a->index) < point_order(b->kind, b->index);
}

static inline bool joint_is_collective(const struct joint *joint)
{
    return op_family(joint->op) == FAMILY_COLLECTIVE;
}

static inline bool joint_is_small(const struct joint *joint)
{
    return joint->bytes != UNKNOWN && joint->bytes <= SMALL_TRANSFER_BYTES;
}

static inline size_t model_steady_steps(const struct model *model)
{
    return model->steps->count - model->first_steady;
}

/* The steps that the operations from whole_ns on belong to. */
static inline size_t model_whole_steps(const struct model *model)
{
    return model->steps->count - model->first_whole;
}

static inline bool model_is_whole(const struct model *model, const struct joint *joint)
{
    return !model->first_whole || model_operation(model, joint->first).start_ns >= model->whole_ns;
}

/* Finds a rank's part in one of the job's steps. `passed` is where the last search ended. */
bool steps_find_part(const struct model *model, const struct rank_model *rank, size_t step,
                     size_t *passed, struct rank_step *found);

/* How many of the rank's steps had begun by then. */
size_t steps_begun_by(const struct model *model, size_t rank, int64_t time_ns);

/* A stage's active ranks, among by_stage. */
struct extent stages_extent(const struct model *model, int stage);

/* Whether two ranks do the same work, so that one can be measured against the other. */
bool stages_are_peers(const struct model *model, size_t rank, size_t other);

#define MAX_PEERS 15

/* Up to MAX_PEERS of a rank's peers, spread over all of them. Returns how many. */
size_t stages_choose_peers(const struct model *model, size_t rank, size_t peers[MAX_PEERS]);

/* An operation, and where its beginning lies among its rank's points. */
struct beginning {
    struct operation operation;
    size_t point;
};

/* `near` is a guess of that point. */
struct beginning path_beginning_of(const struct model *model, size_t operation, size_t near);

/* The operation of another rank whose start was awaited until this end, or -1. */
int64_t path_cause_of(const struct model *model, const struct point *end);

#endif
