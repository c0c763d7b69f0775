/* Each rank's time in each step, by what it was spent on, beside what its peers spent in the same
 * step. Waiting is no part of it, so a rank that is held up by another shows nothing unusual,
 * through however many groups the wait has passed. Not thread-safe. */
#ifndef ANALYSIS_STRAGGLERS_WORK_H
#define ANALYSIS_STRAGGLERS_WORK_H

#include "analysis/steps/model.h"

enum work_kind {
    WORK_KERNELS,
    WORK_HOST, /* the GPU is idle for a reason that has no kind; without a GPU, compute too */
    WORK_INPUT,
    WORK_TRANSFERS, /* the exposed time */
    WORK_TOTAL,     /* the first three together */
    WORK_COMPARED,  /* the number of kinds above, which are compared with the peers' */

    /* Pauses, all of whose time is a loss. */
    WORK_GARBAGE = WORK_COMPARED,
    WORK_CHECKPOINT,
    WORK_KINDS,
};

struct step_pauses {
    int64_t garbage_ns, checkpoint_ns;
    int64_t in_input_ns; /* the part of those inside a range that loads data */
};

/* What is usual for a set of peers in one step: about their median. */
struct usual_work {
    int64_t ns[WORK_COMPARED];
    int64_t start_ns, end_ns, batch;
    bool is_known, is_steady;
};

/* One rank's step. */
struct work_cell {
    size_t rank, at; /* `at` counts the rank's own steps */
    size_t step;     /* index into model.steps */
    int64_t start_ns;
    int64_t batch, usual_batch; /* in tokens, or else in samples; or UNKNOWN */
    bool is_steady;
    int64_t ns[WORK_KINDS];
    int64_t over_ns[WORK_KINDS]; /* more than is usual for its peers in this step */
};

struct work_table {
    struct step_model *model;
    ARRAY(struct rank_list) sets; /* of peers; each active rank is in one */
    uint32_t *set_of;             /* by rank */
    struct paged_array *pauses;   /* struct step_pauses, in the order of model.rank_steps */
    struct paged_array *usual;    /* struct usual_work, by set and then by step */
    int64_t step_ns;              /* the typical step */
};

/* Borrows a complete model, and divides its ranks into sets. Returns false when out of memory;
 * call work_free() even then. */
bool work_init(struct work_table *table, struct step_model *model);
void work_free(struct work_table *table);

/* Finds what is usual, once the caller has filled in the pauses. */
void work_compare(struct work_table *table);

/* Takes what is usual for one kind of a set's work from these of its ranks alone. */
void work_compare_with(struct work_table *table, size_t set, enum work_kind kind,
                       const struct rank_list *ranks);

/* Reads one of a rank's steps. Returns false for those before the first steady step. */
bool work_read(const struct work_table *table, size_t rank, size_t at, struct work_cell *cell);

/* Moves to the rank's next step that can be read. Begin with work_before(). */
bool work_next(const struct work_table *table, struct work_cell *cell);

static inline struct work_cell work_before(size_t rank)
{
    return (struct work_cell){.rank = rank, .at = SIZE_MAX};
}

#define WORK_EACH(cell, table, rank) \
    for (struct work_cell cell = work_before(rank); work_next(table, &(cell));)

static inline struct usual_work work_usual(const struct work_table *table, size_t set, size_t step)
{
    return *(const struct usual_work *)paged_array_get(table->usual,
                                                       set * table->model->steps->count + step);
}

#endif
