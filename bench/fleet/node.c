#include "bench/fleet/node.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/uplink/ping_target.h"
#include "base/hash.h"
#include "base/text.h"

/* As in the node agent. */
#define FLUSH_EVERY_NS (240 * NS_PER_MS)
#define PING_EVERY_NS (100 * NS_PER_MS)
#define PING_TIMEOUT_MS 250
#define RETRY_NS (100 * NS_PER_MS)

#define FIRST_PID 1000
#define PIDS_APART 1000 /* a process's threads lie between */

struct kept_batch {
    struct buffer bytes;
    int64_t sent_ns;
};

struct fleet_node {
    const struct fleet *fleet;
    int64_t number;
    struct batch_builder draft;
    struct clock_pair stamp;
    Ct__Launch *launches;
    Ct__Process *processes;
    ARRAY(struct kept_batch) batches; /* batch n at n - 1; emptied once it is durable */
    int64_t step;                     /* the next to be recorded */
    bool has_last_ping; /* one after its last event, for which the real agent waits too */
    bool has_ended, was_cut;
    int64_t flush_ns, ping_ns; /* when each is due */

    struct discovery search;
    struct agent_link connection;
    struct ping_target target;
    struct rpc_stream *stream;
    struct buffer received;
    uint64_t sent, durable;
    int udp;
    struct fleet_tally tally;
};

static void name_ranks(struct fleet_node *node)
{
    const struct fleet_job *job = &node->fleet->job;

    for (int64_t i = 0; i < job->ranks_per_node; i++) {
        Ct__Launch *launch = &node->launches[i];
        Ct__Process *process = &node->processes[i];

        ct__launch__init(launch);
        ct__process__init(process);
        process->id = hash_random();
        process->launch = launch->id = hash_random();
        launch->rank = (uint32_t)(node->number * job->ranks_per_node + i);
        process->rank = (int32_t)launch->rank;
        process->size = launch->size = (uint32_t)(job->nodes * job->ranks_per_node);
        process->pid = launch->pid = (uint32_t)(FIRST_PID + i * PIDS_APART);
        process->program = "train";
    }
}

struct fleet_node *fleet_node_create(const struct fleet *fleet, int64_t number)
{
    struct fleet_node *node = calloc(1, sizeof(*node));
    struct error ignored;

    if (!node)
        return NULL;
    *node = (struct fleet_node){fleet, number, .udp = -1};
    node->launches = calloc((size_t)fleet->job.ranks_per_node, sizeof(*node->launches));
    node->processes = calloc((size_t)fleet->job.ranks_per_node, sizeof(*node->processes));
    if (!node->launches || !node->processes ||
        batch_builder_init(&node->draft, fleet->job.name, &ignored) < 0) {
        fleet_node_destroy(node);
        return NULL;
    }
    snprintf(node->draft.source.host, sizeof(node->draft.source.host), "node%04lld",
             (long long)number);
    node->draft.source.clock = hash_random();
    node->draft.stamp = &node->stamp;
    node->search.source = &node->draft.source;
    name_ranks(node);
    return node;
}

static void disconnect(struct fleet_node *node)
{
    rpc_stream_close(node->stream);
    node->stream = NULL;
    agent_link_close(&node->connection);
}

void fleet_node_destroy(struct fleet_node *node)
{
    if (!node)
        return;
    disconnect(node);
    if (node->udp >= 0)
        close(node->udp);
    for (struct kept_batch *batch = node->batches.items; batch < ARRAY_END(node->batches); batch++)
        buffer_free(&batch->bytes);
    free(node->batches.items);
    batch_builder_free(&node->draft);
    buffer_free(&node->received);
    buffer_free(&node->search.said);
    free(node->launches);
    free(node->processes);
    free(node);
}

static int64_t own_ns(const struct fleet_node *node, int64_t true_ns)
{
    return fleet_clock_ns(&node->fleet->job, node->number, true_ns);
}

static void list_ranks(struct fleet_node *node)
{
    for (int64_t i = 0; i < node->fleet->job.ranks_per_node; i++) {
        node->processes[i].started_ns = own_ns(node, node->fleet->job.start_ns);
        batch_builder_list(&node->draft, &node->processes[i]);
        if (!node->batches.count || node->has_ended)
            node->draft.failed |= !ARRAY_PUSH(node->draft.launches, &node->launches[i]);
    }
}

static void end_ranks(struct fleet_node *node)
{
    const struct fleet_job *job = &node->fleet->job;
    int64_t ended_ns = own_ns(node, fleet_job_step_start_ns(job, job->steps));

    node->has_ended = true;
    for (int64_t i = 0; i < job->ranks_per_node; i++) {
        node->launches[i].end = node->processes[i].end = CT__END__END_EXIT;
        node->launches[i].ended_ns = node->processes[i].ended_ns = ended_ns;
        node->processes[i].has_code = true;
    }
}

/* Of the steps that had ended by now_ns, as many as fit. The last batch has only the ranks' ends.
 */
static int make_batch(struct fleet_node *node, int64_t now_ns, struct error *err)
{
    const struct fleet_job *job = &node->fleet->job;
    struct clock_pair real = clock_read_pair();
    struct kept_batch batch = {0};

    if (node->step == job->steps && (node->has_last_ping || node->fleet->hurries))
        end_ranks(node);
    list_ranks(node);
    for (; node->step < job->steps && fleet_job_step_start_ns(job, node->step + 1) <= now_ns &&
           !batch_builder_is_full(&node->draft);
         node->step++) {
        for (int64_t i = 0; i < job->ranks_per_node; i++)
            node->tally.events += fleet_job_add_step(job, node->number * job->ranks_per_node + i,
                                                     node->step, &node->draft, (uint32_t)i);
    }
    node->stamp = (struct clock_pair){own_ns(node, now_ns), real.unix_ns + now_ns - real.raw_ns, 0};
    int rc = batch_builder_finish(
        &node->draft, node->has_ended ? CT__ORIGIN__ORIGIN_IDLE_AGENT : CT__ORIGIN__ORIGIN_AGENT,
        &batch.bytes, err);

    if (rc == 0 && !ARRAY_PUSH(node->batches, batch))
        rc = error_no_memory(err);
    if (rc < 0)
        buffer_free(&batch.bytes);
    node->tally.batches++;
    node->tally.bytes += (int64_t)batch.bytes.size;
    return rc;
}

static void release(struct fleet_node *node, uint64_t durable)
{
    int64_t now_ns = clock_now_ns();

    for (; node->durable < MIN(durable, node->batches.count); node->durable++) {
        struct kept_batch *batch = &node->batches.items[node->durable];

        node->tally.slowest_receipt_ns =
            MAX(node->tally.slowest_receipt_ns, now_ns - batch->sent_ns);
        buffer_free(&batch->bytes);
    }
}

static bool is_late(const struct fleet_node *node)
{
    return clock_now_ns() > node->fleet->deadline_ns;
}

/* A client's side of a TLS handshake takes milliseconds, and real nodes each have their own cores
 * for that. Here a thousand at once would all time out, and all start again. */
#define CONNECTING_AT_ONCE 32

static sem_t connecting;

static void allow_connecting(void)
{
    sem_init(&connecting, 0, CONNECTING_AT_ONCE);
}

static int connect_in_turn(struct fleet_node *node, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct destination destination = {.given = node->fleet->contact, .is_only_given = true};

    pthread_once(&once, allow_connecting);
    while (sem_wait(&connecting) < 0)
        continue;
    int rc = discovery_connect(&node->search, &destination, &node->connection, err);

    sem_post(&connecting);
    return rc;
}

static int connect_to_collector(struct fleet_node *node, struct error *err)
{
    int rc;

    while ((rc = connect_in_turn(node, err)) < 0) {
        if (rc == -EACCES || rc == -ENOTSUP || node->search.given_is_busy || is_late(node))
            return rc;
        clock_sleep_ns(RETRY_NS);
    }
    if (!node->search.first_shard.addresses[0]) {
        ping_target_of_connection(&node->target, &node->connection);
    } else if (!node->target.clock) {
        ping_target_of_shard(&node->target, &node->search.first_shard);
        ping_target_refresh(&node->target);
        ping_target_hang_up(&node->target);
    }
    release(node, node->connection.welcome->durable);
    node->sent = node->durable;
    node->stream = rpc_stream_open(node->connection.channel, METHOD_UPLOAD);
    return node->stream ? 0 : error_no_memory(err);
}

static int resume(struct fleet_node *node, struct error *err)
{
    disconnect(node);
    node->tally.resumptions++;
    return connect_to_collector(node, err);
}

static int ping(struct fleet_node *node, struct error *err)
{
    struct ping_target *target = &node->target;
    struct ping ping;

    if (!target->clock && !ping_target_refresh(target))
        return 0;
    ping_target_hang_up(target);
    struct endpoint to = ping_target_endpoint(target);
    struct endpoint local = {.any.sa_family = to.any.sa_family, .size = to.size};

    if (node->udp < 0 && (node->udp = ping_socket(&local)) < 0)
        return error_set(err, node->udp, "cannot open a socket: %s", strerror(-node->udp));
    if (ping_exchange(node->udp, &to, &target->key, PING_TIMEOUT_MS, &ping)) {
        ping.sent_ns = own_ns(node, ping.sent_ns) - 1;
        ping.returned_ns = own_ns(node, ping.returned_ns) + 1;
        batch_builder_add_pings(&node->draft, target->clock, &ping, 1);
        node->tally.pings++;
        node->has_last_ping = node->step == node->fleet->job.steps;
    }
    return 0;
}

int fleet_node_prepare(struct fleet_node *node, struct error *err)
{
    int rc = 0;

    for (int64_t now_ns = node->fleet->job.start_ns;
         node->fleet->hurries && !node->has_ended && rc == 0;)
        rc = make_batch(node, now_ns += FLUSH_EVERY_NS, err);
    return rc < 0 ? rc : connect_to_collector(node, err);
}

/* A node that has fallen behind makes fuller batches, not more of them. */
static int do_what_is_due(struct fleet_node *node, struct error *err)
{
    int64_t now_ns = clock_now_ns();
    int rc = 0;

    if (now_ns >= node->ping_ns) {
        node->ping_ns += ((now_ns - node->ping_ns) / PING_EVERY_NS + 1) * PING_EVERY_NS;
        rc = ping(node, err);
    }
    if (rc == 0 && now_ns >= node->flush_ns) {
        node->flush_ns += ((now_ns - node->flush_ns) / FLUSH_EVERY_NS + 1) * FLUSH_EVERY_NS;
        rc = make_batch(node, clock_now_ns(), err);
    }
    return rc;
}

static void send_next(struct fleet_node *node)
{
    if (!rpc_stream_can_send(node->stream))
        return;
    if (node->sent < node->batches.count) {
        struct kept_batch *batch = &node->batches.items[node->sent++];

        batch->sent_ns = clock_now_ns();
        rpc_stream_send(node->stream, batch->bytes.data, batch->bytes.size);
    } else if (node->fleet->discards && node->has_ended && node->sent++ == node->batches.count) {
        rpc_stream_send(node->stream, "", 0);
    }
}

static int take_receipt(struct fleet_node *node, struct error *err)
{
    Ct__Receipt *receipt =
        message_unpack(&ct__receipt__descriptor, node->received.data, node->received.size);

    if (!receipt)
        return error_set(err, -EPROTO, "a receipt is malformed");
    release(node, receipt->durable);
    node->sent = MAX(node->sent, node->durable);
    message_free(receipt);
    return 0;
}

/* Halfway through, with a batch on its way. */
static bool is_due_to_be_cut(const struct fleet_node *node)
{
    const struct fleet *fleet = node->fleet;

    return fleet->cut_every && node->number % fleet->cut_every == 0 && !node->was_cut &&
           node->step > fleet->job.steps / 2 && node->sent > node->durable;
}

static int exchange(struct fleet_node *node, struct error *err)
{
    int64_t due_ns =
        node->has_ended ? node->fleet->deadline_ns : MIN(node->flush_ns, node->ping_ns);
    int64_t left_ns = due_ns - clock_now_ns();

    send_next(node);
    if (is_due_to_be_cut(node)) {
        node->was_cut = true;
        return resume(node, err);
    }
    int rc = rpc_stream_poll(node->stream, (int)(CLAMP(left_ns, 0, NS_PER_S) / NS_PER_MS) + 1,
                             &node->received, err);

    return rc > 0 ? take_receipt(node, err) : rc < 0 ? resume(node, err) : 0;
}

int fleet_node_run(struct fleet_node *node, struct error *err)
{
    const struct fleet_job *job = &node->fleet->job;
    int rc = 0;

    /* Real agents start at different moments. */
    node->ping_ns = job->start_ns + node->number * PING_EVERY_NS / job->nodes;
    node->flush_ns = job->start_ns + node->number * FLUSH_EVERY_NS / job->nodes;
    while (rc == 0 && !(node->has_ended && node->durable == node->batches.count)) {
        if (is_late(node))
            return error_set(err, -ETIMEDOUT, "%s has no receipt for batch %llu",
                             node->draft.source.host, (unsigned long long)node->durable + 1);
        rc = node->has_ended ? 0 : do_what_is_due(node, err);
        if (rc == 0)
            rc = exchange(node, err);
    }
    return rc;
}

void fleet_node_add_tally(const struct fleet_node *node, struct fleet_tally *sum)
{
    sum->events += node->tally.events;
    sum->batches += node->tally.batches;
    sum->bytes += node->tally.bytes;
    sum->pings += node->tally.pings;
    sum->resumptions += node->tally.resumptions;
    sum->slowest_receipt_ns = MAX(sum->slowest_receipt_ns, node->tally.slowest_receipt_ns);
}
