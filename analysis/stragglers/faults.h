/* Finds the faults that make some ranks, or some steps, slower than the others: whom they hit,
 * when, where the time goes and what they cost.
 *
 * Each rank's work in each step is compared with its peers' in that step, and what is usual for the
 * peers is compared with the other steps (work.h). Whatever stands out is a delay, and each delay
 * belongs to one fault (fault_search.c). A fault is then timed (fault_timing.c), traced to a
 * place (fault_place.c) and priced (faults.c). Not thread-safe. */
#ifndef ANALYSIS_STRAGGLERS_FAULTS_H
#define ANALYSIS_STRAGGLERS_FAULTS_H

#include "analysis/replay/replay.h"
#include "analysis/stragglers/places.h"
#include "analysis/stragglers/series.h"

/* Only the costliest faults are located and replayed. */
#define MAX_EXAMINED_FAULTS 16

enum fault_kind {
    /* These are measured against the peers. */
    FAULT_STRAGGLER, /* one rank is slow, or one host's ranks are */
    FAULT_SPLIT,     /* so many ranks are slow that they may well have other work to do */
    FAULT_MOVING,    /* a different rank pauses each time */
    FAULT_UNEVEN,    /* the ranks' work changes with their data */
    FAULT_SHARED,    /* all ranks load data slowly, but only some are so far behind that it shows */

    FAULT_PAUSE, /* garbage collection or a checkpoint, on any ranks */

    /* These hit a rank and its peers alike, and are measured against the other steps. */
    FAULT_STALL,
    FAULT_SLOWDOWN,
};

/* When a fault strikes, with the value of `pattern` in the JSON. A temporary fault lasts from one
 * step to another. */
#define PATTERN_TABLE(X)        \
    X(CONSTANT, "constant")     \
    X(SINCE, "since")           \
    X(TEMPORARY, "temporary")   \
    X(PERIODIC, "periodic")     \
    X(OCCASIONAL, "occasional") \
    X(ONCE, "once")

enum fault_pattern {
#define X(id, name) PATTERN_##id,
    PATTERN_TABLE(X)
#undef X
};

/* Steps are given by their numbers. */
struct fault_timing {
    enum fault_pattern pattern;
    int64_t count; /* of the steps that it hit */
    int64_t first, last, every;
    ARRAY(int) steps; /* the first few hundred */
};

/* Names are those of the trace, or 0. */
struct fault_place {
    uint32_t name, module; /* a range, operator or kernel; and its path in the model */
    uint32_t line;         /* such as "train.py:31 tokenize" */
    bool is_module;        /* `name` is the class of a module */
    bool is_copy;          /* `name` is a kind of copy on the GPU */
    bool allocates;        /* most of the time is in CUDA's calls that allocate */
    bool is_partial;       /* it holds most of the time, but clearly not all */
    bool is_in_model;      /* most of the time is in modules, or forward and backward passes */
    bool is_no_longer;     /* the GPU idles more in it, but the host takes no longer */
};

struct fault {
    uint32_t number; /* its index in the list, plus one */
    enum fault_kind kind;
    enum work_kind work;
    bool is_shift;             /* it hits all steps in a row, not single ones */
    struct step_window window; /* those steps */
    bool is_by_chance;         /* so few delays could have fallen on its rank by chance */

    struct rank_list ranks; /* all that it delays */
    int64_t rank;           /* the one to fix; UNKNOWN if that is none, or a whole host */

    /* Sums over its delays, each of which is one step of one rank. */
    double delays, excess_ns;
    double growth_ns;          /* of all the rank's work; less if other work shrank meanwhile */
    double batch, usual_batch; /* 0 if they are unknown */
    int64_t worst_ns, worst_start_ns;

    double total_ns;   /* each step's longest delay, summed */
    double sampled_ns; /* the part of that in steps that the means leave out */
    struct fault_timing timing;
    struct fault_place place;
    double more_kernels; /* how many times as many it runs, if that explains it; otherwise 0 */

    int64_t saving_ns;  /* in the mean steady step */
    int64_t in_step_ns; /* in the mean step that it hit */
    bool is_hidden;     /* most of the saving comes only once other faults are fixed */
    bool is_excused;    /* not listed: its rank only lags, and its CPU is no slower */
    bool is_listed;     /* it costs enough to be reported */
};

/* The heaviest stage of a pipeline, if it runs the same kernels as another and each takes longer.
 * Its GPUs may be slow, or its tensors larger. */
struct slow_stage {
    int other;     /* the stage that it was compared with */
    double factor; /* how many times as long it works; 0 if there is no such stage */
};

/* All zeroes is empty. */
struct faults {
    struct places places; /* the caller adds the events, before faults_find() */
    struct work_table work;
    struct delays delays;
    ARRAY(struct fault) list;
    struct paged_array *longest_ns; /* by fault and then by step: its longest delay there */
    struct map sets_hit;            /* has a fault's number << 32 | each set that it delays */
    struct slow_hosts slow_hosts;
    struct slow_stage slow_stage;

    struct fault *examined[MAX_EXAMINED_FAULTS]; /* the costliest first */
    size_t examined_count;
    bool *listed;             /* by number */
    struct what_if all_fixed; /* fixes the listed faults, and the slow links */
    bool failed;              /* out of memory */
};

void faults_free(struct faults *faults);

/* Finds the faults of a complete model, and takes their delays out of its stages' work. The replay
 * borrows the delays from then on. */
int faults_find(struct faults *faults, struct step_model *model, struct replay *replay,
                struct error *err);

static inline bool fault_is_common(const struct fault *fault)
{
    return fault->kind >= FAULT_STALL;
}

static inline bool fault_is_in_a_row(const struct fault *fault)
{
    return fault->timing.pattern <= PATTERN_TEMPORARY;
}

/* Returns the mean of its delays. */
static inline double fault_delay_ns(const struct fault *fault)
{
    return fault->excess_ns / fault->delays;
}

/* Whether it is the fault of one rank, or of one host's ranks. */
static inline bool fault_has_culprit(const struct fault *fault)
{
    return fault->kind == FAULT_STRAGGLER || fault->rank != UNKNOWN;
}

static inline bool fault_moves(const struct fault *fault)
{
    return fault->kind == FAULT_MOVING || fault->kind == FAULT_UNEVEN;
}

/* Whether the delayed ranks had larger batches than is usual. */
static inline bool fault_follows_batches(const struct fault *fault)
{
    return fault->usual_batch > 0 && fault->batch > 1.05 * fault->usual_batch;
}

/* The rest is for the files of this module. */

/* Returns the index in struct step_delays for a kind of work. */
static inline size_t fault_slot(enum work_kind work, bool is_common)
{
    if (work >= WORK_GARBAGE)
        return 2 * WORK_TOTAL + work - WORK_GARBAGE;
    return 2 * work + is_common;
}

static inline int64_t fault_longest_ns(const struct faults *faults, const struct fault *fault,
                                       size_t step)
{
    size_t first = (fault->number - 1) * faults->work.model->steps->count;

    return *(const int64_t *)paged_array_get(faults->longest_ns, first + step);
}

/* Fills the list, and the delays. Sets `failed` when out of memory. */
void fault_search_run(struct faults *faults);

/* Sets the timing and the totals of a fault that has delays. Sets `failed` when out of memory. */
void fault_timing_find(struct faults *faults, struct fault *fault);

/* Sets the places of the examined faults. */
int fault_place_find(struct faults *faults, struct error *err);

/* Sets slow_stage, once the stages of a pipeline are measured without the faults. */
int fault_stage_find(struct faults *faults, struct error *err);

/* Sums up each rank's time in the trimmed steps, by the names of its ranges. */
int fault_place_sum_trimmed(struct faults *faults, struct rank_sums *sums, struct error *err);

/* Returns the name of the range in those sums that explains a rank's delay of `cost_ns`, or 0. */
uint32_t fault_place_in_trimmed(const struct step_model *model, const struct rank_sums *sums,
                                size_t rank, int64_t cost_ns);

#endif
