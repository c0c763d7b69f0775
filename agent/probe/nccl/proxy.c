#include "agent/probe/nccl/proxy.h"

#include <pthread.h>
#include <stdlib.h>

#include "agent/probe/nccl/enqueue.h"
#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/map.h"

/* The GPU's clock may fall behind the host's by one part in this many. */
#define GPU_DRIFT_DIVISOR 5000

struct nccl_run {
    int64_t operation;
    uint64_t id;
    int channels; /* at work */
    int64_t first_ns, last_ns;
};

/* Channels to one peer share its time: `share_ns` advances by the time over their number, so their
 * shares add up to the union of their times. */
struct peer {
    uint64_t key;
    int holders, busy;
    int64_t since_ns;
    double share_ns;
};

struct nccl_sending {
    struct peer *peer;
    uint64_t communicator;
    int64_t operation;
    int rank, to, channel;
    int in_flight;
    int64_t steps, bytes, first_ns, last_ns;
    double busy_ns;
};

static PROBE_THREAD_LOCAL struct {
    struct map runs, peers;
    int64_t offset_ns; /* the host's time minus the GPU's, at most */
    int64_t observed_ns;
    bool enrolled;
} proxy;

static pthread_key_t thread_exit;

/* Something is left only after a communicator was aborted. */
static void on_thread_exit(void *unused)
{
    (void)unused;
    MAP_EACH (slot, &proxy.runs)
        free(slot->pointer);
    MAP_EACH (slot, &proxy.peers)
        free(slot->pointer);
    map_free(&proxy.runs);
    map_free(&proxy.peers);
}

static void create_key(void)
{
    pthread_key_create(&thread_exit, on_thread_exit);
}

/* A new one is all zeroes. */
static void *find_or_add(struct map *map, uint64_t key, size_t size_bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!proxy.enrolled) {
        pthread_once(&once, create_key);
        pthread_setspecific(thread_exit, &proxy);
        proxy.enrolled = true;
    }
    void *found = map_find_or_add(map, key, size_bytes);
    if (!found)
        recorder_count_lost(1);
    return found;
}

/* A report comes after what it reports, so the earliest one shows the offset best. One whose stamp
 * is left over from an earlier operation, or is 0, is merely very late. */
static int64_t to_host_ns(int64_t gpu_ns)
{
    int64_t now_ns = clock_now_ns(), seen_ns = now_ns - gpu_ns;
    int64_t allowed_ns = proxy.offset_ns + (now_ns - proxy.observed_ns) / GPU_DRIFT_DIVISOR;

    proxy.offset_ns = proxy.observed_ns ? MIN(seen_ns, allowed_ns) : seen_ns;
    proxy.observed_ns = now_ns;
    return gpu_ns + proxy.offset_ns;
}

struct nccl_run *nccl_channel_begin(int64_t operation, int64_t gpu_ns)
{
    static struct label name = LABEL_LASTING("running");
    struct nccl_run *run = find_or_add(&proxy.runs, (uint64_t)operation, sizeof(*run));
    struct fields fields;

    if (!run)
        return NULL;
    if (run->channels++) {
        run->first_ns = MIN(run->first_ns, gpu_ns);
        return run;
    }
    fields.present = 0;
    fields_set(&fields, FIELD_OPERATION, operation);
    fields_set(&fields, FIELD_ASYNC, 1);
    run->operation = operation;
    run->first_ns = run->last_ns = gpu_ns;
    to_host_ns(gpu_ns);
    run->id = recorder_begin(CATEGORY_NCCL, &name,
                             nccl_enqueue_admit_run(operation, proxy.observed_ns), &fields);
    return run;
}

void nccl_channel_stopped(struct nccl_run *run, int64_t gpu_ns)
{
    run->last_ns = MAX(run->last_ns, gpu_ns);
}

void nccl_channel_end(struct nccl_run *run)
{
    struct fields fields;

    if (--run->channels)
        return;
    fields.present = 0;
    int64_t end_ns = to_host_ns(run->last_ns);

    fields_set(&fields, FIELD_GPU_START_NS, run->first_ns);
    fields_set(&fields, FIELD_GPU_NS, run->last_ns - run->first_ns);
    fields_set(&fields, FIELD_SLACK_NS, proxy.observed_ns - end_ns);
    recorder_end(run->id, proxy.observed_ns, &fields);
    map_delete(&proxy.runs, (uint64_t)run->operation);
    free(run);
}

struct nccl_sending *nccl_sending_begin(uint64_t communicator, int rank,
                                        const struct nccl_proxy_op *op, int64_t operation)
{
    uint64_t key = hash_pair(communicator, (uint64_t)rank << 32 | (uint32_t)op->peer);
    struct peer *peer = find_or_add(&proxy.peers, key, sizeof(*peer));
    struct nccl_sending *sending = peer ? malloc(sizeof(*sending)) : NULL;

    if (!sending)
        return NULL;
    peer->key = key;
    peer->holders++;
    *sending = (struct nccl_sending){peer, communicator, operation,
                                     rank, op->peer,     .channel = op->channel};
    return sending;
}

/* `change` is 1 when the channel becomes busy, and -1 when it becomes idle. */
static void change_state(struct nccl_sending *sending, int change)
{
    struct peer *peer = sending->peer;

    sending->last_ns = clock_now_ns();
    if (peer->busy)
        peer->share_ns += (double)(sending->last_ns - peer->since_ns) / peer->busy;
    peer->since_ns = sending->last_ns;
    peer->busy += change;
    sending->busy_ns -= change * peer->share_ns;
}

void nccl_step_begin(struct nccl_sending *sending, size_t bytes)
{
    if (!sending->in_flight++)
        change_state(sending, 1);
    if (!sending->steps++)
        sending->first_ns = sending->last_ns;
    sending->bytes += (int64_t)bytes;
}

void nccl_step_end(struct nccl_sending *sending)
{
    if (sending->in_flight && !--sending->in_flight)
        change_state(sending, -1);
}

static void record_sending(const struct nccl_sending *sending)
{
    static struct label name = LABEL_LASTING("network send");
    struct fields fields;

    fields.present = 0;
    fields_set(&fields, FIELD_OP, OP_NETWORK);
    fields_set(&fields, FIELD_ASYNC, 1);
    fields_set(&fields, FIELD_GROUP, nccl_group_id(sending->communicator));
    fields_set(&fields, FIELD_GROUP_RANK, sending->rank);
    fields_set(&fields, FIELD_PEER, sending->to);
    fields_set(&fields, FIELD_CHANNEL, sending->channel);
    fields_set(&fields, FIELD_BYTES, sending->bytes);
    fields_set(&fields, FIELD_CALLS, sending->steps);
    fields_set(&fields, FIELD_BUSY_NS, (int64_t)(sending->busy_ns + 0.5));
    if (sending->operation)
        fields_set(&fields, FIELD_OPERATION, sending->operation);
    recorder_slice(CATEGORY_NCCL, &name, sending->first_ns, sending->last_ns, &fields);
}

void nccl_sending_end(struct nccl_sending *sending)
{
    if (sending->in_flight)
        change_state(sending, -1);
    if (sending->steps)
        record_sending(sending);
    if (!--sending->peer->holders) {
        map_delete(&proxy.peers, sending->peer->key);
        free(sending->peer);
    }
    free(sending);
}
