/* The subcommands that only run analyses and print the result. `top` has its own file. */
#include "analysis/bandwidth/network_devices.h"
#include "analysis/diagnose/text.h"
#include "analysis/render/json.h"
#include "analysis/replay/replay.h"
#include "analysis/utilization/waterfall.h"
#include "collector/cli/run_analysis.h"

#define DIAGNOSE_AT(member) SETTING_AT(request.options.diagnose.member)

static const struct option_spec format_options[] = {FORMAT_OPTION(""), {0}};
static const struct option_spec report_options[] = {FORMAT_OPTION("|html"), {0}};

static const struct option_spec step_options[] = {
    {"step", 0, OPTION_TEXT, DIAGNOSE_AT(step), "NAME",
     "name of the range that marks a step, if none is detected"},
    {0},
};

static const struct option_spec hang_options[] = {
    {"hang-after", 0, OPTION_DURATION, SETTING_AT(request.options.hang.after_ns), "TIME",
     "count a call as hung after this long without progress (5s)"},
    {0},
};

static const struct option_spec baseline_options[] = {
    {"baseline", 0, OPTION_TEXT, SETTING_AT(request.analysis.baseline), "FILE|RATE",
     "compare with an nccl-tests log, or a rate such as 400Gb/s"},
    {0},
};

static const struct option_spec predict_options[] = {
    {"mend", 0, OPTION_TEXT, DIAGNOSE_AT(mend), "WHAT",
     "what to fix: stragglers, links, all, or ranks such as 3,5"},
    {"link-speed", 0, OPTION_FACTOR, DIAGNOSE_AT(link_speed), "FACTOR",
     "assume that links are this many times as fast"},
    {"link", 0, OPTION_TEXT, DIAGNOSE_AT(link), "HOST[,HOST]",
     "change only the links of one host, or between two"},
    {"gpu-speed", 0, OPTION_FACTOR, DIAGNOSE_AT(gpu_speed), "FACTOR",
     "assume that compute is this many times as fast"},
    {"scale-to", 0, OPTION_NUMBER, DIAGNOSE_AT(scale_to), "N",
     "assume N ranks, each with the same work as now"},
    {"exchange", 0, OPTION_CHOICE, DIAGNOSE_AT(exchange), EXCHANGE_NAMES,
     "the algorithm that collectives would use (ring)"},
    {"peak-tflops", 0, OPTION_FACTOR, DIAGNOSE_AT(peak_tflops), "N",
     "peak TFLOP/s of one GPU (that of its model)"},
    {0},
};

static const struct option_spec memory_options[] = {
    {"limit", 0, OPTION_NUMBER, SETTING_AT(request.options.memory.limit), "N",
     "how many holders of each device's peak memory to list (10)"},
    {0},
};

static const struct analysis_command report_command = {.analyses = registry_analyses,
                                                       .table = "ranks",
                                                       .parts = PART_DESCRIPTION | PART_TRAFFIC |
                                                                PART_FAILURE,
                                                       .brief = true,
                                                       .add_verdict = registry_add_verdict};
ANALYSIS_SUBCOMMAND(report, "Gives the verdict, and the main tables of the other analyses",
                    report_options, step_options, hang_options);

static const struct analysis_entry advise_analyses[] = {
    {&hang_summary_analysis, OPTIONS_OF(hang), NULL},
    {&network_devices_analysis, 0, NULL},
    {&advise_analysis, OPTIONS_OF(diagnose), waterfall_add_text},
    {&groups_analysis, 0, NULL},
    {0},
};
static const struct analysis_command advise_command = {.analyses = advise_analyses,
                                                       .table = "findings",
                                                       .parts = PART_FAILURE,
                                                       .add_verdict = advise_add_text};
ANALYSIS_SUBCOMMAND(advise, "Lists what slows the job, by the time each fix would save",
                    step_options, hang_options, format_options);

static const struct analysis_command stragglers_command = {
    ONE_ANALYSIS(stragglers_analysis, diagnose, stragglers_add_text), .table = "stragglers"};
ANALYSIS_SUBCOMMAND(stragglers, "Shows which ranks the others wait for, and why", step_options,
                    format_options);

static const struct analysis_command steps_command = {
    ONE_ANALYSIS(steps_analysis, diagnose, steps_add_text), .table = "rank_steps"};
ANALYSIS_SUBCOMMAND(steps, "Splits each step into compute, communication, waiting and idle time",
                    step_options, format_options);

static const struct analysis_command predict_command = {
    ONE_ANALYSIS(predict_analysis, diagnose, predict_add_text), .table = "predictions",
    .brief = true};
ANALYSIS_SUBCOMMAND(predict, "Predicts the step time after a fix, an upgrade or scaling",
                    predict_options, baseline_options, step_options, format_options);

static const struct analysis_command bandwidth_command = {
    ONE_ANALYSIS(bandwidth_analysis, bandwidth, bandwidth_add_text), .table = "links",
    .parts = PART_TRAFFIC};
ANALYSIS_SUBCOMMAND(bandwidth,
                    "Shows the bandwidth of each link and collective, and which links are slow",
                    baseline_options, format_options);

static const struct analysis_command memory_command = {
    ONE_ANALYSIS(memory_analysis, memory, memory_add_text), .table = "memory"};
ANALYSIS_SUBCOMMAND(memory, "Shows each device's peak memory use, and what held it", memory_options,
                    format_options);

static const struct analysis_command hang_command = {ONE_ANALYSIS(hang_analysis, hang, NULL),
                                                     .table = "hangs", .add_verdict = hang_add_text,
                                                     .parts = PART_FAILURE, .flushes_gpus = true};
ANALYSIS_SUBCOMMAND(hang, "Shows which operation is stuck, who waits in it, and who never arrived",
                    hang_options, format_options);
