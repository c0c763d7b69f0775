/* collector view: shows any input in Perfetto. */
#ifndef COLLECTOR_CLI_VIEW_COMMAND_H
#define COLLECTOR_CLI_VIEW_COMMAND_H

#include "collector/cli/subcommand.h"

extern const struct subcommand view_subcommand;

#endif
