#include "agent/node/node_agent.h"

#include <fcntl.h>
#include <signal.h>

#include "agent/node/capture_windows.h"
#include "agent/node/clients.h"
#include "agent/node/host_samples.h"
#include "agent/uplink/uplink.h"
#include "base/log.h"
#include "base/text.h"

/* Each wake-up takes a core from the job. So the rings are drained less often once no process has
 * started or ended for a while, provided that all rings are large. The default size fills in 60 ms
 * at 500 MB/s. */
#define DRAIN_EVERY_MS 10
#define SETTLED_DRAIN_EVERY_MS 40
#define SETTLED_AFTER_NS (250 * NS_PER_MS)

#define FLUSH_EVERY_NS (240 * NS_PER_MS)

/* How long processes that outlive their command are still traced. */
#define LINGER_NS NS_PER_S

/* How long to wait for the final pings, once connected to the collector. */
#define PING_WAIT_NS (3 * NS_PER_S)

/* How long a running job may be without a collector before the user is warned. */
#define WARN_AFTER_NS (15 * NS_PER_S)

/* How long rank 0 waits for ranks that are still running. They may be waiting for it in turn, as in
 * a script that runs gpuagent twice. The node that ends last waits for the timeline in any case. */
#define RANK_0_WAIT_NS (3 * NS_PER_S)

/* How long an agent goes on delivering after its daemon has left. */
#define HANDING_OVER_NS (2 * NS_PER_S)

/* Waiting gpuagents get a heartbeat this often. After the agent gives up on the collector they wait
 * LAST_WORD_NS more, to print where the events are kept. */
#define EXTEND_WAIT_EVERY_NS (250 * NS_PER_MS)
#define LAST_WORD_NS (1500 * NS_PER_MS)

/* The minimum wait for the uplink to stop. It may be stuck in an RPC or in file I/O. */
#define UPLINK_STOP_NS (500 * NS_PER_MS)

enum agent_phase {
    PHASE_RUNNING,
    PHASE_LINGERING,  /* the commands have ended, but not all their processes */
    PHASE_PINGING,    /* all events are spooled, and the last need pings after them */
    PHASE_DELIVERING, /* the last batch is spooled */
    PHASE_DONE,
    PHASE_HANDING_OVER, /* its daemon has gone, and the rings stay for the next one's agent */
    PHASE_HANDED_OVER,
};

struct node_agent {
    struct clients clients;
    struct flush_queue queue;
    struct host_samples samples;
    struct capture_windows captures;
    struct pinger *pinger;
    struct uplink *uplink;
    struct uplink_status status;
    struct buffer lines;
    struct path working_directory;
    int64_t patience_ns;
    enum agent_phase phase;
    int64_t phase_ns, flushed_ns, unsettled_ns, extended_ns;
    int64_t removed_ns; /* when the directory was found emptied or removed; otherwise 0 */
    size_t waiting_rings;
    uint64_t announced; /* the last batch that the uplink was woken for */
    int timelines;      /* finished timelines whose gpuagents have been released */
    bool reported_waiting;
    size_t recalled_failures; /* failures that have already recalled the held detail */
};

static void on_note(void *context, uint64_t launch, const char *text)
{
    struct node_agent *node = context;
    const struct client *rank_0 = clients_rank_0(&node->clients);

    /* Only rank 0's notes are printed at once. The others go into the final summary, to avoid a
     * line from every rank. */
    if (!launch || (rank_0 && rank_0->launch.id == launch))
        clients_warn(&node->clients, text);
}

static void on_arrival(void *context, const struct launch_report *report)
{
    struct node_agent *node = context;

    node->working_directory = report->destination.directory;
    node->patience_ns = report->destination.patience_ns;
    node->queue.rings.under_daemon = report->is_daemon;
    spool_limit(node->queue.spool, report->destination.spool_bytes);
    uplink_offer(node->uplink, &report->destination);
    for (size_t i = 0; i < ARRAY_LEN(report->obstacles); i++)
        batch_builder_add_note(&node->queue.batch, report->id, report->obstacles[i], false);
    batch_builder_add_note(&node->queue.batch, report->id, report->guess, true);
    if (report->wants_samples)
        host_samples_start(&node->samples, report->is_daemon);
}

static void on_ring(void *context, uint64_t process, int fd)
{
    struct node_agent *node = context;

    ring_set_adopt(&node->queue.rings, process, fd, &node->queue.batch);
}

static void announce_journal(void *context)
{
    struct node_agent *node = context;

    clients_share_journal(&node->clients, &node->queue.journal, true);
}

/* Recreates the directory and the journal if something has emptied shared memory. */
static void keep_directory(struct node_agent *node)
{
    const char *directory = node->queue.rings.directory;
    int64_t now_ns = clock_now_ns();

    if (journal_is_in_place(&node->queue.journal, directory)) {
        node->removed_ns = 0;
    } else if (!node->removed_ns) {
        node->removed_ns = now_ns;
        /* This prompts the gpuagents to pass on the rings whose files were unlinked. */
        announce_journal(node);
    } else if (now_ns - node->removed_ns >= RENDEZVOUS_RESTORE_AFTER_NS) {
        node->removed_ns = now_ns;
        if (rendezvous_restore(directory))
            journal_restore(&node->queue.journal, directory, announce_journal, node);
    }
    clients_share_journal(&node->clients, &node->queue.journal, false);
}

static void flush(struct node_agent *node, Ct__Origin origin)
{
    struct batch_builder *batch = &node->queue.batch;
    struct error err;

    clients_add_launches(&node->clients, batch);
    host_samples_follow(&node->samples, &node->clients, &node->queue.rings);
    host_samples_collect(&node->samples, batch);
    pinger_collect(node->pinger, batch);
    bool holds_back = !capture_windows_are_running(&node->captures) && !node->removed_ns;

    if (flush_queue_flush(&node->queue, origin, holds_back, &err) < 0)
        clients_warn(&node->clients, err.message);
    node->flushed_ns = clock_now_ns();
}

/* Drains the rings, and spools a batch if one is due. Returns whether more is waiting. While the
 * spool is full it does nothing, so the rings fill and count what they drop. */
static bool drain(struct node_agent *node)
{
    if (!spool_has_room(node->queue.spool) && node->phase != PHASE_LINGERING)
        return false;
    bool capture_ends = capture_windows_are_due(&node->captures);
    bool due = ring_set_drain(&node->queue.rings, &node->queue.batch);
    bool has_all = !batch_builder_is_full(&node->queue.batch);
    bool has_new_failure = node->clients.failures > node->recalled_failures;

    if (due || capture_ends || has_new_failure ||
        clock_now_ns() - node->flushed_ns >= FLUSH_EVERY_NS)
        flush(node, CT__ORIGIN__ORIGIN_AGENT);
    if (has_all && capture_ends) {
        capture_windows_finish(&node->captures, &node->queue);
        flush(node, CT__ORIGIN__ORIGIN_AGENT);
    }
    if (has_all && has_new_failure) {
        node->recalled_failures = node->clients.failures;
        capture_windows_recall_all(&node->queue);
    }
    return due;
}

static void follow_requests(struct node_agent *node)
{
    struct journal_page *page = &node->queue.journal.page;

    page->found_collector |= node->status.connected;
    page->released = MAX(page->released, node->status.durable);
    if (node->status.timelines > node->timelines)
        page->capture = 0;
    if (!node->status.connected)
        node->status.capture.number = 0;
    capture_windows_follow(&node->captures, &node->status.capture, node->pinger, &node->queue);
}

static void enter(struct node_agent *node, enum agent_phase phase)
{
    node->phase = phase;
    node->phase_ns = clock_now_ns();
}

/* The time since the collector last made progress, or since this phase began if that is later. */
static int64_t silence_ns(const struct node_agent *node)
{
    return clock_now_ns() - MAX(node->phase_ns, node->status.progress_ns);
}

/* How much longer to wait for a silent collector, which may be busy writing the timeline. */
static int64_t patience_left_ns(const struct node_agent *node)
{
    int64_t patience_ns = MAX(node->patience_ns, RENDEZVOUS_LEAST_WAIT_NS);

    if (node->phase == PHASE_RUNNING || node->phase == PHASE_LINGERING)
        return patience_ns;
    return MAX(patience_ns - silence_ns(node), 0);
}

static void extend_wait(void *context)
{
    struct node_agent *node = context;
    int64_t now_ns = clock_now_ns();

    if (now_ns - node->extended_ns < EXTEND_WAIT_EVERY_NS)
        return;
    node->extended_ns = now_ns;
    clients_extend_wait(&node->clients, now_ns + patience_left_ns(node) + LAST_WORD_NS);
}

/* The gpuagent that stays until the timeline is written, or NULL. */
static struct client *timeline_waiter(const struct node_agent *node)
{
    struct client *lowest = clients_lowest(&node->clients);

    if (!lowest || node->status.runs_launcher || node->status.timelines > node->timelines)
        return NULL;
    if (node->status.is_last)
        return lowest;
    bool others_run = !node->status.is_quiet || node->phase == PHASE_RUNNING;
    if (others_run && clock_now_ns() - lowest->ended_ns > RANK_0_WAIT_NS)
        return NULL;
    return clients_rank_0(&node->clients);
}

static void forward_status(struct node_agent *node)
{
    uplink_status(node->uplink, &node->status, &node->lines);
    if (node->lines.size)
        client_notify(clients_lowest(&node->clients), NOTICE_LINES, buffer_string(&node->lines));
    node->lines.size = 0;
    if (node->status.timeline.text[0])
        clients_send_timeline(&node->clients, node->status.timeline.text);
}

static void while_running(struct node_agent *node)
{
    if (!node->status.connected && (node->status.gave_up || silence_ns(node) > WARN_AFTER_NS)) {
        struct error warning;

        error_format(&warning, "%s; %s keeps its events in a spool", node->status.problem.message,
                     node->queue.batch.source.host);
        clients_warn(&node->clients, warning.message);
    }
    /* One gpuagent stays until the end, since a scheduler may kill the agent when its last rank
     * exits. */
    if (node->clients.daemon_left && !clients_are_running(&node->clients))
        enter(node, PHASE_HANDING_OVER);
    else if (clients_are_running(&node->clients))
        clients_release(&node->clients, timeline_waiter(node), false);
    else
        enter(node, PHASE_LINGERING);
    node->timelines = node->status.timelines;
}

static bool should_give_up(const struct node_agent *node)
{
    return node->status.gave_up || silence_ns(node) > node->patience_ns;
}

static void while_pinging(struct node_agent *node)
{
    bool waited = node->status.connected && silence_ns(node) > PING_WAIT_NS;

    if (!pinger_covers(node->pinger, node->phase_ns) && !waited && !should_give_up(node))
        return;
    uplink_note_idle(node->uplink, node->queue.batch.source.batches + 1);
    flush(node, CT__ORIGIN__ORIGIN_IDLE_AGENT);
    node->phase = PHASE_DELIVERING;
}

static void while_delivering(struct node_agent *node)
{
    const struct client *waiter = timeline_waiter(node);
    bool delivered = node->status.durable >= node->queue.batch.source.batches;
    bool awaits_timeline = waiter && node->status.connected && patience_left_ns(node) > 0;

    if (delivered ? !awaits_timeline : should_give_up(node)) {
        node->phase = PHASE_DONE;
    } else if (delivered && node->status.stage == CT__STAGE__STAGE_COLLECTING &&
               !node->reported_waiting && clock_now_ns() - node->phase_ns > 2 * RANK_0_WAIT_NS) {
        client_notify(waiter, NOTICE_LINES,
                      "clustertrace: waiting for ranks that have not reported");
        node->reported_waiting = true;
    }
}

static bool while_lingering(struct node_agent *node)
{
    /* Under a daemon, never abandon live rings. It takes the job for ended when the ring files are
     * gone, and something else may have removed them. */
    if (clock_now_ns() - node->phase_ns > LINGER_NS && !node->queue.rings.under_daemon) {
        RING_SET_EACH (ring, &node->queue.rings)
            ring_reader_abandon(ring->reader);
    }
    if (drain(node))
        return true;
    if (ring_set_are_live(&node->queue.rings))
        return false;
    flush(node, CT__ORIGIN__ORIGIN_AGENT);
    capture_windows_finish(&node->captures, &node->queue);
    if (node->clients.failures)
        capture_windows_recall_all(&node->queue);
    host_samples_stop(&node->samples);
    enter(node, PHASE_PINGING);
    return true;
}

/* One round of the main loop. Returns true if the next should follow without waiting. */
static bool step(struct node_agent *node)
{
    bool busy = false;

    keep_directory(node);
    forward_status(node);
    extend_wait(node);
    follow_requests(node);
    if (node->phase != PHASE_RUNNING && clients_are_running(&node->clients))
        enter(node, PHASE_RUNNING);
    switch (node->phase) {
    case PHASE_RUNNING:
        busy = drain(node);
        ring_set_balance(&node->queue.rings);
        while_running(node);
        return busy || node->phase != PHASE_RUNNING;
    case PHASE_LINGERING:
        return while_lingering(node);
    case PHASE_PINGING:
        while_pinging(node);
        return false;
    case PHASE_DELIVERING:
        while_delivering(node);
        return false;
    case PHASE_HANDING_OVER:
        if (node->flushed_ns < node->phase_ns)
            flush(node, CT__ORIGIN__ORIGIN_AGENT);
        if (spool_is_empty(node->queue.spool) || clock_now_ns() - node->phase_ns > HANDING_OVER_NS)
            node->phase = PHASE_HANDED_OVER;
        return false;
    case PHASE_DONE:
    case PHASE_HANDED_OVER:
        break;
    }
    return false;
}

static void wait_for_work(struct node_agent *node, bool busy)
{
    int watches[CLIENTS_MAX_OTHERS];
    size_t count = ring_set_can_wait(&node->queue.rings, watches, ARRAY_LEN(watches));
    int64_t now_ns = clock_now_ns();
    int64_t flush_in_ms = (node->flushed_ns + FLUSH_EVERY_NS - now_ns) / NS_PER_MS + 1;

    if (node->announced != node->queue.batch.source.batches)
        uplink_wake(node->uplink);
    node->announced = node->queue.batch.source.batches;
    if (busy || now_ns < node->unsettled_ns || !count || count != node->waiting_rings ||
        node->phase != PHASE_RUNNING || capture_windows_are_running(&node->captures))
        node->unsettled_ns = now_ns;
    node->waiting_rings = count;
    if (now_ns - node->unsettled_ns < SETTLED_AFTER_NS)
        clients_serve(&node->clients, busy ? 0 : DRAIN_EVERY_MS, NULL, 0);
    else if (clients_serve(&node->clients,
                           (int)CLAMP(flush_in_ms, DRAIN_EVERY_MS, SETTLED_DRAIN_EVERY_MS), watches,
                           count))
        node->unsettled_ns = clock_now_ns();
}

static void keep_spool(struct node_agent *node)
{
    struct buffer warning = {0};
    struct path kept;
    bool has_all =
        spool_keep(node->queue.spool, node->working_directory.text, extend_wait, node, &kept);

    buffer_printf(&warning,
                  "the events of %s were not delivered (%s); %s, and "
                  "'collector merge' reads them with the job's store or alone: ",
                  node->queue.batch.source.host, node->status.problem.message,
                  has_all ? "they are kept"
                          : "some are lost, since no disk takes them; the rest are kept");
    text_add_shell_word(&warning, path_shortened(kept.text));
    clients_warn(&node->clients, buffer_string(&warning));
    buffer_free(&warning);
}

static int start(struct node_agent *node, const char *job, struct error *err)
{
    int rc = flush_queue_open(&node->queue, job, NODE_AGENT_JOURNAL_FD, err);

    if (rc < 0)
        return rc;
    if (node->queue.journal.resumes)
        clients_resume(&node->clients);
    if ((node->pinger = pinger_create()))
        node->uplink = uplink_start(&node->queue.batch.source, node->queue.spool, node->pinger,
                                    node->queue.journal.page.found_collector);
    return node->uplink ? 0 : error_no_memory(err);
}

static void finish(struct node_agent *node)
{
    bool has_stopped = uplink_stop(node->uplink, MAX(patience_left_ns(node), UPLINK_STOP_NS));

    if (has_stopped)
        pinger_destroy(node->pinger);
    if (node->phase == PHASE_DONE && !spool_is_empty(node->queue.spool))
        keep_spool(node);
    else if (timeline_waiter(node) && (!node->status.connected || !patience_left_ns(node)))
        clients_warn(&node->clients, path_format("%s; what it received is in its store, from which "
                                                 "'collector merge' makes the timeline",
                                                 node->status.problem.message)
                                         .text);
    if (has_stopped)
        flush_queue_close(&node->queue);
    else
        spool_remove_if_empty(node->queue.spool);
    buffer_free(&node->lines);
    clients_release(&node->clients, NULL, true);
    clients_free(&node->clients);
}

static void prepare_process(int listener)
{
    fcntl(listener, F_SETFD, FD_CLOEXEC);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* A scheduler signals every process of a job. The agent must survive to record how the commands
     * ended. */
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    /* Each traced process takes a descriptor. */
    file_raise_open_limit();
}

int node_agent_run(const char *job, const char *directory, int listener)
{
    static struct node_agent node;
    struct error err;

    prepare_process(listener);
    node.clients = (struct clients){.listener = listener,
                                    .directory = directory,
                                    .on_arrival = on_arrival,
                                    .on_ring = on_ring,
                                    .context = &node};
    node.queue.rings =
        (struct ring_set){.directory = directory, .on_note = on_note, .context = &node};
    enter(&node, PHASE_RUNNING);

    int rc = start(&node, job, &err);
    for (bool busy = false; rc == 0; busy = step(&node)) {
        if ((node.phase == PHASE_DONE || node.phase == PHASE_HANDED_OVER) &&
            rendezvous_close(directory, listener, node.phase == PHASE_DONE))
            break;
        wait_for_work(&node, busy);
    }
    if (rc < 0 && !orphan_rings_detect(directory))
        file_remove_directory(directory);
    finish(&node);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}
