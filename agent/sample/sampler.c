#include "agent/sample/sampler.h"

#include <stdlib.h>

#include "agent/sample/gpu.h"
#include "agent/sample/host.h"
#include "agent/sample/network.h"
#include "base/array.h"

struct sampler {
    struct sampler_threads *crew;
};

/* Each has its own thread, since any driver can be slow to answer. */
static worker_main *const sources[] = {host_sample, ports_sample_ethernet, ports_sample_infiniband,
                                       gpu_sample};

struct sampler *sampler_start(int64_t period_ns, bool in_daemon)
{
    struct sampler *sampler = period_ns > 0 ? malloc(sizeof(*sampler)) : NULL;

    if (!sampler)
        return NULL;
    bool started = (sampler->crew = sampler_threads_create(period_ns)) != NULL;

    for (size_t i = 0; started && i < ARRAY_LEN(sources); i++)
        started = sampler_threads_add(sampler->crew, sources[i], in_daemon);
    if (started)
        return sampler;
    sampler_stop(sampler);
    return NULL;
}

void sampler_stop(struct sampler *sampler)
{
    if (sampler)
        sampler_threads_dismiss(sampler->crew);
    free(sampler);
}

void sampler_collect(struct sampler *sampler, const struct sample_sink *sink)
{
    sampler_threads_collect(sampler->crew, sink);
}
