#include "analysis/steps/strips.h"

static int64_t start_of_cell(const struct rank_step *step, size_t cell)
{
    int64_t ns = step->end_ns - step->start_ns, count = (int64_t)cell;

    return step->start_ns + ns / STRIP_CELLS * count + ns % STRIP_CELLS * count / STRIP_CELLS;
}

/* Gives a cell that several activities share to the one that is owed most. */
static size_t settle(struct strip_writer *writer, int64_t cell_ns)
{
    size_t most = 0;

    for (size_t i = 1; i < ARRAY_LEN(writer->owed_ns); i++) {
        if (writer->owed_ns[i] > writer->owed_ns[most])
            most = i;
    }
    writer->owed_ns[most] -= cell_ns;
    return most;
}

void strip_add(struct strip_writer *writer, const struct rank_step *step, int64_t start_ns,
               int64_t end_ns, enum step_part part)
{
    size_t own = part < PARTS_OF_STEP ? part : PARTS_OF_STEP + (size_t)(part == PART_PAUSED);

    if (!writer->filled)
        writer->cell_end_ns = start_of_cell(step, 1);
    while (writer->filled < STRIP_CELLS && writer->cell_end_ns <= end_ns) {
        int64_t cell_start_ns = start_of_cell(step, writer->filled);
        size_t letter = own;

        if (start_ns > cell_start_ns) {
            writer->owed_ns[own] += writer->cell_end_ns - start_ns;
            letter = settle(writer, writer->cell_end_ns - cell_start_ns);
        }
        writer->strip.cells[writer->filled++] = STRIP_LETTERS[letter];
        start_ns = writer->cell_end_ns;
        writer->cell_end_ns = start_of_cell(step, writer->filled + 1);
    }
    writer->owed_ns[own] += end_ns - start_ns;
}

void strip_save(struct strip_writer *writer, struct step_model *model, size_t index)
{
    model->strips->count = MAX(model->strips->count, index + 1);
    *(struct strip *)paged_array_change(model->strips, index) = writer->strip;
    *writer = (struct strip_writer){0};
}
