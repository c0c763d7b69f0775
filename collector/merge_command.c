#include "collector/view.h"
#include "store/naming.h"

#define EXPORT_AT(member) AT(request.analysis.exports.member)

const struct option_spec export_options[] = {
    {"logdir", 0, OPTION_TEXT, EXPORT_AT(logdir), "DIR",
     "write .xplane.pb files, for XProf and TensorBoard"},
    {"xplane-size", 0, OPTION_SIZE, EXPORT_AT(xplane_bytes), "SIZE",
     "there, a rank goes on in another file past this (1G)"},
    {"split-ranks", 0, OPTION_FLAG, EXPORT_AT(split_ranks), NULL,
     "write a file for each rank, in NAME.ranks or the folder of --out"},
    {0},
};

const struct option_spec writing_options[] = {
    {"max-size", 0, OPTION_SIZE, EXPORT_AT(max_bytes), "SIZE",
     "fold short events until the timeline's file is no larger, such as 500M"},
    {"threads", 0, OPTION_NUMBER, EXPORT_AT(threads), "N",
     "to share the work (one for each core, up to 16)"},
    {0},
};

static const struct option_spec merge_options[] = {TIMELINE_OPTION, {0}};
static const struct command merge_command = {.run = command_merge};

static const struct subcommand merge_subcommand = SUBCOMMAND(
    "merge", merge_command, "Writes one timeline of a recorded job, with its clocks aligned",
    merge_options, writing_options, export_options);

const struct subcommand *const timeline_subcommands[] = {
    &merge_subcommand,
    &view_subcommand,
    NULL,
};
