#include "collector/settings.h"

const struct option_spec top_options[] = {FORMAT_OPTION(""), {0}};

const struct option_spec memory_options[] = {{0}};
