/* Builds the environment variables that load the probe into a command: LD_PRELOAD, and the
 * injection variables of CUDA, NVTX, NCCL and Python. */
#ifndef AGENT_LAUNCH_INJECTION_H
#define AGENT_LAUNCH_INJECTION_H

#include "agent/probe/sources.h"
#include "base/file.h"

#define INJECTION_ALL_SOURCES PROBE_SOURCE_NAMES "samples"
#define NCCL_PLUGIN_VARIABLE "NCCL_PROFILER_PLUGIN"

/* Set the first four members; the rest start as zeroes. */
struct injection {
    const char *sources; /* comma-separated */
    int64_t ring_bytes;
    bool pytorch;
    const char *launched_job; /* the job's name if the command is a launcher, or NULL */
    struct path probe;
    char *variables[32]; /* NAME=VALUE, ended by NULL */
};

/* Checks the value of --trace. -EINVAL for an unknown source. */
int injection_check_sources(const char *sources, struct error *err);

/* Finds the probe library relative to this program, and with `pytorch` checks for the Python hooks
 * beside it. */
int injection_find_probe(struct injection *injection, struct error *err);

/* Why the command can have no GPU events, or NULL if it may have some or none were asked for. */
const char *injection_gpu_obstacle(const struct injection *injection);

/* Likewise, why the command can have no NCCL events. */
const char *injection_nccl_obstacle(const struct injection *injection);

/* The NCCL profiler plugin that the user has set, unless it is ours; or NULL. */
const char *injection_other_nccl_plugin(void);

/* The likely reason to give if the command has no GPU events although there is no obstacle; or
 * NULL. */
const char *injection_gpu_guess(const struct injection *injection);

/* Creates symbolic links in the rings' directory for any paths that a variable cannot hold, such as
 * those with spaces or colons. */
bool injection_make_links(const struct injection *injection, const char *ring_directory);

/* Creates those links, and fills in `variables`. `holder` is the name of the ring_holder's socket.
 * Call injection_free() even if this fails. */
int injection_prepare(struct injection *injection, const char *ring_directory, uint64_t launch,
                      uint64_t holder, struct error *err);
void injection_free(struct injection *injection);

#endif
