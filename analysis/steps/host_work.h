/* Tells from its name what a range, an operator, a CUDA call or a Python function does. Pure. */
#ifndef ANALYSIS_STEPS_HOST_WORK_H
#define ANALYSIS_STEPS_HOST_WORK_H

enum host_work {
    HOST_OTHER = 1,
    HOST_PROFILER, /* the profiler starts, stops or empties its buffers */
    HOST_SYNC,     /* it waits for the GPU */
    HOST_COPY,     /* a CUDA call that copies, and may first wait for the GPU */
    HOST_ALLOCATION,
    HOST_GARBAGE,    /* Python collects its garbage */
    HOST_CHECKPOINT, /* a checkpoint is saved */
    HOST_COMPILER,
    HOST_LOGGING,
    HOST_MODEL, /* the job's real work, such as a forward pass */
};

enum host_work host_work_of(const char *name);

#endif
