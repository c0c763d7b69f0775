/* Finds the kernel that the calling thread has just launched. NCCL does not report its kernels'
 * correlation ids, so this is how its operations are matched to them. */
#ifndef AGENT_PROBE_CUDA_LAUNCH_H
#define AGENT_PROBE_CUDA_LAUNCH_H

#include <stdint.h>

#if HAVE_CUPTI

/* Starts following cuLaunchKernel and cuLaunchKernelEx, which adds a callback to each call. Any
 * thread may call it, any number of times, even before CUDA has started. Keeps errno. */
void cuda_launch_watch(void);

/* Returns the 64-bit correlation id of the calling thread's last such launch, and forgets it. 0 if
 * there is none. */
int64_t cuda_launch_take(void);

/* For session.c: CUPTI is ready, and a launch callback has fired. */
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
