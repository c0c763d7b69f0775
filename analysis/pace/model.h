/* What sets a job's pace: its ranks' steps, and the operations that tie ranks to each other. The
 * files of this folder fill it in, in the order of the functions below. docs/diagnosis.md has the
 * method. */
#ifndef ANALYSIS_PACE_MODEL_H
#define ANALYSIS_PACE_MODEL_H

#include "analysis/report.h"

/* Latency decides how long a transfer of up to this takes. */
#define SMALL_TRANSFER_BYTES 16384

/* One rank's part in a joint. */
struct operation {
    int64_t start_ns, ready_ns, end_ns;
    int64_t transfer_ns; /* without waiting and slack */
    uint32_t rank, joint;
    uint32_t kind;  /* operations of a kind are expected to take equally long */
    uint32_t needs; /* it cannot end before this many of the joint's first members have begun */
    uint32_t begin; /* among its rank's points */
    bool noticed_late;
    bool hidden; /* its rank was computing when it ended */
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
    int64_t work_ns;    /* so far: all time in which no operation held the rank up */
    int64_t compute_ns; /* so far */
    uint32_t index;     /* of an operation, or among the rank's steps */
    enum point_kind kind;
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
    PART_COUNT,
};

struct rank_step {
    int64_t number; /* or STEP_UNNUMBERED, until steps_find() */
    int64_t start_ns, end_ns;
    size_t step; /* among the model's */
    int64_t parts[PART_COUNT];
};

struct rank_model {
    ARRAY(struct rank_step) steps;
    ARRAY(struct point) points;
    ARRAY(int64_t) begins; /* the work so far at the start of each operation */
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
    bool warm_up, outlier;
};

/* A stretch of the critical path. */
struct stretch {
    uint32_t rank;
    int64_t start_ns, end_ns;
    const struct joint *joint; /* whose transfer it is, or NULL for the rank's own work */
};

struct staged_rank {
    int stage;
    size_t rank;
};

struct model {
    struct report *report;
    struct rank_model *ranks;
    size_t rank_count;
    ARRAY(struct operation) operations;
    ARRAY(struct joint) joints;
    struct map kinds;

    ARRAY(struct job_step) steps;
    const char *step_source; /* NULL if the whole trace stands for one step */
    size_t first_steady, typical_step;
    int64_t step_ns; /* the mean of the steady steps */

    int stage_count;                    /* 1 unless the job is a pipeline */
    ARRAY(struct staged_rank) by_stage; /* the active ranks */
    ARRAY(struct stretch) path;         /* through the typical step */
};

/* Functions that return bool give false when out of memory. */

bool graph_add_match(struct model *model, const struct match *match);
bool graph_add_access(struct model *model, const struct transfer *transfer);

/* From the ranges among each rank's steps, which it sorts out; or else from the collectives. */
bool steps_find(struct model *model);

bool graph_place_points(struct model *model);

/* Once the ranks' steps have their parts. */
bool steps_sum_up(struct model *model);
bool stages_find(struct model *model);
bool path_find(struct model *model);

static inline bool joint_is_collective(const struct joint *joint)
{
    return op_family(joint->op) == FAMILY_COLLECTIVE;
}

static inline bool joint_is_small(const struct joint *joint)
{
    return joint->bytes != UNKNOWN && joint->bytes <= SMALL_TRANSFER_BYTES;
}

static inline bool model_is_steady(const struct model *model, const struct rank_step *step)
{
    return step->step >= model->first_steady;
}

static inline size_t model_steady_steps(const struct model *model)
{
    return model->steps.count - model->first_steady;
}

/* The one of the rank's steps that had begun last by then, or NULL. */
struct rank_step *steps_at(const struct rank_model *rank, int64_t time_ns);

/* Whether two ranks do the same work, so that one can be measured against the other. */
bool stages_are_peers(const struct model *model, size_t rank, size_t other);

#define MAX_PEERS 15

/* Up to MAX_PEERS of a rank's peers, spread over all of them. Returns how many. */
size_t stages_choose_peers(const struct model *model, size_t rank, size_t peers[MAX_PEERS]);

/* The operation of another rank whose start this one waited for, or NULL. */
const struct operation *path_cause_of(const struct model *model, const struct operation *operation);

/* Sorts them, and takes the lower of two in the middle. 0 if there are none. */
int64_t median_of(int64_t *values, size_t count);

void model_free(struct model *model);

#endif
