#include "collector/server/single_job.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process/child.h"
#include "base/text.h"
#include "collector/job/kept_spools.h"
#include "collector/job/timeline_retry.h"
#include "collector/output/output_files.h"
#include "collector/server/agent_rpc.h"
#include "collector/server/contact_files.h"
#include "collector/server/single_job_timeline.h"
#include "store/file_names.h"

#define SAVE_AGAIN_NS NS_PER_S

#define LINGER_POLL_NS (50 * NS_PER_MS)
#define LOOK_AROUND_EVERY_NS NS_PER_S

/* Nobody sees a collector that an agent has started, so nobody would stop it. It stays for less
 * once a new run has taken its name. */
#define UNSEEN_LINGER_NS (7 * 24 * 3600 * NS_PER_S)
#define REPLACED_LINGER_NS (3600 * NS_PER_S)

/* After its launcher has ended, a collector holds up the user's script and its allocation. */
#define LAUNCHER_LINGER_NS (600 * NS_PER_S)

struct collection {
    const struct single_job_request *request;
    struct child *child;
    struct run run;
    struct agent_rpc intake;
    struct contact contact;
    bool resumes;
    bool has_heard;   /* from its job, since it started */
    bool is_mistaken; /* it has resumed a job, but only another one has called */
    struct contact_files presence;
    bool saved_contact;
    int64_t save_ns; /* when to try that next */
    int launcher_status;
    int64_t launcher_ended_ns; /* 0 until then */
    int stop_requests;         /* those that were meant for the launcher */
    struct endpoint local;
    struct network network;

    /* Why it lingers after the job has ended or fallen silent. */
    bool awaits_nodes, awaits_room;
    bool is_writing; /* a node that returns has to try again */
    struct timeline_retry retry;
    int status;
};

/* Only a collector that the user restarts takes up an unsealed store; a new job needs its own. */
static int choose_identity(struct collection *c, struct error *err)
{
    const struct single_job_request *request = c->request;

    c->resumes = !request->launcher && !request->job &&
                 outputs_find_unsealed(request->analysis.timeline, &c->contact) &&
                 c->contact.job[0];
    if (c->resumes)
        return 0;
    c->contact = (struct contact){0};
    text_copy(c->contact.job, sizeof(c->contact.job), request->job ? request->job : "");

    int rc = contact_own_token_from_environment(&c->contact, err);
    if (rc == 0)
        contact_make_token(&c->contact);
    return MIN(rc, 0);
}

static int choose_address(const struct collection *c, struct endpoint *local, struct error *err)
{
    const char *given = c->request->listen, *earlier = c->contact.addresses;
    struct address address = {"", -1};
    int rc = 0;

    if (given) {
        rc = address_parse(given, strlen(given), &address, err);
    } else if (c->resumes) {
        rc = address_parse(earlier, strcspn(earlier, ","), &address, err);
        /* A list starts with the host's name, and stands for every interface. */
        if (strchr(earlier, ',') || !strpbrk(address.host, ".:"))
            address.host[0] = '\0';
    }
    return rc < 0 ? rc : address_resolve_local(&address, local, err);
}

/* On another host than before, the earlier address does not exist and its port may be taken. The
 * agents then find the new one in the contact files. */
static int listen_nearby(struct collection *c, struct endpoint *local, struct error *err)
{
    int rc = agent_rpc_listen(&c->intake, local, err);

    if (c->request->listen)
        return rc;
    if (rc == -EADDRNOTAVAIL || rc == -EAFNOSUPPORT) {
        rc = address_resolve_local(&(struct address){"", endpoint_port(local)}, local, err);
        if (rc == 0)
            rc = agent_rpc_listen(&c->intake, local, err);
    }
    if (rc == -EADDRINUSE) {
        endpoint_set_port(local, 0);
        rc = agent_rpc_listen(&c->intake, local, err);
    }
    return rc;
}

static bool is_loopback(const struct endpoint *local)
{
    if (local->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&local->v6.sin6_addr);
    return ntohl(local->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int start_listening(struct collection *c, struct error *err)
{
    struct buffer addresses = {0};
    struct endpoint local;
    int rc = choose_address(c, &local, err);

    if (rc < 0)
        return rc;
    rc = listen_nearby(c, &local, err);
    if (rc < 0)
        return error_set(err, rc, "%s; choose another address or port with --listen", err->message);
    address_list_own(&local, &addresses);
    c->local = local;
    c->presence.is_local = c->network.is_local = is_loopback(&local);
    if (c->resumes && strcmp(c->contact.addresses, buffer_string(&addresses)) != 0)
        log_progress("the address has changed; nodes that were given the earlier one with "
                     "--collector will keep their spools");
    text_copy(c->contact.addresses, sizeof(c->contact.addresses), buffer_string(&addresses));
    buffer_free(&addresses);
    return 0;
}

/* Only after the first greeting, or another job could take a collector from the agent that has
 * started it. */
static void publish_job(struct collection *c)
{
    struct error ignored;

    if ((!c->resumes && !c->run.claims.streams.count) || clock_now_ns() < c->save_ns)
        return;
    text_copy(c->contact.job, sizeof(c->contact.job), c->run.source.job);
    /* A disk that refuses this refuses the batches too, and that is reported. */
    if (!c->saved_contact)
        c->saved_contact = outputs_save_contact(&c->run.outputs, &c->contact, &ignored) == 0;
    c->save_ns = clock_now_ns() + SAVE_AGAIN_NS;
    contact_files_keep_job_file(&c->presence);
}

static int start_launcher(struct collection *c, struct error *err)
{
    struct token_text sender;
    int rc = token_for_job(c->contact.token, TOKEN_SENDER, &sender, err);

    if (rc < 0)
        return rc;
    struct path settings[] = {
        path_format("OMPI_" CONTACT_ADDRESS_VARIABLE "=%s", c->contact.addresses),
        path_format("OMPI_" CONTACT_TOKEN_VARIABLE "=%s", sender.text),
    };
    const size_t prefix = strlen("OMPI_");
    char *environment[] = {settings[0].text, settings[0].text + prefix, settings[1].text,
                           settings[1].text + prefix, NULL};

    return child_start(c->child, c->request->launcher, environment, err);
}

/* The agent reads our messages and then our contact, until the pipe closes. */
static void report_to_agent(const struct collection *c)
{
    struct contact_text lines = contact_format(&c->contact);

    file_write_all(STDERR_FILENO, lines.text, strlen(lines.text));
    dup2(STDOUT_FILENO, STDERR_FILENO);
}

static int announce_start(struct collection *c, struct error *err)
{
    int rc = 0;

    if (c->request->launcher) {
        rc = start_launcher(c, err);
    } else if (c->request->job) {
        report_to_agent(c);
    } else {
        contact_files_offer(&c->presence);
        log_progress("%s on %.*s; the timeline will be %s",
                     c->resumes ? "resuming the unfinished job" : "waiting for a job",
                     (int)strcspn(c->contact.addresses, ","), c->contact.addresses,
                     path_shortened(c->run.outputs.timeline.text));
    }
    /* Each node takes descriptors. The launcher keeps the limit that the user set. */
    file_raise_open_limit();
    return rc;
}

static int take_back(struct collection *c, struct error *err)
{
    if (c->is_writing)
        return error_set(err, -EAGAIN, "it is writing the job's timeline");
    int rc = outputs_wake(&c->run.outputs, err);

    if (rc == 0 && (rc = run_reopen(&c->run, err)) < 0)
        outputs_rest(&c->run.outputs);
    return rc;
}

/* Whether the node has called another address than ours, so that something passes its calls on. */
static bool is_relayed(const struct collection *c, const Ct__Greeting *greeting)
{
    struct address address;
    struct endpoint dialed;
    struct error ignored;

    if (!*greeting->dialed)
        return false;
    if (address_parse(greeting->dialed, strlen(greeting->dialed), &address, &ignored) < 0 ||
        address.port != endpoint_port(&c->local) || !address_is_own(&address, &dialed))
        return true;
    return is_loopback(&dialed) && !c->network.is_local &&
           strcmp(greeting->host, c->run.source.host) != 0;
}

static int route(void *context, const Ct__Greeting *greeting, struct run **out, struct error *err)
{
    struct collection *c = context;
    struct run *run = &c->run;
    bool has_ended = run->stage != CT__STAGE__STAGE_COLLECTING;
    bool has_name = !run->source.job[0] || !strcmp(run->source.job, greeting->job);

    if ((has_ended && !c->awaits_nodes && !c->awaits_room) || !has_name ||
        run_fit(run, greeting) == FIT_NONE) {
        c->is_mistaken = c->resumes && !c->has_heard;
        return error_set(err, -EBUSY, "it serves another job");
    }
    c->has_heard = true;
    c->is_mistaken = false;
    text_copy(run->source.job, sizeof(run->source.job), greeting->job);
    c->network.has_relay |= is_relayed(c, greeting);
    *out = run;
    return has_ended ? take_back(c, err) : 0;
}

/* Whatever can fail is tried before anything on the disk changes. */
static int start(struct collection *c, struct error *err)
{
    const char *timeline = c->request->analysis.timeline;
    int rc = file_names_check_output(timeline, err);

    c->intake = (struct agent_rpc){c->contact.token, c->request->launcher, route, .context = c,
                                   .shards = &c->request->options.shards};
    if (rc == 0)
        rc = exports_check(&c->request->analysis.exports, timeline, err);
    if (rc == 0 && !ARRAY_PUSH(c->intake.runs, &c->run))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = child_create(&c->child, err);
    if (rc == 0)
        rc = choose_identity(c, err);
    if (rc == 0)
        rc = start_listening(c, err);
    if (rc == 0)
        rc = outputs_claim(&c->run.outputs, timeline, c->resumes, err);
    batch_source_init(&c->run.source, c->contact.job);
    if (rc < 0 || (rc = run_open(&c->run, err)) < 0)
        return rc;
    publish_job(c);
    return announce_start(c, err);
}

static void watch_launcher(struct collection *c)
{
    bool ended = child_poll(c->child, &c->launcher_status);

    if (!c->request->launcher || c->launcher_ended_ns)
        return;
    c->stop_requests = child_stop_requests(c->child);
    if (ended)
        c->launcher_ended_ns = clock_now_ns();
}

static bool launcher_runs(const struct collection *c)
{
    return c->request->launcher && !c->launcher_ended_ns;
}

static bool is_asked_to_stop(const struct collection *c)
{
    return child_stop_requests(c->child) > c->stop_requests;
}

/* A launcher's end is the job's. So is the start of another, for a user who did not mean to resume.
 */
static bool job_may_go_on(const struct collection *c)
{
    return !c->launcher_ended_ns && !c->is_mistaken && run_may_go_on(&c->run, &c->network);
}

static enum verdict judge(struct collection *c)
{
    const struct run *run = &c->run;

    watch_launcher(c);
    int64_t silence_ns = clock_now_ns() - MAX(run->heard_ns, c->launcher_ended_ns);
    enum verdict verdict = run_judge(run, silence_ns);

    /* A cut gets a timeline so far, if there is anything to write. */
    if (launcher_runs(c))
        return verdict == GAVE_UP && run->ledger.latest && job_may_go_on(c) ? GAVE_UP : GO_ON;
    /* A scheduler signals every process of a job, whose ends are still to be recorded. */
    if (verdict != COMPLETE && is_asked_to_stop(c) &&
        (!c->request->job || silence_ns > RUN_STRAGGLER_NS))
        return STOPPED;
    if (verdict == GO_ON && c->request->launcher && job_progress_is_quiet(&run->ledger) &&
        !captures_are_busy(&run->captures) &&
        (!c->launcher_status || silence_ns > RUN_STRAGGLER_NS))
        return GAVE_UP;
    return verdict;
}

static int finish_without_job(struct collection *c)
{
    outputs_seal(&c->run.outputs);
    outputs_release(&c->run.outputs, true);
    if (c->run.said_blocked) {
        log_error("no event could be stored, so there is no timeline; the nodes have kept theirs");
        return EXIT_FAILED;
    }
    /* A doctor only pings. */
    if (!c->request->launcher || c->intake.was_pinged) {
        log_progress("no job came, so there is no timeline");
        return EXIT_DONE;
    }
    if (!c->launcher_status)
        log_error("no gpuagent reached this collector at %s, so there is no timeline; put gpuagent "
                  "before the "
                  "program, as in 'mpirun -np 8 gpuagent ./train', or see its warnings",
                  c->contact.addresses);
    return EXIT_FAILED;
}

static int64_t linger_ns(const struct collection *c)
{
    const char *asked = c->request->analysis.timeline;

    if (c->request->options.linger_ns >= 0)
        return c->request->options.linger_ns;
    if (c->request->launcher)
        return LAUNCHER_LINGER_NS;
    if (!c->request->job)
        return INT64_MAX;
    return strcmp(asked, c->run.outputs.timeline.text) == 0 ? UNSEEN_LINGER_NS : REPLACED_LINGER_NS;
}

static void add_reason_to_linger(const struct collection *c, struct buffer *out)
{
    if (c->awaits_room)
        buffer_add_string(out, TIMELINE_RETRY_PROMISE);
    if (c->awaits_nodes)
        buffer_add_string(out, "clustertrace: the job may still run, so the collector stays, and "
                               "writes the timeline again if a node returns\n");
    if ((c->awaits_room || c->awaits_nodes) && !c->request->job && !launcher_runs(c))
        buffer_printf(out, "clustertrace: to end it, press Ctrl-C or run: kill %d\n", getpid());
}

/* The store is sealed last, so that a collector that is killed leaves the writing to the next. */
static void write_timeline(struct collection *c, bool is_first_try)
{
    struct run *run = &c->run;
    struct buffer here = {0}, there = {0};

    timeline_retry_begin(&c->retry);
    c->is_writing = true;
    int rc = single_job_timeline_write(c->request, &c->intake, run, &here, &there);

    c->status = rc < 0 ? EXIT_FAILED : EXIT_DONE;
    c->awaits_room = timeline_retry_can_help(rc) && !is_asked_to_stop(c) && linger_ns(c);
    if (c->awaits_room)
        timeline_retry_note_failure(&c->retry, run->outputs.store.text);
    else
        run->stage = CT__STAGE__STAGE_FINISHED;
    add_reason_to_linger(c, &here);
    add_reason_to_linger(c, &there);
    if (is_first_try || !c->awaits_room)
        file_write_all(STDERR_FILENO, here.data, here.size);
    /* The job may start again as soon as it hears of its end. */
    if (c->awaits_room || c->awaits_nodes) {
        outputs_rest(&run->outputs);
    } else {
        outputs_seal(&run->outputs);
        outputs_release(&run->outputs, false);
    }
    run_announce(run, buffer_string(&there), c->awaits_room || c->awaits_nodes);
    agent_rpc_flush(&c->intake);
    c->is_writing = false;
    buffer_free(&here);
    buffer_free(&there);
}

static bool keeps_lingering(struct collection *c, int64_t since_ns)
{
    watch_launcher(c);
    if (launcher_runs(c))
        return true;
    int64_t waited_ns = clock_now_ns() - MAX(since_ns, c->launcher_ended_ns);

    if (c->launcher_ended_ns && waited_ns > c->request->options.silence_ns)
        c->awaits_nodes = false;
    return (c->awaits_nodes || c->awaits_room) && !is_asked_to_stop(c) && waited_ns < linger_ns(c);
}

/* Returns whether a node has returned. */
static bool linger(struct collection *c)
{
    struct outputs *outputs = &c->run.outputs;
    int64_t since_ns = clock_now_ns(), looked_ns = since_ns;
    struct error ignored;

    while (keeps_lingering(c, since_ns)) {
        agent_rpc_poll(&c->intake);
        if (c->run.stage == CT__STAGE__STAGE_COLLECTING)
            return true;
        if (c->awaits_nodes)
            publish_job(c);
        if (clock_now_ns() - looked_ns > LOOK_AROUND_EVERY_NS) {
            looked_ns = clock_now_ns();
            if (!outputs_follow(outputs) && !launcher_runs(c))
                break;
            kept_spools_notice(&c->run, c->request->directory);
            c->awaits_nodes &= c->request->launcher || job_may_go_on(c);
        }
        if (c->awaits_room && timeline_retry_is_due(&c->retry, outputs->store.text) &&
            outputs_wake(outputs, &ignored) == 0)
            write_timeline(c, false);
        clock_sleep_ns(LINGER_POLL_NS);
    }
    /* A timeline that is still owed is written by a collector that is started again. */
    if (outputs->lock_fd >= 0 && !c->awaits_room && outputs_follow(outputs))
        outputs_seal(outputs);
    return false;
}

static enum verdict collect(struct collection *c)
{
    enum verdict verdict;

    while ((verdict = judge(c)) == GO_ON) {
        agent_rpc_poll(&c->intake);
        publish_job(c);
        run_tend(&c->run);
    }
    return verdict;
}

static int serve(struct collection *c)
{
    do {
        bool gave_up = collect(c) == GAVE_UP, has_job = c->run.ledger.latest;

        kept_spools_notice(&c->run, c->request->directory);
        c->awaits_nodes =
            has_job && gave_up && job_may_go_on(c) && (launcher_runs(c) || linger_ns(c));
        c->retry = (struct timeline_retry){0};
        c->is_writing = true;
        run_end(&c->run, has_job && gave_up);
        agent_rpc_flush(&c->intake);
        store_writer_close(&c->run.keeper);
        if (!c->awaits_nodes)
            contact_files_withdraw(&c->presence);
        if (!has_job)
            return finish_without_job(c);
        write_timeline(c, true);
    } while (linger(c));
    return c->status;
}

int single_job_run(const struct single_job_request *request)
{
    static struct collection c;
    struct error err;
    int rc = request->launcher ? child_check_command(request->launcher[0], &err) : 0;

    if (rc < 0) {
        log_error("%s", err.message);
        return child_exit_status_for(rc);
    }
    c.request = request;
    c.run.options = &request->options;
    c.run.outputs.lock_fd = -1;
    c.presence = (struct contact_files){&c.contact, &c.run.outputs, request->directory,
                                        .is_optional = request->launcher};
    rc = start(&c, &err);
    int status = rc < 0 ? log_failure(&err) : serve(&c);

    contact_files_withdraw(&c.presence);
    agent_rpc_close(&c.intake);
    run_close(&c.run);
    free(c.intake.runs.items);
    outputs_release(&c.run.outputs, rc < 0);
    child_destroy(c.child);
    if (c.launcher_status)
        child_exit_alike(c.launcher_status);
    return status;
}
