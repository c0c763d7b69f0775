/* advise, stragglers, steps and predict. */
#include "analysis/diagnose/replay.h"
#include "analysis/diagnose/text.h"
#include "collector/cli/settings.h"

#define PACE_AT(member) AT(request.diagnose.member)

const struct option_spec step_options[] = {
    {"step", 0, OPTION_TEXT, PACE_AT(step), "NAME", "the range that is a step, if none is found"},
    {0},
};

const struct option_spec predict_options[] = {
    {"mend", 0, OPTION_TEXT, PACE_AT(mend), "WHAT", "stragglers, links, all, or ranks such as 3,5"},
    {"link-speed", 0, OPTION_FACTOR, PACE_AT(link_speed), "FACTOR",
     "links are this many times as fast"},
    {"link", 0, OPTION_TEXT, PACE_AT(link), "HOST[,HOST]",
     "only those of one host, or between two"},
    {"gpu-speed", 0, OPTION_FACTOR, PACE_AT(gpu_speed), "FACTOR",
     "compute is this many times as fast"},
    {"scale-to", 0, OPTION_NUMBER, PACE_AT(scale_to), "N",
     "so many ranks, each with the same work"},
    {"exchange", 0, OPTION_CHOICE, PACE_AT(exchange), EXCHANGE_NAMES,
     "how collectives then move data (ring)"},
    {"peak-tflops", 0, OPTION_FACTOR, PACE_AT(peak_tflops), "N", "what one GPU can do"},
    BASELINE_OPTION(diagnose),
    {0},
};

const struct command advise_command = {command_answer,
                                       {WITH(advise_analysis, diagnose)},
                                       .table = "findings",
                                       .add_text = pace_add_advice};
const struct command stragglers_command = {command_answer,
                                           {WITH(stragglers_analysis, diagnose)},
                                           .table = "stragglers",
                                           .add_text = pace_add_stragglers};
const struct command steps_command = {command_answer,
                                      {WITH(steps_analysis, diagnose)},
                                      .table = "rank_steps",
                                      .add_text = pace_add_steps};
const struct command predict_command = {
    command_answer,
    {WITH(flops_analysis, top), WITH(predict_analysis, diagnose)},
    .brief = true,
    .table = "predictions",
    .add_text = pace_add_predictions};
