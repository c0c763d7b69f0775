#include "analysis/diagnose/text.h"

#include "analysis/render/columns.h"
#include "base/text.h"

/* The most rows of a table, and the most stragglers that get a sentence of their own. */
#define MAX_ROWS 32
#define MAX_EXPLAINED 5

#define PART_COLUMNS                                                                             \
    "time=duration_ns|compute=compute_ns|overlap=overlap_ns|exposed=exposed_ns|waiting=wait_ns|" \
    "idle=idle_ns"

/* Tells where a finding is in the timeline. The time has microseconds, so that it can be found
 * there. */
static void add_place(struct buffer *out, const struct json_value *row)
{
    int64_t start_ns = json_number_or(json_member(row, "start_ns"), -1),
            rank = json_number_or(json_member(row, "rank"), -1);

    if (start_ns < 0)
        return;
    buffer_printf(out, "   In the timeline: at %.6f s", (double)start_ns / 1e9);
    if (rank >= 0)
        buffer_printf(out, " on rank %lld", (long long)rank);
    buffer_add_string(out, ".\n");
}

void advise_add_text(const struct json_value *answer, struct buffer *out)
{
    int count = 0;

    columns_add_member(out, answer, "verdict");
    buffer_add_char(out, '\n');
    JSON_EACH (row, json_member(answer, "findings")) {
        int64_t saving_ns = json_number_or(json_member(row, "saving_ns"), -1);

        buffer_printf(out, "\n%d. ", ++count);
        columns_add_member(out, row, "title");
        if (saving_ns >= 0)
            buffer_printf(out, " (saves up to %s)", text_duration((double)saving_ns).text);
        buffer_add_string(out, "\n   ");
        columns_add_member(out, row, "evidence");
        buffer_add_string(out, "\n   ");
        columns_add_member(out, row, "remedy");
        buffer_add_char(out, '\n');
        add_place(out, row);
    }
}

void stragglers_add_text(const struct json_value *answer, struct buffer *out)
{
    const struct json_value *rows = json_member(answer, "stragglers");
    int64_t moving_ns = json_number_or(json_member(answer, "moving_cost_ns"), -1);
    int count = 0;

    buffer_add_string(out, out->size ? "\n" : "");
    JSON_EACH (row, rows) {
        bool waits = json_text_is(json_member(row, "cause"), "waiting");

        if (json_text_is(json_member(row, "pattern"), "moving"))
            continue;
        if (count++ == MAX_EXPLAINED)
            break;
        buffer_printf(out,
                      "Rank %lld is %s: ", (long long)json_number_or(json_member(row, "rank"), -1),
                      waits ? "late, but not at fault" : "a straggler");
        columns_add_member(out, row, "detail");
        buffer_add_string(out, ".\n");
    }
    if (moving_ns > 0)
        buffer_printf(out, "The straggler changes from step to step, which costs %s in total.\n",
                      text_duration((double)moving_ns).text);
    else if (!count)
        buffer_add_string(out, "No straggler was found.\n");
    columns_add_text(out, answer, "stragglers", "Stragglers, worst first",
                     "rank|group|last|of|cost=cost_ns|share=cost_share|pattern|cause|"
                     "root cause=first_cause_rank|worst at=start_ns",
                     MAX_ROWS);
    columns_add_text(out, answer, "stages",
                     "Pipeline stages (a rank is compared only with its own stage)",
                     "stage|ranks|work=work_ns|bubble=bubble_share|uneven", MAX_ROWS);
}

void steps_add_text(const struct json_value *answer, struct buffer *out)
{
    columns_add_text(
        out, answer, "steps", "Steps (mean over the ranks)",
        "step|start=start_ns|" PART_COLUMNS "|critical rank=critical_rank|"
        "energy (J)=energy_j|power (W)=power_w|warm-up=warm_up|outlier|trimmed|sampled",
        MAX_ROWS);
    columns_add_text(out, answer, "step_ranks", "Ranks (mean over the steps after warm-up)",
                     "rank|steps|" PART_COLUMNS "|critical=critical_share", MAX_ROWS);
    columns_add_text(out, answer, "critical_path", "The critical path through a typical step",
                     "step|rank|start=start_ns|time=duration_ns|what|size=bytes", MAX_ROWS);
}

void predict_add_text(const struct json_value *answer, struct buffer *out)
{
    columns_add_text(out, answer, "predictions", "Predicted step time",
                     "change|step=step_ns|saving=saving_ns|speed-up=speedup", MAX_ROWS);
    columns_add_text(out, answer, "fit", "Accuracy of the replay, for the unchanged job",
                     "measured=measured_ns|replayed=replayed_ns|error=error_share", 1);
    columns_add_text(out, answer, "peaks", "Achieved rates",
                     "compute of a rank=rank_flops_per_s|of peak=compute_share|"
                     "bandwidth=bytes_per_s|of baseline=bandwidth_share",
                     1);
}
