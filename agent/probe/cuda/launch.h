/* Tells which kernel a thread has just launched, for libraries that do not say so themselves. */
#ifndef AGENT_PROBE_CUDA_LAUNCH_H
#define AGENT_PROBE_CUDA_LAUNCH_H

#include <stdint.h>

#if HAVE_CUPTI

/* From now on, follows cuLaunchKernel and cuLaunchKernelEx, at the cost of a callback in each. Any
 * thread may call it, any number of times, also before CUDA has started. Keeps errno. */
void cuda_launch_watch(void);

/* The correlation id of the calling thread's last such launch, which is then forgotten; or 0. It is
 * widened like those of the kernels. */
int64_t cuda_launch_take(void);

/* The rest is for the owner of CUPTI's subscription. */
void cuda_launch_start(void);
void cuda_launch_remember(uint32_t correlation);

#else

static inline void cuda_launch_watch(void)
{
}

static inline int64_t cuda_launch_take(void)
{
    return 0;
}

#endif
#endif
