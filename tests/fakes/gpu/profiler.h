/* A profiler inside the job, which makes the calls into CUPTI that Kineto makes. */
#ifndef TESTS_FAKES_GPU_PROFILER_H
#define TESTS_FAKES_GPU_PROFILER_H

/* subscribe  as PyTorch 2.11's does once, and 2.16's never. If that fails, it records no GPU work.
 * by_dlsym   from now on, takes CUPTI's functions from the library's handle
 * own_clock  from now on, registers a clock that runs three times as fast as the probe's
 * prepare    registers its buffers and clock
 * enable     enables its kinds of record
 * stop       disables them, and prints the kernels that it got, then "foreign" for each record of
 *            another kind than its own and "mistimed" for each on another clock
 * watch      asks for the callbacks of all the runtime's calls
 * teardown   as with TEARDOWN_CUPTI=1, and prints how many callbacks it got */
void profiler_do(const char *verb);

#endif
