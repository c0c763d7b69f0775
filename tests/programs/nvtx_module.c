/* A second module built with NVTX, which has function tables of its own. */
#include <nvtx3/nvToolsExt.h>

void module_range(void)
{
    nvtxRangePushA("in the module");
    nvtxRangePop();
}
