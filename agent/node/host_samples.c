#include "agent/node/host_samples.h"

#include "agent/sample/sampler.h"
#include "base/hash.h"

#define PERIOD_NS (100 * NS_PER_MS)

struct sample_target {
    struct host_samples *samples;
    struct batch_builder *batch;
    int64_t position; /* -1 until the process is listed */
};

void host_samples_start(struct host_samples *samples, bool in_daemon)
{
    if (samples->sampler)
        return;
    ct__process__init(&samples->process);
    samples->process.id = hash_random();
    samples->process.rank = -1;
    samples->process.is_host = true;
    samples->sampler = sampler_start(PERIOD_NS, in_daemon);
}

void host_samples_stop(struct host_samples *samples)
{
    sampler_threads_stop(samples->sampler);
    samples->sampler = NULL;
}

static void on_sample(void *context, const char *name, int64_t time_ns, double value)
{
    struct sample_target *c = context;
    struct event event = {time_ns, time_ns, .category = CATEGORY_SAMPLE, .shape = SHAPE_MARK};

    if (c->position < 0)
        c->position = batch_builder_list(c->batch, &c->samples->process);
    event.name = string_table_add_string(columns_writer_names(c->batch->columns), name);
    fields_set_real(&event.fields, FIELD_VALUE, value);
    batch_builder_add_event(c->batch, (uint32_t)c->position, 0, &event);
}

static void on_note(void *context, const char *text)
{
    struct sample_target *c = context;
    struct error note;

    error_format(&note, "%s: %s", c->batch->source.host, text);
    batch_builder_add_note(c->batch, 0, note.message, false);
}

void host_samples_collect(struct host_samples *samples, struct batch_builder *batch)
{
    struct sample_target collecting = {samples, batch, -1};

    if (samples->sampler)
        sampler_threads_collect(samples->sampler,
                                &(struct sample_sink){on_sample, on_note, &collecting});
}
