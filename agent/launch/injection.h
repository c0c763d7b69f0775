/* The environment variables that bring the probe into a command. */
#ifndef AGENT_LAUNCH_INJECTION_H
#define AGENT_LAUNCH_INJECTION_H

#include <stdint.h>

#include "base/file.h"

#define INJECTION_ALL_SOURCES "cuda,nvtx,nccl,mpi,samples"
#define NCCL_PLUGIN_VARIABLE "NCCL_PROFILER_PLUGIN"

struct injection {
    const char *sources; /* comma-separated */
    int64_t ring_bytes;
    bool pytorch;
    const char *launched_job; /* the job's name if the command is a launcher, or NULL */
    struct path probe;
    char *variables[32]; /* NAME=VALUE, ended by NULL */
};

/* Fails on a source that does not exist. */
int injection_check_sources(const char *sources, struct error *err);

/* With `pytorch`, also the hooks beside it. */
int injection_find_probe(struct injection *injection, struct error *err);

/* Why the command can have no GPU events, or NULL if it may have some or none were asked for. */
const char *injection_gpu_obstacle(const struct injection *injection);

/* Why the command can have no NCCL events, likewise. */
const char *injection_nccl_obstacle(const struct injection *injection);

/* The NCCL profiler plugin that the user has set, unless it is ours; or NULL. */
const char *injection_other_nccl_plugin(void);

/* The likeliest reason if, without any obstacle, the command has no GPU events; or NULL. */
const char *injection_gpu_guess(const struct injection *injection);

/* Makes the links in the rings' directory that stand for paths which a variable cannot hold. */
bool injection_make_links(const struct injection *injection, const char *ring_directory);

/* Makes those links and the variables. `holder` is the name of the ring_holder's socket. */
int injection_prepare(struct injection *injection, const char *ring_directory, uint64_t launch,
                      uint64_t holder, struct error *err);
void injection_free(struct injection *injection);

#endif
