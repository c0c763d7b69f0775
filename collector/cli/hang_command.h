/* `collector hang`, which alone of the questions needs no INPUT. */
#ifndef COLLECTOR_CLI_HANG_COMMAND_H
#define COLLECTOR_CLI_HANG_COMMAND_H

#include "collector/cli/subcommand.h"

extern const struct option_spec hang_options[];
extern const struct subcommand hang_subcommand;

#endif
