#include "collector/settings.h"

const struct option_spec bandwidth_options[] = {
    {"baseline", 0, OPTION_TEXT, AT(request.analysis.traffic.baseline), "FILE|RATE",
     "compare with an nccl-tests log, or a rate such as 400Gb/s"},
    {0},
};
