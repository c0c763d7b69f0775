#include "store/batch.h"

#include "base/hash.h"
#include "base/text.h"

#define MAX_GAP_EVENTS (UINT64_C(1) << 50)

void batch_source_init(struct batch_source *source, const char *job)
{
    *source = (struct batch_source){.stream = hash_random(), .clock = clock_identity()};
    text_copy(source->job, sizeof(source->job), job);
    clock_host_name(source->host);
}

Ct__Batch batch_next(struct batch_source *source, Ct__Origin origin)
{
    Ct__Batch batch = CT__BATCH__INIT;
    struct clock_pair now = clock_read_pair();

    batch.version = WIRE_VERSION;
    batch.job = source->job;
    batch.stream = source->stream;
    batch.number = ++source->batches;
    batch.host = source->host;
    batch.clock = source->clock;
    batch.raw_ns = now.raw_ns;
    batch.unix_ns = now.unix_ns;
    batch.origin = origin;
    return batch;
}

static bool is_within_limits(const Ct__Batch *batch)
{
    bool valid = batch->version && batch->number && batch->first_number <= batch->number &&
                 batch_is_time(batch->raw_ns) && batch_is_time(batch->unix_ns);

    for (size_t i = 0; i < batch->n_launches; i++)
        valid &= batch->launches[i]->rank < JOB_MAX_RANKS &&
                 batch->launches[i]->size <= JOB_MAX_RANKS &&
                 batch_is_time(batch->launches[i]->ended_ns);
    for (size_t i = 0; i < batch->n_processes; i++) {
        const Ct__Process *process = batch->processes[i];

        valid &= process->rank < JOB_MAX_RANKS && process->size <= JOB_MAX_RANKS &&
                 batch_is_time(process->first_ns) && batch_is_time(process->last_ns) &&
                 batch_is_time(process->ended_ns) && batch_is_time(process->reset_ns) &&
                 batch_is_time(process->started_ns);
    }
    for (size_t i = 0; i < batch->n_gaps; i++)
        valid &= batch_is_time(batch->gaps[i]->first_ns) &&
                 batch_is_time(batch->gaps[i]->last_ns) && batch->gaps[i]->events < MAX_GAP_EVENTS;
    for (size_t i = 0; i < batch->n_windows; i++)
        valid &=
            batch_is_time(batch->windows[i]->start_ns) && batch_is_time(batch->windows[i]->end_ns);
    for (size_t i = 0; i < batch->n_pings; i++) {
        const Ct__Pings *pings = batch->pings[i];

        valid &= pings->n_received_ns == pings->n_sent_ns &&
                 pings->n_answered_ns == pings->n_sent_ns &&
                 pings->n_returned_ns == pings->n_sent_ns;
    }
    return valid;
}

int batch_unpack(const struct buffer *bytes, Ct__Batch **out, struct error *err)
{
    Ct__Batch *batch = message_unpack(&ct__batch__descriptor, bytes->data, bytes->size);
    int rc = 0;

    if (batch && batch->version > WIRE_VERSION)
        rc = error_set(err, -ENOTSUP,
                       "a batch has version %u, and this clustertrace reads up to %d; "
                       "upgrade it",
                       batch->version, WIRE_VERSION);
    else if (!batch || !is_within_limits(batch))
        rc = error_set(err, -EBADMSG, "a batch is malformed");
    if (rc < 0)
        message_free(batch);
    else
        *out = batch;
    return rc;
}
