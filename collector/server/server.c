#include "collector/server/server.h"

#include "base/text.h"
#include "collector/job/job_commit.h"
#include "collector/server/agent_rpc.h"

#define POLL_MS 10

/* While all jobs are simply running, only an arriving call needs work. The collector then wakes
 * less often, since each wake-up may take a core from a rank. */
#define STEADY_POLL_MS 60

#define FLUSH_MS 2000

/* How many child processes may run at once, for all jobs together. */
#define MAX_TIMELINE_WRITERS 4
#define MAX_BANDWIDTH_TASKS 2

static int open_rpc(struct server *server, struct error *err)
{
    return rpc_server_open(&server->local, server->contact.token, agent_rpc_methods, server,
                           &server->rpc, err);
}

int server_listen(struct server *server, struct address address, bool may_move, struct error *err)
{
    struct buffer addresses = {0};
    int rc = address_resolve_local(&address, &server->local, err);

    if (rc < 0)
        return rc;
    rc = open_rpc(server, err);
    if (may_move && (rc == -EADDRNOTAVAIL || rc == -EAFNOSUPPORT)) {
        address.host[0] = '\0';
        if ((rc = address_resolve_local(&address, &server->local, err)) == 0)
            rc = open_rpc(server, err);
    }
    if (may_move && rc == -EADDRINUSE) {
        endpoint_set_port(&server->local, 0);
        rc = open_rpc(server, err);
    }
    if (rc < 0)
        return error_set(err, rc, "%s; choose another address or port with --listen", err->message);
    ping_server_start(&server->pings, server->local);
    address_list_own(&server->local, &addresses);
    text_copy(server->contact.addresses, sizeof(server->contact.addresses),
              buffer_string(&addresses));
    buffer_free(&addresses);
    return 0;
}

static int choose_wait_ms(const struct server *server)
{
    bool is_steady = server->jobs.count;

    for (size_t i = 0; i < server->jobs.count; i++) {
        const struct job *job = server->jobs.items[i];

        if (!job->is_loading && job->syncing)
            return 1;
        is_steady &= job_is_collecting(job) && job->unsynced_ns != JOB_SYNC_AT_ONCE &&
                     !job->store.is_committing && !job_progress_is_quiet(&job->progress) &&
                     !captures_are_busy(&job->captures);
    }
    return is_steady ? STEADY_POLL_MS : POLL_MS;
}

static void collect(struct server *server, struct job *job)
{
    job_poll(job);
    enum job_verdict verdict = server->mode->judge(server->context, job);

    if (verdict == JOB_GOES_ON)
        return;
    job_end(job, verdict == JOB_TIMED_OUT);
    /* Closing the store may take long, so the agents hear of the end first. A shared server cannot
     * wait for one job's agents, and its mode ends no job during a trim instead. */
    if (!server->options->is_shared)
        rpc_server_flush(server->rpc, FLUSH_MS);
    job_finish_begin(job);
}

static void poll_jobs(struct server *server)
{
    size_t writers = 0, bandwidth_tasks = 0;

    for (size_t i = 0; i < server->jobs.count; i++) {
        writers += subprocess_is_running(&server->jobs.items[i]->finish.writer);
        bandwidth_tasks += subprocess_is_running(&server->jobs.items[i]->bandwidth.task);
    }
    for (size_t i = 0; i < server->jobs.count; i++) {
        struct job *job = server->jobs.items[i];

        if (job->is_loading || job->is_discarded)
            continue;
        if (live_bandwidth_poll(job) && bandwidth_tasks < MAX_BANDWIDTH_TASKS) {
            bandwidth_tasks++;
            live_bandwidth_start(job);
        }
        if (job->stage == CT__STAGE__STAGE_COLLECTING)
            collect(server, job);
        if (job->stage == CT__STAGE__STAGE_WRITING && !job->is_discarded)
            writers += job_finish_poll(job, writers < MAX_TIMELINE_WRITERS);
    }
}

void server_poll(struct server *server)
{
    int64_t until_ns = clock_now_ns() + POLL_MS * NS_PER_MS;
    int wait_ms = choose_wait_ms(server);

    while (rpc_server_poll(server->rpc, wait_ms) && clock_now_ns() < until_ns)
        wait_ms = 0;
    agent_rpc_warn_if_crowded(server);
    poll_jobs(server);
}

void server_stop(struct server *server)
{
    for (size_t i = 0; i < server->jobs.count; i++) {
        if (job_is_collecting(server->jobs.items[i]))
            job_commit_sync(server->jobs.items[i]);
    }
    rpc_server_flush(server->rpc, FLUSH_MS);
}

void server_close(struct server *server)
{
    rpc_server_close(server->rpc);
    ping_server_stop(&server->pings);
}
