#include "collector/settings.h"

const struct option_spec bandwidth_options[] = {{0}};
