#include "analysis/diagnose/tables.h"

#include <math.h>

#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "base/text.h"

/* A stage is marked uneven if its work is over this multiple of the mean stage's. */
#define UNEVEN_RATIO 1.1

#define X(id, name) name,
static const char *const cause_names[] = {CAUSE_TABLE(X)};
static const char *const pattern_names[] = {PATTERN_TABLE(X)};
#undef X

static double share_of(int64_t part, int64_t whole)
{
    return whole > 0 ? (double)part / (double)whole : NAN;
}

static void add_parts(struct buffer *out, const int64_t *parts)
{
    static const char *const keys[] = {"compute_ns", "overlap_ns", "exposed_ns", "wait_ns",
                                       "idle_ns"};
    int64_t duration_ns = 0;

    for (int part = 0; part < PARTS_OF_STEP; part++)
        duration_ns += parts[part];
    json_writer_number(out, "duration_ns", duration_ns);
    for (int part = 0; part < PARTS_OF_STEP; part++)
        json_writer_number(out, keys[part], parts[part]);
}

/* Returns a step's number, or UNKNOWN if the whole trace stands for one step. */
static int64_t number_of(const struct step_model *model, size_t step)
{
    return model->step_source ? model_step(model, step).number : UNKNOWN;
}

static void add_job_steps(const struct step_model *model)
{
    struct long_table table = long_table_begin(model->report, &model->report->result, "steps");

    for (size_t i = 0; i < model->steps->count; i++) {
        struct job_step step = model_step(model, i);
        struct buffer *out = long_table_row(&table);

        json_writer_number(out, "step", number_of(model, i));
        json_writer_number(out, "start_ns", step.start_ns);
        add_parts(out, step.parts);
        json_writer_number(out, "critical_rank", step.critical_rank);
        json_writer_flag(out, "warm_up", step.warm_up);
        json_writer_flag(out, "outlier", step.outlier);
        json_writer_flag(out, "trimmed", step.trimmed);
        json_writer_flag(out, "sampled", step.sampled);
        json_writer_real(out, "energy_j", step.energy_j);
        json_writer_real(out, "power_w",
                         step.duration_ns ? step.energy_j / (double)step.duration_ns * 1e9 : NAN);
    }
    long_table_end(&table);
}

static void add_ranks(const struct step_model *model, struct buffer *out)
{
    json_writer_table(out, "step_ranks");
    for (size_t i = 0; i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];
        int64_t steps = (int64_t)rank->steady_steps;

        if (!steps)
            continue;
        json_writer_row(out);
        json_writer_number(out, "rank", (int64_t)i);
        json_writer_number(out, "steps", steps);
        add_parts(out, rank->parts);
        double share = fmin(share_of(rank->parts[PART_CRITICAL], model->step_ns), 1);

        json_writer_real(out, "critical_share", model->transfers->count ? share : NAN);
    }
    json_writer_end_table(out);
}

static void add_rank_steps(const struct step_model *model)
{
    struct long_table table = long_table_begin(model->report, &model->report->result, "rank_steps");

    for (size_t i = 0; i < model->rank_count; i++) {
        for (size_t at = 0; at < model->ranks[i].steps.count; at++) {
            struct rank_step step = model_rank_step(model, &model->ranks[i], at);
            struct buffer *out = long_table_row(&table);

            json_writer_number(out, "step", model->step_source ? step.number : UNKNOWN);
            json_writer_number(out, "rank", (int64_t)i);
            json_writer_number(out, "start_ns", step.start_ns);
            add_parts(out, step.parts);
            bool has_path = model->transfers->count && !step.parts[PART_SUMMARISED];

            json_writer_number(out, "critical_ns", has_path ? step.parts[PART_CRITICAL] : UNKNOWN);
            json_writer_number(out, "microbatches", step.batch.microbatches);
            json_writer_number(out, "samples", step.batch.samples);
            json_writer_number(out, "tokens", step.batch.tokens);
        }
    }
    long_table_end(&table);
}

static void add_path(const struct step_model *model)
{
    struct long_table table =
        long_table_begin(model->report, &model->report->result, "critical_path");

    for (size_t i = model->path->count; i--;) {
        const struct path_segment *segment = paged_array_get(model->path, i);
        struct buffer *out = long_table_row(&table);

        json_writer_number(out, "step", number_of(model, model->typical_step));
        json_writer_number(out, "rank", segment->rank);
        json_writer_number(out, "start_ns", segment->start_ns);
        json_writer_number(out, "duration_ns", segment->end_ns - segment->start_ns);
        json_writer_text(out, "what", segment->op == OP_NONE ? "work" : op_name(segment->op));
        json_writer_number(out, "bytes", segment->bytes);
    }
    long_table_end(&table);
}

void diagnose_add_step_tables(const struct step_model *model, bool brief)
{
    struct buffer *out = &model->report->result;

    json_writer_text(out, "step_source", model->step_source ? model->step_source : "");
    add_job_steps(model);
    add_ranks(model, out);
    if (!brief) {
        add_rank_steps(model);
        add_path(model);
    }
}

static void add_stages(const struct step_model *model, struct buffer *out)
{
    struct buffer ranks = {0};

    json_writer_table(out, "stages");
    for (int number = 0; number < model->stage_count && model->stage_count > 1; number++) {
        const struct pipeline_stage *stage = &model->stages[number];
        size_t count = stage->ranks.count;
        double bubble = 0;

        for (size_t i = 0; i < count; i++) {
            const struct rank_model *rank = &model->ranks[stage->ranks.items[i]];

            bubble += share_of(rank->parts[PART_WAIT], rank->duration_ns);
        }
        ranks.size = 0;
        text_add_ranges(&ranks, stage->ranks.items, count);
        json_writer_row(out);
        json_writer_number(out, "stage", number);
        json_writer_text(out, "ranks", buffer_string(&ranks));
        json_writer_number(out, "work_ns", stage->work_ns);
        json_writer_real(out, "bubble_share", count ? bubble / (double)count : NAN);
        json_writer_flag(out, "uneven",
                         share_of(stage->work_ns, model->stage_work_ns) > UNEVEN_RATIO);
    }
    json_writer_end_table(out);
    buffer_free(&ranks);
}

static const char *pattern_of(const struct fault *fault)
{
    if (fault && fault_moves(fault))
        return "moving";
    return pattern_names[fault ? fault->timing.pattern : PATTERN_CONSTANT];
}

void diagnose_add_straggler_tables(const struct step_model *model,
                                   const struct stragglers *stragglers)
{
    struct buffer *out = &model->report->result;

    json_writer_table(out, "stragglers");
    for (const struct straggler *row = stragglers->list.items; row < ARRAY_END(stragglers->list);
         row++) {
        json_writer_row(out);
        json_writer_number(out, "rank", row->rank);
        json_writer_text(out, "group", row->in_group ? report_group_name(row->group).text : "");
        json_writer_number(out, "last", row->in_group ? row->last : UNKNOWN);
        json_writer_number(out, "of", row->in_group ? row->of : UNKNOWN);
        json_writer_number(out, "cost_ns", row->cost_ns);
        json_writer_real(out, "cost_share", share_of(row->cost_ns, row->span_ns));
        json_writer_text(out, "pattern", pattern_of(row->fault));
        json_writer_text(out, "cause", cause_names[row->cause]);
        json_writer_text(out, "detail", trace_name(&model->report->trace, row->detail));
        json_writer_number(out, "first_cause_rank", row->root_cause);
        json_writer_number(out, "start_ns", row->start_ns);
    }
    json_writer_end_table(out);
    json_writer_number(out, "moving_cost_ns", stragglers->moving_ns);
    add_stages(model, out);
}
