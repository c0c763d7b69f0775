/* NVTX ranges, or nothing in a build without NVTX's headers. */
#ifndef EXAMPLES_TRAIN_RANGES_H
#define EXAMPLES_TRAIN_RANGES_H

#if HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#define range_push(name) nvtxRangePushA(name)
#define range_pop() nvtxRangePop()
#else
#define range_push(name) ((void)(name))
#define range_pop() ((void)0)
#endif

#endif
