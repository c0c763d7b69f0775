/* collector view: shows any input in Perfetto. */
#ifndef COLLECTOR_VIEW_H
#define COLLECTOR_VIEW_H

#include "collector/subcommand.h"

extern const struct subcommand view_subcommand;

#endif
