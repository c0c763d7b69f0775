/* A strip is a coarse timeline of one rank's step: a letter for each of STRIP_CELLS equal times.
 * Where activities alternate faster than that, each gets its share of the cells. */
#ifndef ANALYSIS_STEPS_STRIPS_H
#define ANALYSIS_STEPS_STRIPS_H

#include "analysis/steps/model.h"

#define STRIP_CELLS 96

/* The letters of the parts of a step, in their order, and then of PART_INPUT and PART_PAUSED. */
#define STRIP_LETTERS "coew.ip"

struct strip {
    char cells[STRIP_CELLS]; /* not terminated */
};

/* All zeroes is ready for a step. */
struct strip_writer {
    struct strip strip;
    size_t filled;
    int64_t cell_end_ns;
    int64_t owed_ns[PARTS_OF_STEP + 2]; /* by letter: its time, less that of its cells */
};

/* Adds the next piece of the step. `part` is one of the first five, PART_INPUT or PART_PAUSED. */
void strip_add(struct strip_writer *writer, const struct rank_step *step, int64_t start_ns,
               int64_t end_ns, enum step_part part);

/* Saves the strip under the index of its step in model.rank_steps, and starts a new one. */
void strip_save(struct strip_writer *writer, struct step_model *model, size_t index);

#endif
