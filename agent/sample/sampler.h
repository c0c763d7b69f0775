/* Samples this node's GPUs, network ports, CPUs and memory on threads of its own. docs/samples.md
 * lists the tracks. One thread calls these functions. */
#ifndef AGENT_SAMPLE_SAMPLER_H
#define AGENT_SAMPLE_SAMPLER_H

#include <stdbool.h>
#include <stdint.h>

struct sampler;

/* Texts are valid only during the call. A value holds from time_ns, on clock_now_ns(), until the
 * next of the same name. Times rise within one name, but not across names. */
struct sample_sink {
    void (*on_sample)(void *context, const char *name, int64_t time_ns, double value);
    void (*on_note)(void *context, const char *text);
    void *context;
};

/* NULL on failure. With `in_daemon`, a host without NVIDIA's driver gets a note too. */
struct sampler *sampler_start(int64_t period_ns, bool in_daemon);

/* Accepts NULL. A thread that is stuck in a driver is left behind, and cleans up if it returns. */
void sampler_stop(struct sampler *sampler);

/* Hands over what has gathered, without waiting for a reading. If it is not called, samples beyond
 * a fixed number are dropped, which a note then says. */
void sampler_collect(struct sampler *sampler, const struct sample_sink *sink);

#endif
