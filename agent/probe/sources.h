/* The sources of events that `gpuagent --trace` can choose, and how each one's library is made to
 * load the probe. gpuagent sets the job's environment from this table, the doctor looks for other
 * tools in the same variables, and a process that enters a sandbox clears them.
 *
 * A source has no start, flush or exit function here, because the probe never calls a source. Its
 * library does, through a symbol that the source exports, such as InitializeInjection() or
 * MPI_Init(). The source then asks recorder_wants() and writes events with recorder.h, which
 * handles fork, exit, capture windows and sandboxes for all sources alike. The API (api/) has no
 * row: it is always on, and the program loads the probe itself. */
#ifndef AGENT_PROBE_SOURCES_H
#define AGENT_PROBE_SOURCES_H

#include <stdbool.h>
#include <stddef.h>

/* X(name in --trace, variable, is_built, needs_preload). No name may be part of another. NCCL's
 * variable is not listed, because a plugin that the user has named there is kept. */
#define PROBE_SOURCE_TABLE(X)                            \
    X("cuda", "CUDA_INJECTION64_PATH", HAVE_CUPTI, true) \
    X("nvtx", "NVTX_INJECTION64_PATH", HAVE_NVTX, false) \
    X("nccl", NULL, true, false)                         \
    X("mpi", NULL, HAVE_MPI, true)

/* All names as one string literal, each followed by a comma. */
#define PROBE_SOURCE_NAMES PROBE_SOURCE_TABLE(PROBE_SOURCE_NAME)
#define PROBE_SOURCE_NAME(name, ...) name ","
#define PROBE_SOURCE_ROW(...) {__VA_ARGS__},

static const struct probe_source {
    const char *name;
    const char *variable; /* gets the probe's path, so that the library loads it; or NULL */
    bool is_built;
    bool needs_preload; /* it wraps the library's functions, so the probe is put in LD_PRELOAD */
} probe_sources[] = {PROBE_SOURCE_TABLE(PROBE_SOURCE_ROW)};

#endif
