#include "analysis/pace/tables.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/answer.h"
#include "base/text.h"

/* A stage is uneven with this much more work than the mean. */
#define UNEVEN_RATIO 1.1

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
    answer_number(out, "duration_ns", duration_ns);
    for (int part = 0; part < PARTS_OF_STEP; part++)
        answer_number(out, keys[part], parts[part]);
}

static int64_t number_of(const struct model *model, size_t step)
{
    return model->step_source ? model->steps.items[step].number : UNKNOWN;
}

static void add_job_steps(const struct model *model, struct buffer *out)
{
    answer_table(out, "steps");
    for (size_t i = 0; i < model->steps.count; i++) {
        const struct job_step *step = &model->steps.items[i];

        answer_row(out);
        answer_number(out, "step", number_of(model, i));
        answer_number(out, "start_ns", step->start_ns);
        add_parts(out, step->parts);
        answer_number(out, "critical_rank", step->critical_rank);
        answer_flag(out, "warm_up", step->warm_up);
        answer_flag(out, "outlier", step->outlier);
        answer_real(out, "energy_j", step->energy_j);
        answer_real(out, "power_w",
                    step->duration_ns ? step->energy_j / (double)step->duration_ns * 1e9 : NAN);
    }
    answer_end_table(out);
}

static void add_ranks(const struct model *model, struct buffer *out)
{
    answer_table(out, "step_ranks");
    for (size_t i = 0; i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];
        int64_t steps = 0;

        for (size_t step = 0; step < rank->steps.count; step++)
            steps += model_is_steady(model, &rank->steps.items[step]);
        if (!steps)
            continue;
        answer_row(out);
        answer_number(out, "rank", (int64_t)i);
        answer_number(out, "steps", steps);
        add_parts(out, rank->parts);
        answer_real(out, "critical_share",
                    model->joints.count
                        ? fmin(share_of(rank->parts[PART_CRITICAL], model->step_ns), 1)
                        : NAN);
    }
    answer_end_table(out);
}

static void add_rank_steps(const struct model *model, struct buffer *out)
{
    answer_table(out, "rank_steps");
    for (size_t i = 0; i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];

        for (const struct rank_step *step = rank->steps.items; step < ARRAY_END(rank->steps);
             step++) {
            answer_row(out);
            answer_number(out, "step", number_of(model, step->step));
            answer_number(out, "rank", (int64_t)i);
            answer_number(out, "start_ns", step->start_ns);
            add_parts(out, step->parts);
            answer_number(out, "critical_ns",
                          model->joints.count ? step->parts[PART_CRITICAL] : UNKNOWN);
        }
    }
    answer_end_table(out);
}

static void add_path(const struct model *model, struct buffer *out)
{
    answer_table(out, "critical_path");
    for (size_t i = model->path.count; i--;) {
        const struct stretch *stretch = &model->path.items[i];

        answer_row(out);
        answer_number(out, "step", number_of(model, model->typical_step));
        answer_number(out, "rank", stretch->rank);
        answer_number(out, "start_ns", stretch->start_ns);
        answer_number(out, "duration_ns", stretch->end_ns - stretch->start_ns);
        answer_text(out, "what", stretch->joint ? op_name(stretch->joint->op) : "work");
        answer_number(out, "bytes", stretch->joint ? stretch->joint->bytes : UNKNOWN);
    }
    answer_end_table(out);
}

void tables_add_steps(const struct model *model, bool brief)
{
    struct buffer *out = &model->report->answer;

    answer_text(out, "step_source", model->step_source ? model->step_source : "");
    add_job_steps(model, out);
    add_ranks(model, out);
    if (!brief) {
        add_rank_steps(model, out);
        add_path(model, out);
    }
}

static bool add_stages(const struct model *model, const struct replay *replay, struct buffer *out)
{
    int *members = calloc(model->rank_count + 1, sizeof(*members));
    struct buffer ranks = {0};

    if (!members)
        return false;
    answer_table(out, "stages");
    for (int stage = 0; stage < model->stage_count && model->stage_count > 1; stage++) {
        double bubble = 0;
        size_t count = 0;

        for (size_t i = 0; i < model->rank_count; i++) {
            if (model->ranks[i].active && model->ranks[i].stage == stage) {
                members[count++] = (int)i;
                bubble += share_of(model->ranks[i].parts[PART_WAIT], model->ranks[i].duration_ns);
            }
        }
        ranks.size = 0;
        text_add_ranges(&ranks, members, count);
        answer_row(out);
        answer_number(out, "stage", stage);
        answer_text(out, "ranks", buffer_string(&ranks));
        answer_number(out, "work_ns", replay_stage_work(replay, stage));
        answer_real(out, "bubble_share", count ? bubble / (double)count : NAN);
        answer_flag(out, "uneven",
                    share_of(replay_stage_work(replay, stage), replay_stage_work(replay, -1)) >
                        UNEVEN_RATIO);
    }
    answer_end_table(out);
    buffer_free(&ranks);
    free(members);
    return true;
}

bool tables_add_stragglers(const struct model *model, const struct replay *replay,
                           const struct stragglers *stragglers)
{
    struct buffer *out = &model->report->answer;

    answer_table(out, "stragglers");
    for (const struct straggler *row = stragglers->list.items; row < ARRAY_END(stragglers->list);
         row++) {
        answer_row(out);
        answer_number(out, "rank", row->rank);
        answer_text(out, "group", row->in_group ? report_group_name(row->group).text : "");
        answer_number(out, "last", row->in_group ? row->last : UNKNOWN);
        answer_number(out, "of", row->in_group ? row->of : UNKNOWN);
        answer_number(out, "cost_ns", row->cost_ns);
        answer_real(out, "cost_share", share_of(row->cost_ns, row->span_ns));
        answer_text(out, "pattern", row->moving ? "moving" : "constant");
        answer_text(out, "cause", cause_name(row->cause));
        answer_text(out, "detail", trace_name(&model->report->trace, row->detail));
        answer_number(out, "first_cause_rank", row->first_cause);
        answer_number(out, "start_ns", row->start_ns);
    }
    answer_end_table(out);
    answer_number(out, "moving_cost_ns", stragglers->moving.cost_ns);
    return add_stages(model, replay, out);
}
