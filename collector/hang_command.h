/* `collector hang`, which alone of the questions needs no INPUT. */
#ifndef COLLECTOR_HANG_COMMAND_H
#define COLLECTOR_HANG_COMMAND_H

#include "collector/subcommand.h"

extern const struct option_spec hang_options[];
extern const struct subcommand hang_subcommand;

#endif
