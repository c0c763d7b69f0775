#include "agent/node/host_samples.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "agent/sample/sampler.h"
#include "base/file.h"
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

/* Whether the client is in our PID namespace, so that its command's pid is valid here. */
static bool has_local_pid(const struct client *client)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    struct stat ours, theirs;

    return getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           stat(path_format("/proc/%d/ns/pid", peer.pid).text, &theirs) == 0 &&
           stat("/proc/self/ns/pid", &ours) == 0 && ours.st_ino == theirs.st_ino;
}

void host_samples_follow(struct host_samples *samples, const struct clients *clients,
                         const struct ring_set *rings)
{
    struct job_pids pids = {0};

    if (!samples->sampler)
        return;
    for (size_t i = 0; i < clients->all.count; i++) {
        const struct client *client = clients->all.items[i];

        if (client->launch.pid && !client->is_daemon && client->launch.end == CT__END__END_NONE &&
            has_local_pid(client))
            job_pids_add(&pids, (int)client->launch.pid);
    }
    RING_SET_EACH (ring, rings) {
        if (ring_reader_pid_is_local(ring->reader))
            job_pids_add(&pids, (int)ring_reader_process(ring->reader)->pid);
    }
    sampler_threads_set_pids(samples->sampler, &pids);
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
