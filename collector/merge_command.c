#include "collector/subcommand.h"
#include "store/naming.h"

static const struct option_spec merge_options[] = {TIMELINE_OPTION, {0}};
static const struct command merge_command = {.run = command_merge};

static const struct subcommand merge_subcommand =
    SUBCOMMAND("merge", merge_command,
               "Writes one timeline of a recorded job, with its clocks aligned", merge_options);

const struct subcommand *const timeline_subcommands[] = {
    &merge_subcommand,
    NULL,
};
