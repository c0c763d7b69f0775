#include "analysis/diagnose/findings/moments.h"

#include "analysis/report/json_writer.h"
#include "analysis/steps/strips.h"

#define MAX_FINDINGS 12
#define MAX_RANKS 8

/* A step beside the finding's would crowd it out if it were over this many times as long. */
#define MAX_NEIGHBOUR_RATIO 3

struct chosen_ranks {
    int ranks[MAX_RANKS];
    size_t count;
};

static void choose(struct chosen_ranks *chosen, const struct step_model *model, int64_t rank)
{
    if (chosen->count == MAX_RANKS || rank < 0 || (size_t)rank >= model->rank_count ||
        !model->ranks[rank].steps.count)
        return;
    for (size_t i = 0; i < chosen->count; i++) {
        if (chosen->ranks[i] == rank)
            return;
    }
    chosen->ranks[chosen->count++] = (int)rank;
}

static int64_t first_rank_on(const struct step_model *model, struct buffer *host)
{
    for (size_t i = 0; host->size && i < model->rank_count; i++) {
        const char *name = trace_host_of(&model->report->trace, i);

        if (name && !strcmp(name, buffer_string(host)))
            return (int64_t)i;
    }
    return UNKNOWN;
}

/* Chooses the finding's rank and its neighbours, and spreads the rest over the job. */
static struct chosen_ranks choose_ranks(const struct step_model *model,
                                        struct perf_finding *finding)
{
    int64_t own = finding->rank == UNKNOWN ? first_rank_on(model, &finding->host) : finding->rank;
    struct chosen_ranks chosen = {0};

    for (int64_t offset = -1; own != UNKNOWN && offset <= 1; offset++)
        choose(&chosen, model, own + offset);
    for (size_t i = 0, room = MAX_RANKS - chosen.count; i < room; i++)
        choose(&chosen, model, (int64_t)(i * model->rank_count / room));
    for (size_t i = 0; i < model->rank_count && chosen.count < MAX_RANKS; i++)
        choose(&chosen, model, (int64_t)i);
    return chosen;
}

/* Returns the index of the last step that had begun by then, or of the first. */
static size_t step_at(const struct step_model *model, int64_t time_ns)
{
    size_t step = 0;

    while (step + 1 < model->steps->count && model_step(model, step + 1).start_ns <= time_ns)
        step++;
    return step;
}

static bool fits_beside(const struct step_model *model, size_t other, size_t step)
{
    return other < model->steps->count && !model_step(model, other).trimmed &&
           !model_step(model, other).sampled &&
           model_step(model, other).duration_ns / MAX_NEIGHBOUR_RATIO <=
               model_step(model, step).duration_ns;
}

static void add_row(const struct step_model *model, size_t finding, int rank, size_t step)
{
    struct buffer *out = &model->report->result;
    char cells[STRIP_CELLS + 1] = "";
    struct rank_step own;
    size_t passed = 0;

    if (!steps_find_own(model, &model->ranks[rank], step, &passed, &own) || own.parts[PART_TRIMMED])
        return;
    memcpy(cells, paged_array_get(model->strips, model->ranks[rank].steps.first + passed - 1),
           STRIP_CELLS);
    json_writer_row(out);
    json_writer_number(out, "finding", (int64_t)finding);
    json_writer_number(out, "rank", rank);
    json_writer_number(out, "step", model->step_source ? own.number : UNKNOWN);
    json_writer_number(out, "start_ns", own.start_ns);
    json_writer_number(out, "duration_ns", own.end_ns - own.start_ns);
    json_writer_text(out, "activity", cells);
}

static void add_moment(const struct step_model *model, struct perf_finding *finding, size_t index)
{
    struct chosen_ranks chosen = choose_ranks(model, finding);
    size_t step = step_at(model, finding->start_ns), first = step, last = step;

    if (step && fits_beside(model, step - 1, step))
        first--;
    if (fits_beside(model, step + 1, step))
        last++;
    for (size_t i = 0; i < chosen.count; i++) {
        for (size_t at = first; at <= last; at++)
            add_row(model, index, chosen.ranks[i], at);
    }
}

void moments_add_to_report(const struct adviser *adviser)
{
    const struct step_model *model = adviser->model;

    if (!model->strips)
        return;
    json_writer_table(&model->report->result, "moments");
    for (size_t i = 0; i < MIN(adviser->findings.count, MAX_FINDINGS) && model->steps->count; i++) {
        if (adviser->findings.items[i].start_ns != UNKNOWN)
            add_moment(model, &adviser->findings.items[i], i);
    }
    json_writer_end_table(&model->report->result);
}
