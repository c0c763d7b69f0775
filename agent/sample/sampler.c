#include "agent/sample/sampler.h"

#include "base/array.h"

static sampler_thread_fn *const sources[] = {host_sample, network_sample_ethernet,
                                             network_sample_infiniband, tcp_sample, gpu_sample};

struct sampler_threads *sampler_start(int64_t period_ns, bool in_daemon)
{
    struct sampler_threads *pool = sampler_threads_create(period_ns);

    for (size_t i = 0; pool && i < ARRAY_LEN(sources); i++) {
        if (!sampler_threads_add(pool, sources[i], in_daemon)) {
            sampler_threads_stop(pool);
            return NULL;
        }
    }
    return pool;
}
