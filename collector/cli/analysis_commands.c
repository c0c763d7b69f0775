/* The commands that answer a question about their inputs. */
#include "analysis/diagnose/text.h"
#include "analysis/hang/hang.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "collector/cli/hang_command.h"

static const struct option_spec bandwidth_options[] = {BASELINE_OPTION(bandwidth), {0}};
const struct option_spec format_options[] = {FORMAT_OPTION(""), {0}};
static const struct option_spec report_options[] = {FORMAT_OPTION("|html"), {0}};

const struct option_spec answer_options[] = {
    {"table", 0, OPTION_TEXT, AT(request.table), "KEY", "which table of the JSON to give as CSV"},
    {"out", 'o', OPTION_TEXT, AT(request.out), "FILE",
     "write it here instead of to standard output"},
    {0},
};

static void add_bandwidth(const struct report *report, const struct json_value *answer,
                          struct buffer *out)
{
    render_text_bandwidth(report, out);
    bandwidth_add_text(answer, out);
}

static void add_report(const struct report *report, const struct json_value *answer,
                       struct buffer *out)
{
    hang_add_brief_text(answer, out);
    pace_add_advice(answer, out);
    buffer_add_char(out, '\n');
    render_text_report(report, out);
    pace_add_stragglers(answer, out);
    pace_add_steps(answer, out);
    top_add_brief_text(answer, out);
    memory_add_text(answer, out);
}

static const struct command bandwidth_command = {command_answer,
                                                 {WITH(bandwidth_analysis, bandwidth)},
                                                 PART_TRAFFIC,
                                                 .table = "links",
                                                 .add_text_with_report = add_bandwidth};
static const struct command memory_command = {command_answer,
                                              {WITH(memory_analysis, memory)},
                                              .table = "memory",
                                              .add_text = memory_add_text};
static const struct command report_command = {
    command_answer,
    {WITH(diagnose_analysis, diagnose), WITH(bandwidth_analysis, bandwidth),
     WITH(top_analysis, top), WITH(memory_analysis, memory), WITH(hang_analysis, hang)},
    PART_DESCRIPTION | PART_TRAFFIC | PART_FAILURE,
    .brief = true,
    .table = "ranks",
    .add_text_with_report = add_report};

static const struct subcommand report_subcommand = SUBCOMMAND(
    "report", report_command, "Gives the verdict, and the main tables of all other commands",
    report_options, step_options, hang_options, answer_options);

static const struct subcommand advise_subcommand = SUBCOMMAND(
    "advise", advise_command, "Ranks what slows the job by the time that mending it would save",
    step_options, format_options, answer_options);

static const struct subcommand stragglers_subcommand =
    SUBCOMMAND("stragglers", stragglers_command, "Shows which ranks hold the others up, and why",
               step_options, format_options, answer_options);

static const struct subcommand steps_subcommand = SUBCOMMAND(
    "steps", steps_command, "Splits each step into compute, communication, waiting and idle time",
    step_options, format_options, answer_options);

static const struct subcommand predict_subcommand =
    SUBCOMMAND("predict", predict_command, "Gives the time of a step after a change",
               predict_options, step_options, format_options, answer_options);

static const struct subcommand bandwidth_subcommand =
    SUBCOMMAND("bandwidth", bandwidth_command,
               "Shows the rate of each link and collective, and which links are slow",
               bandwidth_options, format_options, answer_options);

static const struct subcommand top_subcommand =
    SUBCOMMAND("top", top_command,
               "Shows where the time goes, by kernel, operation, scope, source line or device",
               top_options, answer_options);

static const struct subcommand memory_subcommand =
    SUBCOMMAND("memory", memory_command, "Shows each device's peak of memory, and what held it",
               memory_options, format_options, answer_options);

const struct subcommand *const answer_subcommands[] = {
    &report_subcommand,     &advise_subcommand,
    &stragglers_subcommand, &steps_subcommand,
    &predict_subcommand,    &bandwidth_subcommand,
    &top_subcommand,        &memory_subcommand,
    &hang_subcommand,       NULL,
};
